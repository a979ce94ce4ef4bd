#include "gateway/secret/mask.h"

#include "gateway/net/cursor.h"

#include <string.h>

#define FRAME_FINAL 0x80
#define FRAME_RESERVED 0x70
#define FRAME_CONTROL 0x08
#define FRAME_OPCODE 0x0f
#define FRAME_MASKED 0x80
#define FRAME_SHORT_MAX 125
#define FRAME_HEADER_MAX_SIZE 10

struct Mask {
    GPtrArray *patterns;
    size_t longest;
    bool is_token_like; /* every pattern is */
    /* The bytes that are held back, as they came and as they will be shown. */
    GString *plain, *shown;

    uint8_t header[FRAME_HEADER_MAX_SIZE];
    size_t header_size;
    bool is_in_payload;
    uint64_t payload_left;
    uint8_t next_opcode; /* of the next data frame that goes out */
    GString *control;
};

static void wipe_text(void *text)
{
    explicit_bzero(text, strlen(text));
    g_free(text);
}

static void wipe_string(GString *string)
{
    explicit_bzero(string->str, string->allocated_len);
    g_string_free(string, TRUE);
}

Mask *mask_new(void)
{
    Mask *mask = g_new(Mask, 1);
    *mask = (Mask){g_ptr_array_new_with_free_func(wipe_text), .is_token_like = true,
                   .plain = g_string_new(NULL), .shown = g_string_new(NULL),
                   .control = g_string_new(NULL)};
    return mask;
}

void mask_free(Mask *mask)
{
    if (!mask)
        return;
    g_ptr_array_unref(mask->patterns);
    wipe_string(mask->plain);
    wipe_string(mask->shown);
    wipe_string(mask->control);
    g_free(mask);
}

static bool is_token_byte(char byte)
{
    return g_ascii_isalnum(byte) || (byte != '\0' && strchr("-._~+/=%\\", byte));
}

/* Takes `pattern`. */
static void add_pattern(Mask *mask, char *pattern)
{
    if (!pattern[0] ||
        g_ptr_array_find_with_equal_func(mask->patterns, pattern, g_str_equal, NULL)) {
        wipe_text(pattern);
        return;
    }
    g_ptr_array_add(mask->patterns, pattern);
    mask->longest = MAX(mask->longest, strlen(pattern));
    for (const char *at = pattern; *at; at++)
        mask->is_token_like &= is_token_byte(*at);
}

static char *escape(const char *text, const char *specials)
{
    GString *escaped = g_string_sized_new(2 * strlen(text));
    for (; *text; text++) {
        if (strchr(specials, *text))
            g_string_append_c(escaped, '\\');
        g_string_append_c(escaped, *text);
    }
    return g_string_free(escaped, FALSE);
}

static void add_spellings(Mask *mask, const char *text)
{
    add_pattern(mask, g_strdup(text));
    add_pattern(mask, escape(text, "\"\\"));
    add_pattern(mask, escape(text, "\"\\/"));
    add_pattern(mask, g_uri_escape_string(text, NULL, FALSE));
}

void mask_add(Mask *mask, const char *secret)
{
    if (g_ptr_array_find_with_equal_func(mask->patterns, secret, g_str_equal, NULL))
        return;
    add_spellings(mask, secret);
    add_pattern(mask, g_base64_encode((const uint8_t *)secret, strlen(secret)));
}

size_t mask_count(const Mask *mask)
{
    return mask->patterns->len;
}

size_t mask_longest(const Mask *mask)
{
    return mask->longest;
}

/* Searches bytes that stay as they are, so that secrets which overlap are all found. */
static void overwrite(const Mask *mask, const char *plain, char *shown, size_t size)
{
    for (size_t i = 0; i < mask->patterns->len; i++) {
        const char *pattern = mask->patterns->pdata[i];
        size_t length = strlen(pattern);
        for (const char *at = plain;
             (at = memmem(at, size - (size_t)(at - plain), pattern, length)); at++)
            memset(shown + (at - plain), '*', length);
    }
}

void mask_apply(const Mask *mask, char *bytes, size_t size)
{
    if (size == 0)
        return;
    g_autofree char *plain = g_memdup2(bytes, size);
    overwrite(mask, plain, bytes, size);
    explicit_bzero(plain, size);
}

/* What is held back depends on the kind of each byte, not on whether it matches a secret so far.
 * Else a guest could have its guesses echoed, and learn from the pauses. */
