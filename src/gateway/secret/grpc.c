#include "gateway/secret/grpc.h"

#include "gateway/secret/decoder.h"

#include <string.h>

/* A byte of flags, and the size of the message. */
#define PREFIX_SIZE 5
#define FLAG_COMPRESSED 1
#define MAX_UNPACKED_SIZE (16 << 20)

struct GrpcMask {
    MaskStream *stream;
    char *coding;
    uint8_t prefix[PREFIX_SIZE];
    size_t prefix_size;
    size_t left; /* of the message */
    /* For a compressed message, whose new prefix needs the size of the whole. */
    Decoder *decoder;
    GString *unpacked;
};

GrpcMask *grpc_mask_new(MaskStream *stream, const char *coding)
{
    return g_memdup2(&(GrpcMask){stream, g_strdup(coding)}, sizeof(GrpcMask));
}

static void end_message(GrpcMask *grpc)
{
    grpc->prefix_size = 0;
    g_clear_pointer(&grpc->decoder, decoder_free);
    if (grpc->unpacked)
        g_string_free(g_steal_pointer(&grpc->unpacked), TRUE);
}

void grpc_mask_free(GrpcMask *grpc)
{
    if (!grpc)
        return;
    end_message(grpc);
    g_free(grpc->coding);
    g_free(grpc);
}

/* Prefixes pass through the mask too, as a reply might only claim to be gRPC. */
static bool begin_message(GrpcMask *grpc, GString *out, GError **error)
{
    grpc->left = cursor_number(&(Cursor){grpc->prefix + 1, PREFIX_SIZE - 1}, PREFIX_SIZE - 1);
    if (!(grpc->prefix[0] & FLAG_COMPRESSED)) {
        mask_feed(grpc->stream, (const char *)grpc->prefix, PREFIX_SIZE, out);
        return true;
    }
    grpc->decoder = grpc->coding ? decoder_new(grpc->coding) : NULL;
    grpc->unpacked = g_string_new_len((const char *)grpc->prefix, PREFIX_SIZE);
    return grpc->decoder || fail(error, ERROR_PROTOCOL,
                                 "it compressed a gRPC message in a way that cannot be searched "
                                 "for an echo of the secret");
}

static bool unpack(GrpcMask *grpc, Cursor *part, GString *out, GError **error)
{
    GString *message = grpc->unpacked;
    bool is_last = part->left == grpc->left;
    if (part->left > 0 && !decoder_step(grpc->decoder, part, message, error))
        return false;
    if (message->len > MAX_UNPACKED_SIZE)
        return fail(error, ERROR_PROTOCOL, "a compressed gRPC message holds over %d bytes",
                    MAX_UNPACKED_SIZE);
    if (!is_last || part->left > 0)
        return true;
    if (!decoder_finish(grpc->decoder, error))
        return false;
    uint32_t size = GUINT32_TO_BE((uint32_t)message->len - PREFIX_SIZE);
    message->str[0] = (char)(grpc->prefix[0] & ~FLAG_COMPRESSED);
    memcpy(message->str + 1, &size, sizeof size);
    mask_feed(grpc->stream, message->str, message->len, out);
    return true;
}

bool grpc_mask_step(GrpcMask *grpc, Cursor *input, GString *out, GError **error)
{
    if (grpc->prefix_size < PREFIX_SIZE) {
        Cursor part = cursor_take(input, MIN(input->left, PREFIX_SIZE - grpc->prefix_size));
        memcpy(grpc->prefix + grpc->prefix_size, part.at, part.left);
        grpc->prefix_size += part.left;
        if (grpc->prefix_size < PREFIX_SIZE)
            return true;
        if (!begin_message(grpc, out, error))
            return false;
    }
    size_t size = MIN(input->left, grpc->left);
    Cursor rest = {input->at, grpc->decoder ? size : 0};
    if (grpc->decoder && !unpack(grpc, &rest, out, error))
        return false;
    if (!grpc->decoder && size > 0)
        mask_feed(grpc->stream, (const char *)input->at, size, out);
    grpc->left -= cursor_take(input, size - rest.left).left;
    if (grpc->left > 0)
        return true;
    end_message(grpc);
    if (input->left == 0)
        mask_feed(grpc->stream, "", 0, out);
    return true;
}

bool grpc_mask_finish(const GrpcMask *grpc, GError **error)
{
    return grpc->prefix_size == 0 || fail(error, ERROR_PROTOCOL, "a gRPC message ends too soon");
}

char *grpc_mask_binary_field(const Mask *mask, const char *value)
{
    g_auto(GStrv) items = g_strsplit(value, ",", -1);
    bool is_changed = false;
    for (char **item = items; *item; item++) {
        g_autofree char *padded = g_strconcat(*item, "==", NULL);
        size_t size = 0;
        g_autofree uint8_t *plain = g_base64_decode(padded, &size);
        g_autofree uint8_t *shown = g_memdup2(plain, size);
        mask_apply(mask, (char *)shown, size);
        if (size == 0 || memcmp(plain, shown, size) == 0)
            continue;
        is_changed = true;
        g_free(*item);
        *item = g_base64_encode(shown, size);
    }
    return is_changed ? g_strjoinv(",", items) : NULL;
}
