#include "control/sandbox/clocks.h"

#include "store/store.h"

bool clocks_advance(const char *sandbox_id, Activity activity, int64_t cpu_at, GError **error)
{
    return store_run(
        SQL("UPDATE sandboxes SET access_at = CASE WHEN access_at < $2 THEN $2 ELSE access_at END,"
            " command_started_at ="
            " CASE WHEN command_started_at < $3 THEN $3 ELSE command_started_at END,"
            " command_at = CASE WHEN command_at < $4 THEN $4 ELSE command_at END,"
            " cpu_at = CASE WHEN cpu_at < $5 THEN $5 ELSE cpu_at END WHERE id = $1",
            SQL_TEXT(sandbox_id), SQL_INT(activity.access_at), SQL_INT(activity.command_started_at),
            SQL_INT(activity.command_at), SQL_INT(cpu_at)),
        error);
}

bool clocks_advance_if_running(const char *sandbox_id, int64_t access_at, int64_t command_at,
                               GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET access_at = greatest(access_at, $2),"
                         " command_at = greatest(command_at, $3)"
                         " WHERE id = $1 AND state = 'running'",
                         SQL_TEXT(sandbox_id), SQL_INT(access_at), SQL_INT(command_at)),
                     error);
}

bool clocks_schedule_check(const char *sandbox_id, int64_t time, GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET idle_check_at = nullif($2, $3) WHERE id = $1",
                         SQL_TEXT(sandbox_id), SQL_INT(time), SQL_INT(INT64_MAX)),
                     error);
}

json_t *clocks_claim_checks(int64_t retry_at, GError **error)
{
    return store_rows(SQL("UPDATE sandboxes SET idle_check_at = $2 WHERE idle_check_at <= $1"
                          " RETURNING id",
                          SQL_INT(clock_now()), SQL_INT(retry_at)),
                      error);
}

IdleStep expiry_step(const Sandbox *sandbox)
{
    if (sandbox->discard_at)
        return (IdleStep){sandbox->discard_at, STATE_DELETED};
    SandboxState target = sandbox->spec.expiry.target;
    /* One that we suspended for our own sake is suspended again, to make that final. */
    bool is_left = target > sandbox->settled || sandbox_is_set_aside(sandbox);
    return sandbox->expires_at && is_left ? (IdleStep){sandbox->expires_at, target}
                                          : (IdleStep){INT64_MAX, STATE_NONE};
}

static bool move(const char *sandbox_id, int64_t lifetime, bool may_shorten, GError **error)
{
    int64_t now = clock_now();
    /* One that is still waking has no deadline yet, and starts with this lifetime. */
    return store_run(SQL("UPDATE sandboxes SET lifetime = $2, idle_check_at = $4,"
                         " expires_at = CASE WHEN expires_at IS NULL THEN expires_at ELSE $3 END"
                         " WHERE id = $1 AND coalesce(expires_at, 0) < $5 AND deleted_at IS NULL"
                         " AND expiry_target IS NOT NULL",
                         SQL_TEXT(sandbox_id), SQL_INT(lifetime), SQL_INT(now + lifetime),
                         SQL_INT(now), SQL_INT(may_shorten ? INT64_MAX : now + lifetime)),
                     error);
}

bool expiry_set(const char *sandbox_id, int64_t lifetime, GError **error)
{
    return move(sandbox_id, lifetime, true, error);
}

bool expiry_extend(const char *sandbox_id, int64_t lifetime, GError **error)
{
    return move(sandbox_id, lifetime, false, error);
}

bool expiry_set_retention(const char *sandbox_id, int64_t retention, GError **error)
{
    int64_t now = clock_now();
    return store_run(SQL("UPDATE sandboxes SET retention = nullif($2, 0), idle_check_at = $4,"
                         " discard_at = CASE WHEN expires_at IS NULL THEN nullif($3, 0) END"
                         " WHERE id = $1 AND deleted_at IS NULL AND state <> 'creating'"
                         " AND expiry_target IS NOT NULL",
                         SQL_TEXT(sandbox_id), SQL_INT(retention),
                         SQL_INT(retention ? now + retention : 0), SQL_INT(now)),
                     error);
}

bool expiry_postpone(int64_t set_before, int64_t delay, GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET expires_at = expires_at + $2"
                         " WHERE deleted_at IS NULL AND expiry_target <> 'suspended'"
                         " AND expires_at - lifetime < $1",
                         SQL_INT(set_before), SQL_INT(delay)),
                     error) &&
           store_run(SQL("UPDATE sandboxes SET discard_at = discard_at + $2"
                         " WHERE deleted_at IS NULL AND discard_at - retention < $1",
                         SQL_INT(set_before), SQL_INT(delay)),
                     error);
}