static size_t count_held(const Mask *mask)
{
    const char *end = mask->plain->str + mask->plain->len;
    size_t count = 0;
    while (count < mask->plain->len && count + 1 < mask->longest) {
        char byte = *(end - count - 1);
        if (mask->is_token_like ? !is_token_byte(byte) : g_ascii_iscntrl(byte))
            break;
        count++;
    }
    return count;
}

void mask_feed(Mask *mask, const char *bytes, size_t size, GString *out)
{
    g_string_append_len(mask->plain, bytes, (gssize)size);
    g_string_append_len(mask->shown, bytes, (gssize)size);
    overwrite(mask, mask->plain->str, mask->shown->str, mask->plain->len);
    gssize ready = (gssize)(mask->plain->len - (size > 0 ? count_held(mask) : 0));
    g_string_append_len(out, mask->shown->str, ready);
    g_string_erase(mask->plain, 0, ready);
    g_string_erase(mask->shown, 0, ready);
}

static void append_frame(GString *out, uint8_t first_byte, const GString *payload)
{
    size_t length_size = payload->len > UINT16_MAX ? 8 : payload->len > FRAME_SHORT_MAX ? 2 : 0;
    size_t second_byte = length_size == 8 ? 127 : length_size == 2 ? 126 : payload->len;
    g_string_append_c(out, (char)first_byte);
    g_string_append_c(out, (char)second_byte);
    while (length_size-- > 0)
        g_string_append_c(out, (char)((uint64_t)payload->len >> (8 * length_size)));
    g_string_append_len(out, payload->str, (gssize)payload->len);
}

static bool take_header_byte(Mask *mask, uint8_t byte, GError **error)
{
    mask->header[mask->header_size++] = byte;
    Cursor header = {mask->header, mask->header_size};
    size_t first = cursor_number(&header, 1);
    size_t second = cursor_number(&header, 1);
    size_t length =
        second == 127 || second == 126 ? cursor_number(&header, second == 127 ? 8 : 2) : second;
    if (header.is_overrun)
        return true;
    if ((first & FRAME_RESERVED) || (second & FRAME_MASKED) ||
        ((first & FRAME_CONTROL) && length > FRAME_SHORT_MAX))
        return fail(error, ERROR_PROTOCOL, "upstream sent a WebSocket frame that cannot be masked");
    if (!(first & FRAME_CONTROL) && (first & FRAME_OPCODE))
        mask->next_opcode = first & FRAME_OPCODE;
    mask->header_size = 0;
    mask->payload_left = length;
    mask->is_in_payload = true;
    return true;
}

static void pass_control(Mask *mask, Cursor part, GString *out)
{
    g_string_append_len(mask->control, (const char *)part.at, (gssize)part.left);
    if (mask->is_in_payload)
        return;
    mask_apply(mask, mask->control->str, mask->control->len);
    append_frame(out, mask->header[0], mask->control);
    g_string_truncate(mask->control, 0);
}

/* A message keeps its bytes but not its fragments, which the protocol lets a proxy change. */
static void pass_data(Mask *mask, Cursor part, GString *out)
{
    bool is_final = !mask->is_in_payload && (mask->header[0] & FRAME_FINAL);
    g_autoptr(GString) payload = g_string_new(NULL);
    if (part.left > 0)
        mask_feed(mask, (const char *)part.at, part.left, payload);
    if (is_final)
        mask_feed(mask, "", 0, payload);
    if (payload->len == 0 && !is_final)
        return;
    append_frame(out, mask->next_opcode | (is_final ? FRAME_FINAL : 0), payload);
    mask->next_opcode = 0;
}

bool mask_feed_frames(Mask *mask, const char *bytes, size_t size, GString *out, GError **error)
{
    for (Cursor input = {(const uint8_t *)bytes, size}; input.left > 0;) {
        if (!mask->is_in_payload &&
            !take_header_byte(mask, (uint8_t)cursor_number(&input, 1), error))
            return false;
        if (!mask->is_in_payload)
            continue;
        Cursor part = cursor_take(&input, MIN(input.left, mask->payload_left));
        mask->payload_left -= part.left;
        mask->is_in_payload = mask->payload_left > 0;
        if (mask->header[0] & FRAME_CONTROL)
            pass_control(mask, part, out);
        else
            pass_data(mask, part, out);
    }
    return true;
}
