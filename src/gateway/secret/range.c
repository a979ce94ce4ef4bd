#include "gateway/secret/range.h"

#include <inttypes.h>
#include <string.h>

#define UNIT "bytes"
#define MAX_DIGITS 18
#define UNKNOWN (-1)

/* Azure's storage prefers the first. */
static const char *const range_headers[] = {"X-Ms-Range", "Range"};

static bool take_text(const char **at, const char *text)
{
    bool is_there = g_ascii_strncasecmp(*at, text, strlen(text)) == 0;
    *at += is_there ? strlen(text) : 0;
    return is_there;
}

static int64_t take_number(const char **at)
{
    size_t length = strspn(*at, "0123456789");
    if (length == 0 || length > MAX_DIGITS)
        return UNKNOWN;
    int64_t number = g_ascii_strtoll(*at, NULL, 10);
    *at += length;
    return number;
}

static bool read_range(RangeCut *cut, const char *at)
{
    if (!take_text(&at, UNIT "="))
        return false;
    int64_t first = take_number(&at);
    bool has_dash = take_text(&at, "-");
    int64_t last = take_number(&at);
    if (!has_dash || *at || (last == UNKNOWN ? first == UNKNOWN : last < first))
        return false;
    if (first == UNKNOWN) {
        cut->suffix = last;
    } else {
        cut->first = first;
        cut->last = last == UNKNOWN ? INT64_MAX : last;
    }
    return true;
}

static char *format_widened(const RangeCut *cut)
{
    int64_t first = MAX(cut->first - cut->margin, 0);
    if (cut->suffix != UNKNOWN)
        return g_strdup_printf(UNIT "=-%" PRId64, cut->suffix + cut->margin);
    if (cut->last == INT64_MAX)
        return g_strdup_printf(UNIT "=%" PRId64 "-", first);
    return g_strdup_printf(UNIT "=%" PRId64 "-%" PRId64, first, cut->last + cut->margin);
}

/* APIs also page their lists with Range, in other units. */
static bool is_in_bytes(const char *value)
{
    return value && take_text(&value, UNIT);
}

/* Its range says which bytes to change, so a wider one would destroy others. */
static bool is_write(const HttpHead *request)
{
    static const char *const methods[] = {"PUT", "PATCH", "DELETE", NULL};
    return g_strv_contains(methods, request->method);
}

RangeCut range_widen(HttpHead *request, size_t margin)
{
    RangeCut cut = {(int64_t)margin, .is_head = g_str_equal(request->method, "HEAD"),
                    .last = INT64_MAX, .suffix = UNKNOWN};
    for (size_t i = 0; i < G_N_ELEMENTS(range_headers); i++) {
        const char *value = http_header_get(request, range_headers[i]);
        if (!value || (!is_in_bytes(value) && http_header_count(request, range_headers[i]) == 1))
            continue;
        if (is_write(request)) {
            cut.is_asked = true;
            continue;
        }
        http_header_remove(request, range_headers[i]);
        if (cut.is_asked || !read_range(&cut, value))
            continue;
        cut.is_asked = true;
        g_autofree char *widened = format_widened(&cut);
        http_header_add(request, range_headers[i], widened);
    }
    return cut;
}

typedef struct {
    int64_t first, last;
    int64_t total; /* may be UNKNOWN */
} Part;

static bool read_part(const char *at, Part *ret)
{
    if (!at || !take_text(&at, UNIT " "))
        return false;
    ret->first = take_number(&at);
    ret->last = take_text(&at, "-") ? take_number(&at) : UNKNOWN;
    ret->total = take_text(&at, "/") ? take_number(&at) : UNKNOWN;
    return ret->first != UNKNOWN && ret->first <= ret->last &&
           (ret->total == UNKNOWN || ret->last < ret->total);
}

static bool holds_byte_range(const RangeCut *cut, const HttpHead *response)
{
    bool says_so = is_in_bytes(http_header_get(response, "Content-Range"));
    if (response->status == 200)
        return cut->is_asked && says_so;
    return response->status == 206 &&
           (cut->is_asked || says_so ||
            http_header_has_token(response, "Content-Type", "multipart/byteranges"));
}

/* They would be wrong, and let a guest test guesses about a margin. */
void range_drop_digests(HttpHead *response)
{
    static const char *const names[] = {"Content-Digest", "Content-MD5", "X-Ms-Content-Crc64"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        http_header_remove(response, names[i]);
}

static void describe(HttpHead *response, Part part)
{
    g_autoptr(GString) text = g_string_new(UNIT " *");
    if (part.first <= part.last)
        g_string_printf(text, UNIT " %" PRId64 "-%" PRId64, part.first, part.last);
    else
        response->status = 416;
    if (part.total == UNKNOWN)
        g_string_append(text, "/*");
    else
        g_string_append_printf(text, "/%" PRId64, part.total);
    http_header_set(response, "Content-Range", text->str);
    range_drop_digests(response);
    response->body_size = MAX(part.last - part.first + 1, 0);
}

/* What may be shown of `got`: all that is wanted and has its margins, or the ends of the whole. */
static bool choose_part(const RangeCut *cut, Part got, Part *ret)
{
    if (cut->suffix != UNKNOWN && got.total == UNKNOWN)
        return false;
    int64_t first = cut->suffix == UNKNOWN ? cut->first : MAX(got.total - cut->suffix, 0);
    int64_t last = MIN(cut->last, got.last + 1 == got.total ? got.last : got.last - cut->margin);
    *ret = (Part){first, last, got.total};
    bool is_past_end = got.total != UNKNOWN && first >= got.total;
    return is_past_end || (first <= last && (got.first == 0 || got.first + cut->margin <= first));
}

bool range_narrow(RangeCut *cut, HttpHead *response, GError **error)
{
    cut->is_cutting = holds_byte_range(cut, response);
    if (!cut->is_cutting)
        return true;
    Part got, shown;
    if (!read_part(http_header_get(response, "Content-Range"), &got) ||
        !choose_part(cut, got, &shown))
        return fail(error, ERROR_PROTOCOL,
                    "it answered a request with a secret with another range than was asked for, "
                    "so an echo of the secret could not be masked");
    describe(response, shown);
    cut->to_skip = shown.first - got.first;
    cut->to_keep = cut->is_head ? 0 : response->body_size;
    return true;
}

bool range_cut(RangeCut *cut, GString *bytes, bool is_last, GError **error)
{
    if (!cut->is_cutting)
        return true;
    int64_t skipped = MIN(cut->to_skip, (int64_t)bytes->len);
    g_string_erase(bytes, 0, skipped);
    g_string_truncate(bytes, (size_t)cut->to_keep);
    cut->to_skip -= skipped;
    cut->to_keep -= (int64_t)bytes->len;
    return !is_last || cut->to_keep == 0 ||
           fail(error, ERROR_PROTOCOL, "the body is shorter than its Content-Range");
}
