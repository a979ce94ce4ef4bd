#include "control/egress/credential.h"

#include "base/clock.h"
#include "base/id.h"
#include "control/seal/seal.h"
#include "model/network/credential_rule.h"
#include "model/network/host_name.h"
#include "store/store.h"

#define CREDENTIALS_MAX 10000 /* for each organization */
#define COLUMNS                                                                                    \
    "id, name, scope, owner_id, version, allowed_hosts_json, rate_requests, rate_period,"          \
    " goes_to_forks, metadata_json, created_by, created_at, updated_at"
#define COPIED_COLUMNS                                                                             \
    "organization_id, scope, name, version, allowed_hosts_json, rate_requests, rate_period,"       \
    " goes_to_forks, metadata_json, created_by"
#define SELECT_VISIBLE                                                                             \
    "SELECT " COLUMNS " FROM credentials WHERE organization_id = $1"                               \
    " AND (scope <> 'user' OR owner_id = coalesce($2, owner_id))"
#define VIEWER(caller)                                                                             \
    SQL_TEXT((caller)->organization_id),                                                           \
        SQL_TEXT((caller)->role >= ROLE_ADMIN ? NULL : (caller)->user_id)

const char *const credential_scope_names[] = {"organization", "user", "sandbox", NULL};

static bool check_value(const char *value, GError **error)
{
    return credential_value_is_valid(value) ||
           fail_field(error, "value",
                      "`value` must be 1 to %d bytes on one line, with no control character and no "
                      "space at either end",
                      CREDENTIAL_VALUE_MAX_SIZE);
}

static bool check_spec(const CredentialSpec *spec, GError **error)
{
    if (!credential_name_is_valid(spec->name))
        return fail_field(error, "name", "`name` must be 1 to %d letters, digits, `_`, `-` and `.`",
                          CREDENTIAL_NAME_MAX_LENGTH);
    size_t host_count = json_array_size(spec->allowed_hosts);
    if ((host_count < 1 && !spec->binds_later) || host_count > CREDENTIAL_HOSTS_MAX)
        return fail_field(error, "allowed_hosts", "`allowed_hosts` must have 1 to %d hosts",
                          CREDENTIAL_HOSTS_MAX);
    if ((spec->scope == SCOPE_SANDBOX) != (spec->sandbox_id != NULL))
        return fail_field(error, "sandbox_id", "`sandbox_id` and the scope `sandbox` go together");
    if (spec->goes_to_forks && (spec->scope != SCOPE_SANDBOX || spec->rate_requests))
        return fail_field(error, "copy_to_forks",
                          "`copy_to_forks` needs the scope `sandbox`, and no `rate_limit`");
    return check_value(spec->value, error) && fields_check_metadata(spec->metadata, error);
}

static json_t *normalize_hosts(const json_t *hosts, GError **error)
{
    auto_json json_t *normal = json_array();
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *text = json_string_value(json_array_get(hosts, i));
        g_autofree char *pattern = text ? host_pattern_normalize(text, error) : NULL;
        if (!text)
            error_set(error, ERROR_SHAPE, "it must be a string");
        if (!pattern) {
            error_prefix(error, "allowed_hosts[%zu]", i);
            error_add_detail(error, "field", "allowed_hosts");
            return NULL;
        }
        json_array_append_new(normal, json_string(pattern));
    }
    return g_steal_pointer(&normal);
}

/* Inside the transaction, so that a sandbox cannot go before its credential has come. */
static const char *find_owner(const Caller *caller, const CredentialSpec *spec, GError **error)
{
    if (spec->scope != SCOPE_SANDBOX)
        return spec->scope == SCOPE_USER ? caller->user_id : caller->organization_id;
    g_autoptr(Sandbox) visible = sandbox_get(caller, spec->sandbox_id, error);
    g_autoptr(Sandbox) locked = visible ? sandbox_lock(visible->id, error) : NULL;
    return locked ? spec->sandbox_id : NULL;
}

static bool check_room(const char *organization_id, GError **error)
{
    auto_json json_t *kept =
        store_row(SQL("SELECT count(*) AS count FROM credentials WHERE organization_id = $1",
                      SQL_TEXT(organization_id)),
                  error);
    return kept &&
           (json_get_int(kept, "count") < CREDENTIALS_MAX ||
            fail(error, ERROR_QUOTA, "an organization may have %d credentials", CREDENTIALS_MAX));
}

