#include "api/page.h"

#include <string.h>

#define LIMIT_DEFAULT 100
#define LIMIT_MAX 1000
#define CURSOR_BYTES_MAX 4096
#define PAGE_BYTES_MAX (((size_t)8 << 20) - CURSOR_BYTES_MAX)

void page_done(Page *page)
{
    g_free(page->position);
}

static char *encode(const char *text)
{
    char *code = g_base64_encode((const uint8_t *)text, strlen(text));
    code[strcspn(code, "=")] = '\0';
    return g_strdelimit(g_strdelimit(code, "+", '-'), "/", '_');
}

static char *cursor_new(const char *kind, const char *position)
{
    g_autofree char *kind_code = encode(kind);
    g_autofree char *position_code = encode(position);
    return g_strdup_printf("pc1_%s.%s", kind_code, position_code);
}

/* NULL unless encoding the position gives the same cursor again. */
static char *position_of(const char *kind, const char *cursor)
{
    const char *dot = strchr(cursor, '.');
    if (!dot || strlen(cursor) > CURSOR_BYTES_MAX)
        return NULL;
    g_autofree char *code = g_strconcat(dot + 1, &"==="[3 - (-strlen(dot + 1) & 3)], NULL);
    size_t size = 0;
    g_autofree uint8_t *bytes =
        g_base64_decode(g_strdelimit(g_strdelimit(code, "-", '+'), "_", '/'), &size);
    if (size == 0 || !g_utf8_validate_len((const char *)bytes, size, NULL))
        return NULL;
    g_autofree char *position = g_strndup((const char *)bytes, size);
    g_autofree char *again = cursor_new(kind, position);
    return g_str_equal(again, cursor) ? g_steal_pointer(&position) : NULL;
}

bool page_read(const ApiCall *call, const char *kind, Page *ret, GError **error)
{
    g_autofree char *limit_text = NULL;
    g_autofree char *cursor = NULL;
    if (!http_request_query(call->http->request, "limit", &limit_text, error) ||
        !http_request_query(call->http->request, "cursor", &cursor, error))
        return false;
    int64_t limit = 0;
    if (limit_text && *limit_text &&
        !g_ascii_string_to_signed(limit_text, 10, 0, UINT16_MAX, &limit, NULL))
        return fail_field(error, "limit", "`limit` must be a whole number from 0 to %d",
                          UINT16_MAX);
    char *position = NULL;
    if (cursor && *cursor && !(position = position_of(kind, cursor)))
        return fail_field(error, "cursor", "`cursor` did not come from this kind of list");
    *ret = (Page){kind, limit ? MIN(limit, LIMIT_MAX) : LIMIT_DEFAULT, position};
    return true;
}

static char *cursor_after(const Page *page, const json_t *item, const char *key)
{
    const json_t *value = json_object_get(item, key);
    g_autofree char *position =
        json_is_string(value) ? g_strdup(json_string_value(value)) : json_format(value);
    return cursor_new(page->kind, position);
}

bool page_respond(ApiCall *call, const Page *page, json_t *items, const char *key)
{
    auto_json json_t *all = items;
    if (!all)
        return false;
    json_t *data = json_array();
    size_t count = 0;
    for (size_t bytes = 0; count < MIN(json_array_size(all), (size_t)page->limit); count++) {
        bytes += json_dumpb(json_array_get(all, count), NULL, 0, JSON_COMPACT) + 1;
        if (bytes > PAGE_BYTES_MAX && count > 0)
            break;
        json_array_append(data, json_array_get(all, count));
    }
    g_autofree char *cursor = count < json_array_size(all)
                                  ? cursor_after(page, json_array_get(all, count - 1), key)
                                  : NULL;
    return api_respond(call, 200, json_pack("{s:o, s:s?}", "data", data, "next_cursor", cursor));
}
