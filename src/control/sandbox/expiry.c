#include "control/sandbox/expiry.h"

#include "store/store.h"

Expiry expiry_of(const Sandbox *sandbox)
{
    return (Expiry){json_get_int(sandbox->row, "lifetime"),
                    state_from_name(json_get_string(sandbox->row, "expiry_target"))};
}

int64_t expiry_time(const Sandbox *sandbox)
{
    return json_get_int(sandbox->row, "expires_at");
}

IdleStep expiry_step(const Sandbox *sandbox)
{
    SandboxState target = expiry_of(sandbox).target;
    /* One that we suspended for our own sake is suspended again, to make that final. */
    bool is_left = target > sandbox->settled || sandbox_is_set_aside(sandbox);
    return expiry_time(sandbox) && is_left ? (IdleStep){expiry_time(sandbox), target}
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

bool expiry_postpone(int64_t set_before, int64_t delay, GError **error)
{
    return store_run(SQL("UPDATE sandboxes SET expires_at = expires_at + $2"
                         " WHERE deleted_at IS NULL AND expiry_target <> 'suspended'"
                         " AND expires_at - lifetime < $1",
                         SQL_INT(set_before), SQL_INT(delay)),
                     error);
}

bool expiry_insert(const char *sandbox_id, Expiry expiry, GError **error)
{
    return !expiry.target ||
           store_run(SQL("UPDATE sandboxes SET lifetime = $2, expiry_target = $3 WHERE id = $1",
                         SQL_TEXT(sandbox_id), SQL_INT(expiry.lifetime),
                         SQL_TEXT(state_name(expiry.target))),
                     error);
}

bool expiry_settle(const Sandbox *before, SandboxState state, const char *reason, GError **error)
{
    Expiry expiry = expiry_of(before);
    if (!expiry.target)
        return true;
    if (state != STATE_RUNNING)
        return (reason && !g_str_equal(reason, REASON_IDLE)) ||
               store_run(SQL("UPDATE sandboxes SET expires_at = NULL WHERE id = $1",
                             SQL_TEXT(before->id)),
                         error);
    if (before->settled != STATE_CREATING)
        expiry.lifetime = MAX(expiry.lifetime, EXPIRY_RENEWAL_MIN);
    return expiry_time(before) ||
           store_run(SQL("UPDATE sandboxes SET expires_at = $2, lifetime = $3 WHERE id = $1",
                         SQL_TEXT(before->id), SQL_INT(clock_now() + expiry.lifetime),
                         SQL_INT(expiry.lifetime)),
                     error);
}
