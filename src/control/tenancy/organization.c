#include "control/tenancy/organization.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/id.h"
#include "control/tenancy/issuer.h"
#include "store/store.h"

#define REQUESTS_PER_SECOND_MAX 100000
#define SELECT_ORGANIZATIONS                                                                       \
    "SELECT o.*, (SELECT count(*) FROM users WHERE organization_id = o.id) AS user_count,"         \
    " (SELECT count(*) FROM snapshots WHERE organization_id = o.id"                                \
    " AND state <> 'unused') AS snapshot_count FROM organizations o"

enum {
    LIMIT_DEFAULT = -1,
    LIMIT_UNCHANGED = -2
};

static bool read_limit(const json_t *limits, const char *name, int64_t min, int64_t max,
                       int64_t *ret, GError **error)
{
    *ret = json_object_get(limits, name) ? LIMIT_DEFAULT : LIMIT_UNCHANGED;
    return json_read_int(limits, name, JSON_OPTIONAL, min, max, ret, error);
}

json_t *organization_set_limits(const char *id, const json_t *limits, GError **error)
{
    int64_t sandboxes = 0;
    int64_t snapshots = 0;
    int64_t rate = 0;
    if (!read_limit(limits, "max_sandboxes", 0, INT32_MAX, &sandboxes, error) ||
        !read_limit(limits, "max_snapshots", 0, INT32_MAX, &snapshots, error) ||
        !read_limit(limits, "requests_per_second", 1, REQUESTS_PER_SECOND_MAX, &rate, error) ||
        !store_run(SQL("UPDATE organizations SET"
                       " max_sandboxes = nullif(coalesce(nullif($2, $5), max_sandboxes), $6),"
                       " max_snapshots = nullif(coalesce(nullif($3, $5), max_snapshots), $6),"
                       " requests_per_second ="
                       " nullif(coalesce(nullif($4, $5), requests_per_second), $6) WHERE id = $1",
                       SQL_TEXT(id), SQL_INT(sandboxes), SQL_INT(snapshots), SQL_INT(rate),
                       SQL_INT(LIMIT_UNCHANGED), SQL_INT(LIMIT_DEFAULT)),
                   error))
        return NULL;
    return store_find("organization", SQL(SELECT_ORGANIZATIONS " WHERE id = $1", SQL_TEXT(id)),
                      error);
}

json_t *organization_create(const char *name, const json_t *limits, GError **error)
{
    g_autofree char *id = id_new("org_");
    g_autoptr(Transaction) transaction =
        auth_check_name("name", name, error) ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction)
        return NULL;
    auto_json json_t *made =
        store_rows(SQL("INSERT INTO organizations (id, name, created_at) VALUES ($1, $2, $3)"
                       " ON CONFLICT DO NOTHING RETURNING id",
                       SQL_TEXT(id), SQL_TEXT(name), SQL_INT(clock_now())),
                   error);
    if (made && json_array_size(made) == 0)
        error_set(error, ERROR_CONFLICT, "there is an organization of that name already");
    auto_json json_t *row =
        json_array_size(made) > 0 ? organization_set_limits(id, limits, error) : NULL;
    return row && store_commit(transaction, error) ? g_steal_pointer(&row) : NULL;
}

bool organization_find_or_make(const char *name, char ret_id[ID_SIZE], GError **error)
{
    g_autofree char *id = id_new("org_");
    auto_json json_t *row =
        store_find("organization",
                   SQL("INSERT INTO organizations (id, name, created_at) VALUES ($1, $2, $3)"
                       " ON CONFLICT (name) DO UPDATE SET name = $2 RETURNING id",
                       SQL_TEXT(id), SQL_TEXT(name), SQL_INT(clock_now())),
                   error);
    return row && g_strlcpy(ret_id, json_get_string(row, "id"), ID_SIZE);
}

json_t *organization_list(const Caller *caller, const char *before_id, int64_t limit,
                          GError **error)
{
    return store_rows(SQL(SELECT_ORGANIZATIONS
                          " WHERE ($1 = 1 OR id = $2) AND id < $3 ORDER BY id DESC LIMIT $4",
                          SQL_INT(caller->role == ROLE_OPERATOR), SQL_TEXT(caller->organization_id),
                          SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                      error);
}

bool organization_count_sandbox(const char *sandbox_id, int change, GError **error)
{
    return store_run(SQL("UPDATE organizations SET sandbox_count = sandbox_count + $2"
                         " WHERE id = (SELECT organization_id FROM sandboxes WHERE id = $1)",
                         SQL_TEXT(sandbox_id), SQL_INT(change)),
                     error);
}

bool organization_end_old_tokens(const char *id, GError **error)
{
    issuer_announce_end(id);
    return store_run(SQL("UPDATE organizations SET has_old_tokens = 0 WHERE id = $1", SQL_TEXT(id)),
                     error);
}

bool organization_require_first(const Caller *caller, GError **error)
{
    auto_json json_t *first = store_row(
        SQL("SELECT id FROM organizations WHERE name = $1", SQL_TEXT(FIRST_ORGANIZATION)), error);
    return first && (g_strcmp0(json_get_string(first, "id"), caller->organization_id) == 0 ||
                     fail(error, ERROR_FORBIDDEN,
                          "this needs an API key of the organization `" FIRST_ORGANIZATION "`"));
}

/* Each request books its share of a second, and bookings may reach a second ahead. */
bool organization_admit(const char *id, int64_t requests_per_second, GError **error)
{
    static GMutex lock;
    static GHashTable *booked_until;
    SCOPE_LOCK(&lock);
    if (!booked_until)
        booked_until = g_hash_table_new(g_str_hash, g_str_equal);
    Deadline *until = g_hash_table_lookup(booked_until, id);
    if (!until) {
        until = g_new0(Deadline, 1);
        g_hash_table_insert(booked_until, g_strdup(id), until);
    }
    Deadline now = deadline_in(0);
    Deadline end = MAX(*until, now) + SECONDS(1) / requests_per_second;
    if (end > now + SECONDS(1))
        return fail(error, ERROR_RATE_LIMITED,
                    "the organization may make %" PRId64 " requests a second", requests_per_second);
    *until = end;
    return true;
}

const char *organization_also_seen(const Caller *caller)
{
    bool is_inside = g_str_equal(caller->organization_id, ORGANIZATION_UNOWNED);
    return caller->role == ROLE_OPERATOR && !is_inside ? ORGANIZATION_UNOWNED : NULL;
}

const char *organization_or_unowned(const char *id, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT id FROM organizations WHERE id = $1", SQL_TEXT(id)), error);
    if (!row || json_object_size(row) > 0)
        return row ? id : NULL;
    return store_run(SQL("INSERT INTO organizations (id, name, created_at)"
                         " VALUES ($1, '(unowned)', $2) ON CONFLICT DO NOTHING",
                         SQL_TEXT(ORGANIZATION_UNOWNED), SQL_INT(clock_now())),
                     error)
               ? ORGANIZATION_UNOWNED
               : NULL;
}
