/* A byte range could cut a secret into pieces that no mask finds. So the server is asked for a
 * margin on each side, the whole is masked, and the guest gets the part that it asked for. */
#pragma once

#include "http/head.h"

typedef struct {
    int64_t margin;
    bool is_asked, is_head;
    int64_t first, last; /* what the guest wants */
    int64_t suffix;      /* or so many at the end; else -1 */
    bool is_cutting;
    int64_t to_skip, to_keep; /* of the response's body */
} RangeCut;

/* A byte range that is not one plain interval is dropped, so the server sends everything.
 * That of a write stays as it is. */
RangeCut range_widen(HttpHead *request, size_t margin);
/* Fits the head to what the guest will get. Fails for a part that lacks its margin. */
bool range_narrow(RangeCut *cut, HttpHead *response, GError **error);
/* `bytes` holds the next of the masked body, and keeps what the guest gets. */
bool range_cut(RangeCut *cut, GString *bytes, bool is_last, GError **error);
/* Removes the digests of a body that the guest will not get as it was sent. */
void range_drop_digests(HttpHead *response);
