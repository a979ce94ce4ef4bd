/* Paging: ?limit=&cursor= in, {data, next_cursor} out.
 *
 *     g_auto(Page) page = {0};
 *     page_read(call, "things", &page, error);
 *     fetch up to page.limit + 1 things that come after page.position;
 *     return page_respond(call, &page, items, "id"); */
#pragma once

#include "api/call.h"

typedef struct {
    const char *kind; /* of collection; a cursor is good for no other */
    int64_t limit;
    char *position; /* the key of the last item on the page before, or NULL. The client's text. */
} Page;

void page_done(Page *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Page, page_done)

bool page_read(const ApiCall *call, const char *kind, Page *ret, GError **error);
/* Takes the array `items`, and sends as many as the limit and 8 MiB allow. If any is left over, the
 * cursor holds the last sent item's member `key`, a string or an integer. NULL returns false. */
bool page_respond(ApiCall *call, const Page *page, json_t *items, const char *key);
