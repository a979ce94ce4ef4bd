#include "control/guest/session.h"

#include "base/id.h"
#include "base/log.h"
#include "control/guest/guest.h"
#include "control/seal/seal.h"
#include "control/tenancy/issuer.h"
#include "store/store.h"

#include <openssl/crypto.h>
#include <string.h>

#define TOKEN_BYTES 32
#define SESSIONS_MAX 4096    /* of a sandbox */
#define FORGOTTEN_AT_ONCE 64 /* so that few creates pay for the search */
/* A session stores its command, which may have megabytes. */
#define LARGE_SIZE (512 << 10)
#define LARGE_SESSIONS_MAX 128
#define IS_COUNTED "sandbox_id = $1 AND ($2 = 0 OR length(secret_sealed) > $2)"
#define HAS_ISSUER ISSUER_IS_VALID("sessions.issuer")
#define IS_ORPHANED "CASE WHEN " HAS_ISSUER " THEN 0 ELSE 1 END AS is_orphaned"

static const struct {
    const char *name, *id_prefix;
    GuestUse use;
} kinds[SESSION_KIND_COUNT] = {
    [SESSION_PROCESS] = {"process", "proc_", GUEST_USE_COMMAND},
    [SESSION_TERMINAL] = {"terminal", "term_", GUEST_USE_COMMAND},
    [SESSION_FILE_WATCH] = {"file_watch", "watch_", GUEST_USE_ACCESS},
    [SESSION_PORT] = {"port", "port_", GUEST_USE_ACCESS},
    [SESSION_PROTOCOL] = {"protocol", "proto_", GUEST_USE_ACCESS},
};

const char *session_kind_name(SessionKind kind)
{
    return kinds[kind].name;
}

static bool session_kind_from_name(const char *name, SessionKind *ret, GError **error)
{
    for (SessionKind kind = 0; kind < SESSION_KIND_COUNT; kind++) {
        if (g_strcmp0(name, kinds[kind].name) == 0) {
            *ret = kind;
            return true;
        }
    }
    return fail(error, ERROR_INVALID,
                "a session's kind is process, terminal, file_watch, port or protocol");
}

static bool check_id(const char *id, GError **error)
{
    for (SessionKind kind = 0; kind < SESSION_KIND_COUNT; kind++)
        if (id_is_valid(id, kinds[kind].id_prefix))
            return true;
    return fail(error, ERROR_INVALID, "malformed session id");
}

/* Takes `row`; NULL gives NULL. */
static Session *session_from_row(json_t *row, GError **error)
{
    if (!row)
        return NULL;
    g_autoptr(Session) session = g_new(Session, 1);
    *session = (Session){
        .row = row,
        .id = json_get_string(row, "id"),
        .sandbox_id = json_get_string(row, "sandbox_id"),
        .state = json_get_int(row, "is_orphaned") ? "revoked" : json_get_string(row, "state"),
        .target = json_object_get(row, "target_json"),
        .attach_count = json_get_int(row, "attach_count"),
        .created_at = json_get_int(row, "created_at"),
        .updated_at = json_get_int(row, "updated_at"),
        .expires_at = json_get_int(row, "expires_at"),
        .token_expires_at = json_get_int(row, "token_expires_at"),
    };
    return session_kind_from_name(json_get_string(row, "kind"), &session->kind, error)
               ? g_steal_pointer(&session)
               : NULL;
}

void session_free(Session *session)
{
    if (!session)
        return;
    json_decref(session->row);
    g_free(session->token);
    g_free(session);
}

static char *make_token(void)
{
    g_autofree char *digits = random_hex(TOKEN_BYTES);
    return g_strconcat(SESSION_TOKEN_PREFIX, digits, NULL);
}

static Session *with_token(Session *session, const char *token)
{
    if (session)
        session->token = g_strdup(token);
    return session;
}

static json_t *forget_spent(const char *sandbox_id, int size, GError **error)
{
    return store_rows(SQL("DELETE FROM sessions WHERE id IN (SELECT id FROM sessions"
                          " WHERE " IS_COUNTED " AND (state IN ('closed', 'failed', 'revoked')"
                          " OR (state <> 'open' AND token_expires_at < $3))"
                          " ORDER BY created_at LIMIT $4) RETURNING id",
                          SQL_TEXT(sandbox_id), SQL_INT(size), SQL_INT(clock_now()),
                          SQL_INT(FORGOTTEN_AT_ONCE)),
                      error);
}

/* Those of ports and of detached commands stay open for good, so they must be able to go too. */
static json_t *forget_oldest_open(const char *sandbox_id, int size, GError **error)
{
    return store_rows(SQL("DELETE FROM sessions WHERE id IN (SELECT id FROM sessions"
                          " WHERE " IS_COUNTED " AND token_expires_at < $3"
                          " ORDER BY created_at LIMIT 1) RETURNING id",
                          SQL_TEXT(sandbox_id), SQL_INT(size), SQL_INT(clock_now())),
                      error);
}

