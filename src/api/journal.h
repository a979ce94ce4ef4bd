/* Putting a front end's management calls in the audit log. Calls that only read, and those whose
 * caller is unknown, are skipped. No body and no query is recorded.
 *
 * The record of a change is on disk before the client hears of its success. */
#pragma once

#include "api/call.h"

/* Optional, inside the transaction of the call's change: the record shares that commit, and the
 * reply needs no sync of its own. `result` has the ids of what was made. */
bool journal_save(ApiCall *call, const json_t *result, GError **error);
/* For a call that was accepted for many sandboxes: an unsynced record for one of them. */
void journal_note_part(const ApiCall *call, const json_t *result);
/* For what a client does within a call that has become a WebSocket: a synced record for each
 * `event`, which is its `detail`. If this fails, do not let the client do it. */
bool journal_save_event(const ApiCall *call, const char *event, GError **error);
/* Call it from the exchange's on_response. If the record of a success cannot be kept, this aborts
 * the connection. */
void journal_note(const ApiCall *call, int status);
