#include "worker/cluster/lease.h"

#include "base/thread.h"

static _Atomic Deadline lease_end = DEADLINE_NEVER;
static _Atomic bool is_surrendered;
static Wakeup changed;

void lease_set_end(Deadline end)
{
    lease_end = end;
    wakeup_send(&changed);
}

void lease_surrender(void)
{
    is_surrendered = true;
    wakeup_send(&changed);
}

bool lease_is_required(void)
{
    return lease_end != DEADLINE_NEVER;
}

bool lease_has_lapsed(void)
{
    return is_surrendered || deadline_poll_ms(lease_end) == 0;
}

void lease_await_lapse(void)
{
    while (!lease_has_lapsed())
        wakeup_wait(&changed, lease_end);
}