static json_t *insert(const Caller *caller, const CredentialSpec *spec, const char *owner_id,
                      json_t *hosts, GError **error)
{
    g_autofree char *id = id_new("");
    auto_json json_t *secret = json_pack("{s:o, s:s, s:O}", "value", json_text(spec->value),
                                         "owner_id", owner_id, "allowed_hosts", hosts);
    auto_json json_t *no_metadata = json_object();
    g_autofree char *sealed = seal_json(secret, id, error);
    if (!sealed)
        return NULL;
    return store_row(
        SQL("INSERT INTO credentials (id, organization_id, scope, owner_id, name, value_sealed,"
            " version, allowed_hosts_json, rate_requests, rate_period, metadata_json, created_by,"
            " created_at, updated_at, goes_to_forks)"
            " VALUES ($1, $2, $3, $4, $5, $6, 1, $7, $8, $9, $10, $11, $12, $12, $13)"
            " ON CONFLICT DO NOTHING RETURNING " COLUMNS,
            SQL_TEXT(id), SQL_TEXT(caller->organization_id),
            SQL_TEXT(credential_scope_names[spec->scope]), SQL_TEXT(owner_id), SQL_TEXT(spec->name),
            SQL_TEXT(sealed), SQL_JSON(hosts), SQL_INT(spec->rate_requests),
            SQL_INT(spec->rate_period), SQL_JSON(spec->metadata ? spec->metadata : no_metadata),
            SQL_TEXT(caller->user_id), SQL_INT(clock_now()), SQL_INT(spec->goes_to_forks)),
        error);
}

json_t *credential_create(const Caller *caller, const CredentialSpec *spec, GError **error)
{
    auto_json json_t *hosts =
        check_spec(spec, error) ? normalize_hosts(spec->allowed_hosts, error) : NULL;
    g_autoptr(Transaction) transaction = hosts ? store_begin(STORE_DURABLE, error) : NULL;
    const char *owner_id = transaction ? find_owner(caller, spec, error) : NULL;
    auto_json json_t *row = owner_id && check_room(caller->organization_id, error)
                                ? insert(caller, spec, owner_id, hosts, error)
                                : NULL;
    if (row && json_object_size(row) == 0) {
        error_set(error, ERROR_CONFLICT,
                  "the %s has a credential `%s` already; rotate or delete it",
                  credential_scope_names[spec->scope], spec->name);
        return NULL;
    }
    return row && store_commit(transaction, error) ? g_steal_pointer(&row) : NULL;
}

json_t *credential_get(const Caller *caller, const char *id, GError **error)
{
    if (!id_is_valid(id, "")) {
        error_set(error, ERROR_INVALID, "a credential's id is a UUID");
        return NULL;
    }
    return store_find("credential",
                      SQL(SELECT_VISIBLE " AND id = $3", VIEWER(caller), SQL_TEXT(id)), error);
}

json_t *credential_list(const Caller *caller, const char *name, const char *before_id,
                        int64_t limit, GError **error)
{
    return store_rows(SQL(SELECT_VISIBLE
                          " AND name = coalesce($3, name) AND id < $4 ORDER BY id DESC LIMIT $5",
                          VIEWER(caller), SQL_TEXT(name),
                          SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                      error);
}

static bool check_may_change(const Caller *caller, const char *id, GError **error)
{
    auto_json json_t *row = credential_get(caller, id, error);
    return row && (caller->role >= ROLE_ADMIN ||
                   g_str_equal(json_get_string(row, "created_by"), caller->user_id) ||
                   fail(error, ERROR_FORBIDDEN,
                        "only the user who stored a credential, or an admin, may change it"));
}

/* The sealed part of `row` with one member replaced, for the credential `id`. */
static char *seal_changed(const json_t *row, const char *member, const char *text, const char *id,
                          GError **error)
{
    auto_json json_t *secret =
        unseal_json(json_get_string(row, "value_sealed"), json_get_string(row, "id"), error);
    if (!secret)
        return NULL;
    json_object_set_new(secret, member, json_text(text));
    return seal_json(secret, id, error);
}

static bool replace_value(const json_t *row, const char *value, const json_t *metadata,
                          GError **error)
{
    const char *id = json_get_string(row, "id");
    g_autofree char *sealed = seal_changed(row, "value", value, id, error);
    return sealed &&
           store_run(SQL("UPDATE credentials SET value_sealed = $2, version = version + 1,"
                         " updated_at = $3, metadata_json = coalesce($4, metadata_json)"
                         " WHERE id = $1",
                         SQL_TEXT(id), SQL_TEXT(sealed), SQL_INT(clock_now()), SQL_JSON(metadata)),
                     error);
}

json_t *credential_rotate(const Caller *caller, const char *id, const char *value,
                          const json_t *metadata, GError **error)
{
    if (!check_may_change(caller, id, error) || !check_value(value, error) ||
        !fields_check_metadata(metadata, error))
        return NULL;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction)
        return NULL;
    auto_json json_t *rows =
        store_rows(SQL("SELECT id, value_sealed FROM credentials WHERE id = $1 OR origin_id = $1",
                       SQL_TEXT(id)),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!replace_value(json_array_get(rows, i), value, metadata, error))
            return NULL;
    auto_json json_t *row = rows ? credential_get(caller, id, error) : NULL;
    return row && store_commit(transaction, error) ? g_steal_pointer(&row) : NULL;
}

