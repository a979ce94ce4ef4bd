/* One request's wait for a person's approval, which the api keeps. */
#pragma once

#include "gateway/net/uplink.h"
#include "model/network/need.h"

/* Starts as zeros. */
typedef struct {
    char *id; /* of the approval, once it is known */

    /* The rest belongs to consent.c. */
    Task *task; /* NULL unless it waits */
    char *ticket;
    Call *call;
    Deadline expiry, next_try;
} Consent;

/* Done if it is approved. A failure gives the reason for the audit log. */
Progress consent_await(Consent *consent, Task *task, const Need *need, const char **ret_reason);
/* Forgets a call that is under way, since the need may have changed. */
void consent_restart(Consent *consent);
/* Frees what it holds. If it still waits, it tells the api, and whether the client may try again.
 */
void consent_leave(Consent *consent, bool may_return);
