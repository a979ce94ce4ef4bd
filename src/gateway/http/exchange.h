/* One request of the guest and the response that it gets, whichever version of HTTP they use. */
#pragma once

#include "gateway/net/flow.h"
#include "http/message.h"

#define EXCHANGE_MAX_PEEK ((size_t)1 << 20)

typedef struct {
    Flow *flow;
    bool is_tls, is_http2;
    HttpMessage request, response;
    bool has_stand_in;         /* its head could not be read, so `request` has a made-up one */
    bool must_close;           /* over HTTP/1.1, the connection ends after it */
    const char *action, *refs; /* for records; NULL until it has been judged */

    size_t peek_size, drained_size;
} Exchange;

void exchange_clear(Exchange *exchange);

/* Waits until `request` holds the first `size` bytes of the body, or all of it. They still go
 * upstream afterwards. After a failure the request has been answered. */
Progress exchange_peek(Exchange *exchange, size_t size);
/* Discards the body, for a client that reads no answer before it has sent it. It is done at the
 * body's end or past `max_size`, and never fails. */
Progress exchange_drain(Exchange *exchange, size_t max_size);

/* The gateway's own answers. Each takes `head`, which comes from http_response_new. */
void exchange_respond(Exchange *exchange, HttpHead *head, const void *body, size_t size);
/* One line, which starts with "space: ". A call of gRPC gets it as its status. */
void exchange_respond_text(Exchange *exchange, HttpHead *head, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* Answers 403, with `text` as the line. */
void exchange_refuse(Exchange *exchange, const char *reason, const char *text);
/* An event with the request's destination, method and path. */
AuditEvent exchange_event(const Exchange *exchange, AuditKind kind, const char *rule,
                          const char *reason);
/* `detail` may be NULL. */
void exchange_record_denial(Exchange *exchange, const char *rule, const char *reason,
                            const char *detail);
/* The same, and answers 403. */
void exchange_deny(Exchange *exchange, const char *rule, const char *reason, const char *detail);
/* Answers 502 or 504; or, if the response has begun, has it cut. */
void exchange_fail(Exchange *exchange, const GError *error);
