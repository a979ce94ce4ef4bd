/* HTTP/2 from a guest and from a server; gRPC's messages; compressed replies. */
#include "fuzz.h"

#include "gateway/http/http2.h"
#include "gateway/secret/decoder.h"
#include "gateway/secret/grpc.h"
#include "http/http1.h"

#define SECRET "sk-live"
#define MAX_OUTPUT (1 << 20)

typedef struct {
    Http2Stream stream;
    HttpMessage incoming, outgoing;
    int64_t size; /* of the incoming body so far */
} Pair;

static void pair_free(void *data)
{
    Pair *pair = data;
    http2_detach(&pair->stream);
    http_message_clear(&pair->incoming);
    http_message_clear(&pair->outgoing);
    g_free(pair);
}

static Pair *add_pair(GPtrArray *pairs, HttpHead *incoming, HttpHead *outgoing)
{
    Pair *pair = g_new(Pair, 1);
    *pair = (Pair){{&pair->incoming, &pair->outgoing}, {.head = incoming}, {.head = outgoing}};
    g_ptr_array_add(pairs, pair);
    return pair;
}

/* It can go on as HTTP/1.1, as one head that means the same. */
static void check_head(const HttpHead *head)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_assert_true(http_head_format(head, text, NULL));
    g_autoptr(HttpHead) again = head->method ? http_request_parse(text->str, text->len, NULL)
                                             : http_response_parse(text->str, text->len, NULL);
    if (!again)
        return;
    g_assert_cmpuint(again->header_count, ==, head->header_count);
    g_assert_cmpint(again->body_size, ==, head->body_size);
    g_assert_cmpstr(again->target, ==, head->target);
}

/* A body that outgrew its length would be the start of another message in HTTP/1.1. */
static void take_body(Pair *pair)
{
    const HttpHead *head = pair->incoming.head;
    size_t size = http_message_size(&pair->incoming);
    pair->size += (int64_t)size;
    http_message_take(&pair->incoming, size);
    if (head && head->body_size >= 0)
        g_assert_cmpint(pair->size, <=, head->body_size);
    if (head && head->method && head->body_size == HTTP_SIZE_ABSENT)
        g_assert_cmpint(pair->size, ==, 0);
    if (pair->incoming.has_ended && pair->outgoing.head && !pair->outgoing.has_ended) {
        g_string_append(http_message_buffer(&pair->outgoing), "answer");
        pair->outgoing.has_ended = true;
    }
}

static void run(Http2 *connection, GPtrArray *pairs)
{
    for (short wait = 0; !http2_is_over(connection); http2_read(connection, &wait)) {
        for (guint i = pairs->len; i-- > 0;) {
            Pair *pair = pairs->pdata[i];
            take_body(pair);
            if (pair->stream.is_closed && pair->incoming.head)
                check_head(pair->incoming.head);
            if (pair->stream.is_closed)
                g_ptr_array_remove_index(pairs, i);
        }
        g_assert_cmpuint(pairs->len, <=, HTTP2_MAX_STREAMS);
        while (http2_prepare(connection) && http2_write(connection, &wait))
            continue;
    }
    g_ptr_array_set_size(pairs, 0);
}

static Http2Stream *accept_request(HttpHead *request, const GError *fault, void *pairs)
{
    g_assert_true(!request != !fault);
    if (!request)
        return NULL;
    check_head(request);
    g_assert_cmpuint(http_header_count(request, "Host"), ==, 1);
    return &add_pair(pairs, request, http_response_new(200))->stream;
}

/* The frames that follow a client's preface. */
static void fuzz_guest(FuzzInput input)
{
    static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0";
    g_autoptr(Stream) stream = fuzz_stream(input, NULL);
    stream_unread(stream, preface, sizeof preface - 1);
    g_autoptr(GPtrArray) pairs = g_ptr_array_new_with_free_func(pair_free);
    g_autoptr(Http2) connection = http2_serve(stream, (Http2Server){accept_request, .data = pairs});
    run(connection, pairs);
}

