/* Putting a front end's management calls in the audit log. */
#pragma once

#include "control/tenancy/auth.h"
#include "http/server.h"

typedef struct {
    const Caller *caller;
    const char *request_id; /* may be NULL */
    /* Where to find the ids of what the call concerns. Each may be NULL. */
    const json_t *parameters, *reply;
} JournalEntry;

/* Call it from the exchange's on_response. It skips calls that only read what the management plane
 * knows, and those whose caller is unknown. No body and no query is recorded. */
void journal_note(const HttpExchange *exchange, int status, const JournalEntry *entry);