/* Among the sessions whose secret is over `size` bytes, or for 0, among all. */
static bool make_room(const char *sandbox_id, int size, int most, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT count(*) AS count FROM sessions WHERE " IS_COUNTED,
                      SQL_TEXT(sandbox_id), SQL_INT(size)),
                  error);
    if (!row || json_get_int(row, "count") < most)
        return row != NULL;
    auto_json json_t *spent = forget_spent(sandbox_id, size, error);
    if (!spent || json_array_size(spent) > 0)
        return spent != NULL;
    auto_json json_t *oldest = forget_oldest_open(sandbox_id, size, error);
    if (!oldest)
        return false;
    if (json_array_size(oldest) == 0)
        return fail(error, ERROR_RATE_LIMITED,
                    "the sandbox has %d sessions %sin use; revoke some, or wait for their tokens "
                    "to expire",
                    most, size ? "with large commands " : "");
    /* A stream must not outlast the row by which it is revoked. */
    store_notify(TOPIC_SESSION, json_get_string(json_array_get(oldest, 0), "id"));
    return true;
}

Session *session_create(const Caller *caller, const Sandbox *sandbox, const SessionSpec *spec,
                        GError **error)
{
    if (!guest_admit(sandbox, kinds[spec->kind].use, error))
        return NULL;
    g_autofree char *id = id_new(kinds[spec->kind].id_prefix);
    g_autofree char *sealed = NULL;
    if (spec->secret && !(sealed = seal_json(spec->secret, id, error)))
        return NULL;
    g_autofree char *token = make_token();
    g_autofree char *hash = auth_hash_token(token);
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    bool is_large = sealed && strlen(sealed) > LARGE_SIZE;
    if (!transaction ||
        (is_large && !make_room(sandbox->id, LARGE_SIZE, LARGE_SESSIONS_MAX, error)) ||
        !make_room(sandbox->id, 0, SESSIONS_MAX, error))
        return NULL;
    int64_t now = clock_now();
    auto_json json_t *row = store_row(
        SQL("INSERT INTO sessions (id, sandbox_id, kind, state, target_json, secret_sealed,"
            " token_hash, token_expires_at, created_at, updated_at, expires_at, issuer)"
            " VALUES ($1, $2, $3, 'pending', $4, $5, $6, $7, $8, $8, $9, $10) RETURNING *",
            SQL_TEXT(id), SQL_TEXT(sandbox->id), SQL_TEXT(kinds[spec->kind].name),
            SQL_JSON(spec->target), SQL_TEXT(sealed), SQL_TEXT(hash),
            SQL_INT(now + SESSION_TOKEN_LIFETIME), SQL_INT(now), SQL_INT(now + SESSION_LIFETIME),
            SQL_TEXT(caller->issuer)),
        error);
    return row && store_commit(transaction, error)
               ? with_token(session_from_row(json_incref(row), error), token)
               : NULL;
}

Session *session_renew(const Caller *caller, const char *id, GError **error)
{
    g_autofree char *token = make_token();
    g_autofree char *hash = auth_hash_token(token);
    int64_t now = clock_now();
    auto_json json_t *row =
        store_row(SQL("UPDATE sessions SET token_hash = $2, token_expires_at = $3, updated_at = "
                      "$4, issuer = $5"
                      " WHERE id = $1 AND state <> 'revoked' AND expires_at > $4 AND " HAS_ISSUER
                      " RETURNING *",
                      SQL_TEXT(id), SQL_TEXT(hash), SQL_INT(now + SESSION_TOKEN_LIFETIME),
                      SQL_INT(now), SQL_TEXT(caller->issuer)),
                  error);
    if (row && json_object_size(row) == 0) {
        error_set(error, ERROR_CONFLICT, "the session has been revoked or has expired");
        error_add_detail(error, "reason", "session_ended");
        return NULL;
    }
    return with_token(session_from_row(g_steal_pointer(&row), error), token);
}

json_t *session_secret(const Session *session, GError **error)
{
    const char *sealed = json_get_string(session->row, "secret_sealed");
    return sealed ? unseal_json(sealed, session->id, error) : json_null();
}

static Session *load(const char *id, GError **error)
{
    return session_from_row(
        store_find("session",
                   SQL("SELECT *, " IS_ORPHANED " FROM sessions WHERE id = $1", SQL_TEXT(id)),
                   error),
        error);
}

Session *session_get(const Sandbox *sandbox, const char *id, GError **error)
{
    if (!check_id(id, error))
        return NULL;
    json_t *row =
        store_find("session",
                   SQL("SELECT *, " IS_ORPHANED " FROM sessions WHERE id = $1 AND sandbox_id = $2",
                       SQL_TEXT(id), SQL_TEXT(sandbox->id)),
                   error);
    return session_from_row(row, error);
}