/* A server's frames, for the streams 1, 3 and 5. */
static void fuzz_server(FuzzInput input)
{
    static const char *const methods[] = {"GET", "HEAD", "POST"};
    g_autoptr(Stream) stream = fuzz_stream(input, NULL);
    stream_unread(stream, "\0\0\0\4\0\0\0\0\0", 9);
    g_autoptr(GPtrArray) pairs = g_ptr_array_new_with_free_func(pair_free);
    g_autoptr(Http2) connection = http2_connect(stream, true);
    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++) {
        Pair *pair = add_pair(pairs, NULL, http_request_new(methods[i], "/"));
        http_header_add(pair->outgoing.head, "Host", "a.test");
        pair->outgoing.has_ended = i < 2;
        http2_ask(connection, &pair->stream);
    }
    run(connection, pairs);
}

/* A coding, a form feed, and the messages of a reply. */
static void log_grpc(FuzzInput input, GString *log)
{
    g_autofree char *coding = fuzz_take_text(&input);
    g_autoptr(Mask) mask = mask_new();
    mask_add(mask, SECRET);
    g_autoptr(MaskStream) stream = mask_stream_new(mask);
    g_autoptr(GrpcMask) grpc = grpc_mask_new(stream, coding);
    g_autoptr(GString) shown = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    while (input.size > 0) {
        FuzzInput piece = fuzz_take_piece(&input, SIZE_MAX);
        for (Cursor rest = {(const uint8_t *)piece.data, piece.size}; rest.left > 0;)
            if (!fuzz_outcome(grpc_mask_step(grpc, &rest, shown, &error), &error) ||
                shown->len > MAX_OUTPUT)
                return;
    }
    if (!fuzz_outcome(grpc_mask_finish(grpc, &error), &error))
        return;
    /* Nothing is held back, and no message is compressed or has the secret. A secret that lies
     * across a prefix is masked too, and then there are no messages to read. */
    size_t count = 0;
    for (Cursor rest = {(const uint8_t *)shown->str, shown->len}; rest.left > 0; count++) {
        g_assert_cmpint(*rest.at, !=, 1);
        if (*rest.at != 0 || memchr(rest.at, '*', MIN(rest.left, 5)))
            return;
        cursor_take(&rest, 1);
        Cursor message = cursor_take_counted(&rest, 4);
        g_assert_false(message.is_overrun);
        g_assert_null(memmem(message.at, message.left, SECRET, strlen(SECRET)));
    }
    g_string_append_printf(log, "%zu messages in %zu bytes", count, shown->len);
}

/* A coding, a form feed, and a compressed body. */
static void log_decoded(FuzzInput input, GString *log)
{
    g_autofree char *coding = fuzz_take_text(&input);
    g_autoptr(Decoder) decoder = decoder_new(coding);
    g_autoptr(GString) plain = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    while (decoder && input.size > 0) {
        FuzzInput piece = fuzz_take_piece(&input, SIZE_MAX);
        for (Cursor rest = {(const uint8_t *)piece.data, piece.size}; rest.left > 0;)
            if (!fuzz_outcome(decoder_step(decoder, &rest, plain, &error), &error) ||
                plain->len > MAX_OUTPUT)
                return;
    }
    if (decoder && fuzz_outcome(decoder_finish(decoder, &error), &error))
        g_string_append_len(log, plain->str, (gssize)plain->len);
}

static void fuzz_grpc(FuzzInput input)
{
    fuzz_compare_splits(input, log_grpc);
}

static void fuzz_decoder(FuzzInput input)
{
    fuzz_compare_splits(input, log_decoded);
}

const FuzzMode fuzz_modes[] = {
    {'g', fuzz_guest}, {'s', fuzz_server}, {'m', fuzz_grpc}, {'d', fuzz_decoder}, {0},
};
