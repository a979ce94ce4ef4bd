#include "control/tenancy/organization.h"

#include "base/clock.h"
#include "base/id.h"
#include "control/tenancy/issuer.h"
#include "store/store.h"

#define REQUESTS_PER_SECOND_MAX 100000
#define SELECT_ORGANIZATIONS                                                                       \
    "SELECT o.*, (SELECT count(*) FROM users WHERE organization_id = o.id) AS user_count,"         \
    " (SELECT count(*) FROM snapshots WHERE organization_id = o.id"                                \
    " AND state <> 'unused') AS snapshot_count FROM organizations o WHERE state <> 'deleted'"

/* In the order of their parameters below. */
static const struct {
    const char *name;
    int64_t min, max;
} limit_ranges[] = {
    {"max_sandboxes", 0, INT32_MAX},  {"max_snapshots", 0, INT32_MAX},
    {"max_vcpus", 0, INT32_MAX},      {"max_memory_mib", 0, INT32_MAX},
    {"max_stored_mib", 0, INT32_MAX}, {"requests_per_second", 1, REQUESTS_PER_SECOND_MAX},
};

enum {
    LIMIT_DEFAULT = -1,
    LIMIT_UNCHANGED = -2
};

#define SET_LIMIT(column, parameter)                                                               \
    " " column " = nullif(coalesce(nullif(" parameter ", $2), " column "), $3)"

json_t *organization_get(const char *id, GError **error)
{
    return store_find("organization", SQL(SELECT_ORGANIZATIONS " AND id = $1", SQL_TEXT(id)),
                      error);
}

json_t *organization_set_limits(const char *id, const json_t *limits, GError **error)
{
    int64_t values[G_N_ELEMENTS(limit_ranges)];
    for (size_t i = 0; i < G_N_ELEMENTS(limit_ranges); i++) {
        const char *name = limit_ranges[i].name;
        values[i] = json_object_get(limits, name) ? LIMIT_DEFAULT : LIMIT_UNCHANGED;
        if (!json_read_int(limits, name, JSON_OPTIONAL, limit_ranges[i].min, limit_ranges[i].max,
                           &values[i], error))
            return NULL;
    }
    // clang-format off
    auto_json json_t *changed = store_find("organization",
        SQL("UPDATE organizations SET"
            SET_LIMIT("max_sandboxes", "$4") "," SET_LIMIT("max_snapshots", "$5") ","
            SET_LIMIT("max_vcpus", "$6") "," SET_LIMIT("max_memory_mib", "$7") ","
            SET_LIMIT("max_stored_mib", "$8") "," SET_LIMIT("requests_per_second", "$9")
            " WHERE id = $1 AND state = 'active' RETURNING id",
            SQL_TEXT(id), SQL_INT(LIMIT_UNCHANGED), SQL_INT(LIMIT_DEFAULT),
            SQL_INT(values[0]), SQL_INT(values[1]), SQL_INT(values[2]),
            SQL_INT(values[3]), SQL_INT(values[4]), SQL_INT(values[5])),
        error);
    // clang-format on
    return changed ? organization_get(id, error) : NULL;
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
                       " ON CONFLICT (name) DO UPDATE SET name = $2 RETURNING id, state",
                       SQL_TEXT(id), SQL_TEXT(name), SQL_INT(clock_now())),
                   error);
    if (row && !g_str_equal(json_get_string(row, "state"), "active"))
        return fail(error, ERROR_CONFLICT, "the organization is being deleted");
    return row && g_strlcpy(ret_id, json_get_string(row, "id"), ID_SIZE);
}

json_t *organization_list(const Caller *caller, const char *before_id, int64_t limit,
                          GError **error)
{
    return store_rows(SQL(SELECT_ORGANIZATIONS
                          " AND ($1 = 1 OR id = $2) AND id < $3 ORDER BY id DESC LIMIT $4",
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

/* A quota of 0 fails the forks and builds that are under way. */
bool organization_close(const char *id, GError **error)
{
    auto_json json_t *row = organization_get(id, error);
    if (!row)
        return false;
    if (g_str_equal(json_get_string(row, "name"), FIRST_ORGANIZATION) ||
        g_str_equal(id, ORGANIZATION_UNOWNED))
        return fail(error, ERROR_CONFLICT, "the organization `%s` cannot be deleted",
                    json_get_string(row, "name"));
    return store_run(
        SQL("UPDATE organizations SET state = 'deleting', max_sandboxes = 0 WHERE id = $1",
            SQL_TEXT(id)),
        error);
}

/* Its new name is longer than any that a client may give. */
bool organization_set_emptied(const char *id, GError **error)
{
    g_autofree char *name = g_strdup_printf("%-*s", TENANCY_NAME_MAX + 1, id);
    return store_run(SQL("UPDATE organizations SET state = 'deleted', name = $2, emptied_at = $3"
                         " WHERE id = $1",
                         SQL_TEXT(id), SQL_TEXT(name), SQL_INT(clock_now())),
                     error);
}

bool organization_forget(const char *id, GError **error)
{
    return store_run(SQL("DELETE FROM organizations WHERE id = $1", SQL_TEXT(id)), error);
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
