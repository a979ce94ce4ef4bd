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
};

struct MaskStream {
    const Mask *mask;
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
    *mask = (Mask){g_ptr_array_new_with_free_func(wipe_text), .is_token_like = true};
    return mask;
}

void mask_free(Mask *mask)
{
    if (!mask)
        return;
    g_ptr_array_unref(mask->patterns);
    g_free(mask);
}

MaskStream *mask_stream_new(const Mask *mask)
{
    MaskStream stream = {mask, g_string_new(NULL), g_string_new(NULL),
                         .control = g_string_new(NULL)};
    return g_memdup2(&stream, sizeof stream);
}

void mask_stream_free(MaskStream *stream)
{
    if (!stream)
        return;
    wipe_string(stream->plain);
    wipe_string(stream->shown);
    wipe_string(stream->control);
    g_free(stream);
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
    /* As in a grpc-message. */
    add_pattern(mask, g_uri_escape_string(text, " !\"#$&'()*+,/:;<=>?@[\\]^`{|}", FALSE));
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
static size_t count_held(const MaskStream *stream)
{
    const char *end = stream->plain->str + stream->plain->len;
    size_t count = 0;
    while (count < stream->plain->len && count + 1 < stream->mask->longest) {
        char byte = *(end - count - 1);
        if (stream->mask->is_token_like ? !is_token_byte(byte) : g_ascii_iscntrl(byte))
            break;
        count++;
    }
    return count;
}

void mask_feed(MaskStream *stream, const char *bytes, size_t size, GString *out)
{
    g_string_append_len(stream->plain, bytes, (gssize)size);
    g_string_append_len(stream->shown, bytes, (gssize)size);
    overwrite(stream->mask, stream->plain->str, stream->shown->str, stream->plain->len);
    gssize ready = (gssize)(stream->plain->len - (size > 0 ? count_held(stream) : 0));
    g_string_append_len(out, stream->shown->str, ready);
    g_string_erase(stream->plain, 0, ready);
    g_string_erase(stream->shown, 0, ready);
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

static bool take_header_byte(MaskStream *stream, uint8_t byte, GError **error)
{
    stream->header[stream->header_size++] = byte;
    Cursor header = {stream->header, stream->header_size};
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
        stream->next_opcode = first & FRAME_OPCODE;
    stream->header_size = 0;
    stream->payload_left = length;
    stream->is_in_payload = true;
    return true;
}

static void pass_control(MaskStream *stream, Cursor part, GString *out)
{
    g_string_append_len(stream->control, (const char *)part.at, (gssize)part.left);
    if (stream->is_in_payload)
        return;
    mask_apply(stream->mask, stream->control->str, stream->control->len);
    append_frame(out, stream->header[0], stream->control);
    g_string_truncate(stream->control, 0);
}

/* A message keeps its bytes but not its fragments, which the protocol lets a proxy change. */
static void pass_data(MaskStream *stream, Cursor part, GString *out)
{
    bool is_final = !stream->is_in_payload && (stream->header[0] & FRAME_FINAL);
    g_autoptr(GString) payload = g_string_new(NULL);
    if (part.left > 0)
        mask_feed(stream, (const char *)part.at, part.left, payload);
    if (is_final)
        mask_feed(stream, "", 0, payload);
    if (payload->len == 0 && !is_final)
        return;
    append_frame(out, stream->next_opcode | (is_final ? FRAME_FINAL : 0), payload);
    stream->next_opcode = 0;
}

bool mask_feed_frames(MaskStream *stream, const char *bytes, size_t size, GString *out,
                      GError **error)
{
    for (Cursor input = {(const uint8_t *)bytes, size}; input.left > 0;) {
        if (!stream->is_in_payload &&
            !take_header_byte(stream, (uint8_t)cursor_number(&input, 1), error))
            return false;
        if (!stream->is_in_payload)
            continue;
        Cursor part = cursor_take(&input, MIN(input.left, stream->payload_left));
        stream->payload_left -= part.left;
        stream->is_in_payload = stream->payload_left > 0;
        if (stream->header[0] & FRAME_CONTROL)
            pass_control(stream, part, out);
        else
            pass_data(stream, part, out);
    }
    return true;
}