/* Ids sort by time only after their prefixes, so the order is that of created_at. */
GPtrArray *session_list(const Sandbox *sandbox, const char *kind, const char *before_id,
                        int64_t limit, GError **error)
{
    if (kind && !session_kind_from_name(kind, &(SessionKind){0}, error))
        return NULL;
    auto_json json_t *rows = store_rows(
        SQL("SELECT id, sandbox_id, kind, state, target_json, attach_count, created_at, updated_at,"
            " expires_at, " IS_ORPHANED " FROM sessions"
            " WHERE sandbox_id = $1 AND $2 IN ('', kind) AND ($3 = '' OR"
            " (created_at, id) < (SELECT created_at, id FROM sessions"
            " WHERE id = $3 AND sandbox_id = $1)) ORDER BY created_at DESC, id DESC LIMIT $4",
            SQL_TEXT(sandbox->id), SQL_TEXT(kind ? kind : ""), SQL_TEXT(before_id ? before_id : ""),
            SQL_INT(limit)),
        error);
    if (!rows)
        return NULL;
    g_autoptr(GPtrArray) sessions = g_ptr_array_new_with_free_func((GDestroyNotify)session_free);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        Session *session = session_from_row(json_incref(json_array_get(rows, i)), error);
        if (!session)
            return NULL;
        g_ptr_array_add(sessions, session);
    }
    return g_steal_pointer(&sessions);
}

Session *session_revoke(const Sandbox *sandbox, const char *id, GError **error)
{
    g_autoptr(Transaction) transaction =
        check_id(id, error) ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction)
        return NULL;
    store_notify(TOPIC_SESSION, id);
    auto_json json_t *row = store_find(
        "session",
        SQL("UPDATE sessions SET state = 'revoked', secret_sealed = NULL, updated_at = $3"
            " WHERE id = $1 AND sandbox_id = $2 RETURNING *",
            SQL_TEXT(id), SQL_TEXT(sandbox->id), SQL_INT(clock_now())),
        error);
    return row && store_commit(transaction, error) ? session_from_row(json_incref(row), error)
                                                   : NULL;
}

static bool check_not_revoked(const Session *session, GError **error)
{
    return !g_str_equal(session->state, "revoked") ||
           fail(error, ERROR_UNAUTHORIZED, "the session has been revoked");
}

static bool check_token_shape(const char *token, GError **error)
{
    if (!token)
        return fail(error, ERROR_UNAUTHORIZED, "the session's attach token is needed");
    uint8_t bytes[TOKEN_BYTES];
    return (g_str_has_prefix(token, SESSION_TOKEN_PREFIX) &&
            hex_decode(token + strlen(SESSION_TOKEN_PREFIX), bytes, sizeof bytes)) ||
           fail(error, ERROR_INVALID,
                "an attach token is " SESSION_TOKEN_PREFIX
                " and 64 hex digits; an API key is none");
}

static bool check_token(const Session *session, const char *token, GError **error)
{
    g_autofree char *hash = auth_hash_token(token);
    const char *expected = json_get_string(session->row, "token_hash");
    if (strlen(hash) != strlen(expected) || CRYPTO_memcmp(hash, expected, strlen(hash)) != 0)
        return fail(error, ERROR_UNAUTHORIZED, "that is not the session's attach token");
    return check_not_revoked(session, error) &&
           (clock_now() < MIN(session->token_expires_at, session->expires_at) ||
            fail(error, ERROR_UNAUTHORIZED, "the attach token has expired"));
}

Session *session_authenticate(const char *id, const char *token, GError **error)
{
    if (!check_id(id, error) || !check_token_shape(token, error))
        return NULL;
    g_autoptr(Session) session = load(id, error);
    return session && check_token(session, token, error) &&
                   issuer_watch(json_get_string(session->row, "issuer"), error)
               ? g_steal_pointer(&session)
               : NULL;
}

Subscription *session_watch(const Session *session, GError **error)
{
    g_autoptr(Subscription) subscription = bus_subscribe(TOPIC_SESSION, session->id, error);
    g_autoptr(Session) current = subscription ? load(session->id, error) : NULL;
    return current && check_not_revoked(current, error) ? g_steal_pointer(&subscription) : NULL;
}

void session_set_state(const Session *session, const char *state)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, &error);
    if (!transaction ||
        !store_run(SQL("UPDATE sessions SET state = $2, updated_at = $3,"
                       " attach_count = attach_count + $4,"
                       " secret_sealed = CASE WHEN $4 = 0 THEN secret_sealed END"
                       " WHERE id = $1 AND state <> 'revoked'",
                       SQL_TEXT(session->id), SQL_TEXT(state), SQL_INT(clock_now()),
                       SQL_INT(g_str_equal(state, "open"))),
                   &error) ||
        !store_commit(transaction, &error))
        log_warning("cannot note that %s is %s: %s", session->id, state, error->message);
}