/* The name of a copy was narrowed by its fork. */
static bool narrow_name_of(const char *id, GError **error)
{
    return store_run(
        SQL("INSERT INTO narrowed_names (sandbox_id, name, scope, is_by_fork)"
            " SELECT s.id, c.name, c.scope, 0 FROM credentials c JOIN sandboxes s"
            " ON s.organization_id = c.organization_id AND c.owner_id IN (s.id, s.user_id)"
            " WHERE c.id = $1 AND s.deleted_at IS NULL ON CONFLICT (sandbox_id, name)"
            " DO UPDATE SET scope = 'sandbox' WHERE excluded.scope = 'sandbox'",
            SQL_TEXT(id)),
        error);
}

bool credential_delete(const Caller *caller, const char *id, GError **error)
{
    g_autoptr(Transaction) transaction =
        check_may_change(caller, id, error) ? store_begin(STORE_DURABLE, error) : NULL;
    return transaction && narrow_name_of(id, error) &&
           store_run(SQL("DELETE FROM credentials WHERE id = $1 OR origin_id = $1", SQL_TEXT(id)),
                     error) &&
           store_commit(transaction, error);
}

static bool copy_to_fork(const json_t *row, const char *child_id, GError **error)
{
    g_autofree char *id = id_new("");
    g_autofree char *sealed = seal_changed(row, "owner_id", child_id, id, error);
    return sealed &&
           store_run(SQL("INSERT INTO credentials (id, owner_id, value_sealed, origin_id,"
                         " created_at, updated_at, " COPIED_COLUMNS ") SELECT CAST($2 AS TEXT),"
                         " CAST($3 AS TEXT), CAST($4 AS TEXT), coalesce(origin_id, id),"
                         " CAST($5 AS BIGINT), updated_at, " COPIED_COLUMNS
                         " FROM credentials WHERE id = $1",
                         SQL_TEXT(json_get_string(row, "id")), SQL_TEXT(id), SQL_TEXT(child_id),
                         SQL_TEXT(sealed), SQL_INT(clock_now())),
                     error);
}

bool credential_note_fork(const Sandbox *parent, const char *child_id, const char *user_id,
                          GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT id, value_sealed FROM credentials"
                       " WHERE owner_id = $1 AND goes_to_forks = 1 AND created_by = $2",
                       SQL_TEXT(parent->id), SQL_TEXT(user_id)),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!check_room(parent->organization_id, error) ||
            !copy_to_fork(json_array_get(rows, i), child_id, error))
            return false;
    return rows &&
           store_run(SQL("INSERT INTO narrowed_names (sandbox_id, name, scope, is_by_fork)"
                         " SELECT CAST($2 AS TEXT), name, scope, 1 FROM credentials"
                         " WHERE owner_id = $1 UNION ALL"
                         " SELECT CAST($2 AS TEXT), name, scope, is_by_fork FROM narrowed_names"
                         " WHERE sandbox_id = $1"
                         " AND name NOT IN (SELECT name FROM credentials WHERE owner_id = $1)",
                         SQL_TEXT(parent->id), SQL_TEXT(child_id)),
                     error);
}

static bool uses_name(const NetworkPolicy *policy, const char *name)
{
    for (guint i = 0; i < policy->credential_rules->len; i++)
        if (credential_rule_uses(policy->credential_rules->pdata[i],
                                 &(ValuePart){VALUE_PART_CREDENTIAL_NAME, name}))
            return true;
    return false;
}

