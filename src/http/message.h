/* A request or a response on its way through a proxy, whichever version of HTTP carries it. One
 * codec puts in what arrives, and another takes it out. A codec reads more of a body only as that
 * is taken: this is the back-pressure. */
#pragma once

#include "http/head.h"

/* Starts as zeros. */
typedef struct {
    GQueue interim;     /* of HttpHead: the 1xx responses that come before the head */
    HttpHead *head;     /* NULL until it has come */
    HttpHead *trailers; /* of a response that has ended; may be NULL */
    bool has_ended;     /* all of it has come, though some may still wait here */
    GError *failure;    /* it will never end; what waits here is still good */
    size_t read_ahead;  /* so much of the body is read without being taken */
    size_t keep;        /* a body up to this size is kept when taken, for http_message_rewind */

    GString *body;
    size_t taken;
    bool has_dropped;
} HttpMessage;

void http_message_clear(HttpMessage *message);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpMessage, http_message_clear)

/* The bytes of the body that have come and have not been taken. */
static inline size_t http_message_size(const HttpMessage *message)
{
    return message->body ? message->body->len - message->taken : 0;
}

static inline const char *http_message_bytes(const HttpMessage *message)
{
    return message->body ? message->body->str + message->taken : "";
}

void http_message_take(HttpMessage *message, size_t size);
/* Append more of the body to this. */
GString *http_message_buffer(HttpMessage *message);
/* Hands all waiting bytes to `to`, which has none, without a copy. */
void http_message_move_body(HttpMessage *from, HttpMessage *to);
/* Makes all of the body wait again. False if some has not been kept. */
bool http_message_rewind(HttpMessage *message);
