#include "control/guest/port.h"

#include "base/id.h"
#include "control/tenancy/issuer.h"
#include "store/store.h"

#define SECRET_BYTES 32

/* The first two parameters of a statement. */
#define SQL_PORT(port) SQL_TEXT((port).sandbox_id), SQL_INT((port).number)

char *port_key(Port port)
{
    return g_strdup_printf("%s/%u", port.sandbox_id, port.number);
}

static void cut_connections(Port port)
{
    g_autofree char *key = port_key(port);
    store_notify(TOPIC_PORT, key);
}

static bool check_room(Sql counting, int limit, const char *nouns, GError **error)
{
    auto_json json_t *row = store_row(counting, error);
    return row && (json_get_int(row, "count") < limit ||
                   fail(error, ERROR_QUOTA, "a sandbox can have at most %d %s", limit, nouns));
}

static json_t *record(Port port, const char *protocol, const char *visibility,
                      const char *host_header, const char *state, GError **error)
{
    if (!check_room(SQL("SELECT COUNT(*) AS count FROM port_exposures"
                        " WHERE sandbox_id = $1 AND port <> $2",
                        SQL_PORT(port)),
                    PORT_MAX_EXPOSURES, "ports on record", error))
        return NULL;
    return store_row(
        SQL("INSERT INTO port_exposures"
            " (sandbox_id, port, protocol, visibility, desired_state, created_at, updated_at,"
            " host_header)"
            " VALUES ($1, $2, COALESCE($3, 'tcp'), $4, $5, $6, $6, $7)"
            " ON CONFLICT (sandbox_id, port) DO UPDATE SET visibility = $4, desired_state = $5,"
            " protocol = COALESCE($3, port_exposures.protocol), updated_at = $6,"
            " host_header = $7 RETURNING *",
            SQL_PORT(port), SQL_TEXT(protocol), SQL_TEXT(visibility), SQL_TEXT(state),
            SQL_INT(clock_now()), SQL_TEXT(host_header)),
        error);
}

json_t *port_open(Port port, const char *protocol, bool is_public, const char *host_header,
                  GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Sandbox) locked = transaction ? sandbox_lock(port.sandbox_id, error) : NULL;
    if (!locked)
        return NULL;
    g_autoptr(GError) cause = NULL;
    if (!is_public && (port_check_public(port, &cause) || !error_is(cause, ERROR_UNAUTHORIZED)))
        cut_connections(port);
    auto_json json_t *row =
        record(port, protocol, is_public ? "public" : "private", host_header, "open", error);
    return row && store_commit(transaction, error) ? g_steal_pointer(&row) : NULL;
}

json_t *port_close(Port port, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction ||
        !store_run(
            SQL("DELETE FROM port_passes WHERE sandbox_id = $1 AND port = $2", SQL_PORT(port)),
            error))
        return NULL;
    cut_connections(port);
    auto_json json_t *row = record(port, NULL, "private", "localhost", "closed", error);
    return row && store_commit(transaction, error) ? g_steal_pointer(&row) : NULL;
}

json_t *port_list(const char *sandbox_id, GError **error)
{
    return store_rows(SQL("SELECT * FROM port_exposures WHERE sandbox_id = $1 ORDER BY port",
                          SQL_TEXT(sandbox_id)),
                      error);
}

char *port_make_ticket(const Caller *caller, Port port, const char *path, GError **error)
{
    g_autofree char *ticket = random_hex(SECRET_BYTES);
    g_autofree char *hash = auth_hash_token(ticket);
    int64_t now = clock_now();
    bool is_made =
        check_room(SQL("SELECT COUNT(*) AS count FROM port_passes"
                       " WHERE sandbox_id = $1 AND expires_at > $2",
                       SQL_TEXT(port.sandbox_id), SQL_INT(now)),
                   PORT_MAX_PASSES, "preview tickets and cookies", error) &&
        store_run(
            SQL("INSERT INTO port_passes (sandbox_id, port, id, kind, key_id, path, expires_at,"
                " issuer)"
                " VALUES ($1, $2, $3, 'ticket', $4, $5, $6, $7)",
                SQL_PORT(port), SQL_TEXT(hash), SQL_TEXT(caller->key_id), SQL_TEXT(path),
                SQL_INT(now + PORT_TICKET_LIFETIME), SQL_TEXT(caller->issuer)),
            error);
    return is_made ? g_steal_pointer(&ticket) : NULL;
}

static bool check_found(const json_t *row, const char *problem, GError **error)
{
    return row && (json_object_size(row) > 0 || fail(error, ERROR_UNAUTHORIZED, "%s", problem));
}

#define PASS_ISSUER "coalesce(p.issuer, k.token_hash)"

static json_t *find_pass(Port port, const char *kind, const char *hash, GError **error)
{
    return store_row(
        SQL("SELECT " PASS_ISSUER " AS issuer FROM port_passes p"
            " JOIN api_keys k ON k.id = p.key_id WHERE sandbox_id = $1 AND port = $2"
            " AND kind = $3 AND p.id = $4 AND expires_at > $5 AND " ISSUER_IS_VALID(PASS_ISSUER),
            SQL_PORT(port), SQL_TEXT(kind), SQL_TEXT(hash), SQL_INT(clock_now())),
        error);
}

char *port_redeem_ticket(Port port, const char *ticket, char **ret_path, GError **error)
{
    static const char problem[] = "this link has been used, or has expired";
    g_autofree char *ticket_hash = auth_hash_token(ticket);
    /* Looking first keeps a stranger's guesses from taking the store's write lock. */
    auto_json json_t *found = find_pass(port, "ticket", ticket_hash, error);
    if (!check_found(found, problem, error))
        return NULL;
    g_autofree char *cookie = random_hex(SECRET_BYTES);
    g_autofree char *cookie_hash = auth_hash_token(cookie);
    auto_json json_t *traded = store_row(
        SQL("UPDATE port_passes SET id = $2, kind = 'cookie', expires_at = $3 WHERE id = $1"
            " RETURNING path",
            SQL_TEXT(ticket_hash), SQL_TEXT(cookie_hash),
            SQL_INT(clock_now() + PORT_COOKIE_LIFETIME)),
        error);
    if (!check_found(traded, problem, error))
        return NULL;
    *ret_path = g_strdup(json_get_string(traded, "path"));
    return g_steal_pointer(&cookie);
}

bool port_check_public(Port port, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT port FROM port_exposures WHERE sandbox_id = $1 AND port = $2"
                      " AND visibility = 'public' AND desired_state = 'open'",
                      SQL_PORT(port)),
                  error);
    return check_found(row, "this preview is private", error);
}

bool port_keeps_host(Port port)
{
    auto_json json_t *row =
        store_row(SQL("SELECT port FROM port_exposures WHERE sandbox_id = $1 AND port = $2"
                      " AND host_header = 'preview'",
                      SQL_PORT(port)),
                  NULL);
    return json_object_size(row) > 0;
}

bool port_check_cookie(Port port, const char *cookie, GError **error)
{
    g_autofree char *hash = auth_hash_token(cookie);
    auto_json json_t *row = find_pass(port, "cookie", hash, error);
    return check_found(row, "your access to this preview has ended", error) &&
           issuer_watch(json_get_string(row, "issuer"), error);
}