bool credential_note_policy(const char *sandbox_id, const NetworkPolicy *before,
                            const NetworkPolicy *after, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT name FROM narrowed_names WHERE sandbox_id = $1 AND is_by_fork = 0",
                       SQL_TEXT(sandbox_id)),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = json_get_string(json_array_get(rows, i), "name");
        if (uses_name(after, name) && !uses_name(before, name) &&
            !store_run(SQL("DELETE FROM narrowed_names WHERE sandbox_id = $1 AND name = $2",
                           SQL_TEXT(sandbox_id), SQL_TEXT(name)),
                       error))
            return false;
    }
    return rows != NULL;
}

bool credential_hosts_cover(const json_t *allowed_hosts, const char *host)
{
    for (size_t i = 0; i < json_array_size(allowed_hosts); i++)
        if (host_pattern_matches(json_string_value(json_array_get(allowed_hosts, i)), host))
            return true;
    return false;
}

static bool check_covers(const json_t *row, const json_t *patterns, const char *host,
                         GError **error)
{
    return credential_hosts_cover(patterns, host) ||
           fail(error, ERROR_FORBIDDEN,
                "`%s` is bound to other hosts than %s; store it under a new name for that one",
                json_get_string(row, "name"), host);
}

bool credential_bind(const Caller *caller, const char *id, const json_t *hosts, GError **error)
{
    auto_json json_t *normal = normalize_hosts(hosts, error);
    auto_json json_t *row =
        normal ? store_find("credential",
                            SQL("UPDATE credentials SET name = name WHERE id = $1"
                                " AND organization_id = $2 RETURNING name, value_sealed",
                                SQL_TEXT(id), SQL_TEXT(caller->organization_id)),
                            error)
               : NULL;
    auto_json json_t *secret =
        row ? unseal_json(json_get_string(row, "value_sealed"), id, error) : NULL;
    if (!secret)
        return false;
    const json_t *bound = json_object_get(secret, "allowed_hosts");
    for (size_t i = 0; json_array_size(bound) > 0 && i < json_array_size(normal); i++)
        if (!check_covers(row, bound, json_string_value(json_array_get(normal, i)), error))
            return false;
    if (json_array_size(bound) > 0)
        return true;
    json_object_set(secret, "allowed_hosts", normal);
    g_autofree char *sealed =
        check_may_change(caller, id, error) ? seal_json(secret, id, error) : NULL;
    return sealed && store_run(SQL("UPDATE credentials SET value_sealed = $2,"
                                   " allowed_hosts_json = $3 WHERE id = $1",
                                   SQL_TEXT(id), SQL_TEXT(sealed), SQL_JSON(normal)),
                               error);
}

bool credential_delete_of_sandbox(const char *sandbox_id, GError **error)
{
    return store_run(SQL("DELETE FROM credentials WHERE owner_id = $1", SQL_TEXT(sandbox_id)),
                     error);
}

static bool fail_over_limit(int64_t wait, GError **error)
{
    g_autofree char *seconds = g_strdup_printf("%" PRId64, (wait + SECONDS(1) - 1) / SECONDS(1));
    error_set(error, ERROR_RATE_LIMITED, "the credential is over its rate limit");
    error_add_detail(error, "retry_after", seconds);
    return false;
}

/* A use may take the slot of the one `rate_requests` before it once that is a period old. So the
 * limit holds for every stretch of time, not only for fixed windows. */
bool credential_count_use(const char *id, int64_t period, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction)
        return false;
    auto_json json_t *ring =
        store_find("credential",
                   SQL("UPDATE credentials SET use_count = use_count + 1"
                       " WHERE id = $1 RETURNING use_count % rate_requests AS slot",
                       SQL_TEXT(id)),
                   error);
    int64_t slot = json_get_int(ring, "slot");
    auto_json json_t *earlier = ring ? store_row(SQL("SELECT used_at FROM credential_uses"
                                                     " WHERE credential_id = $1 AND slot = $2",
                                                     SQL_TEXT(id), SQL_INT(slot)),
                                                 error)
                                     : NULL;
    if (!earlier)
        return false;
    int64_t now = clock_now();
    int64_t wait = json_get_int(earlier, "used_at") + period - now;
    if (json_object_size(earlier) > 0 && wait > 0)
        return fail_over_limit(wait, error);
    return store_run(SQL("INSERT INTO credential_uses (credential_id, slot, used_at)"
                         " VALUES ($1, $2, $3)"
                         " ON CONFLICT (credential_id, slot) DO UPDATE SET used_at = $3",
                         SQL_TEXT(id), SQL_INT(slot), SQL_INT(now)),
                     error) &&
           store_commit(transaction, error);
}
