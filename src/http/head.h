/* The start line and headers of an HTTP/1.1 message.
 *
 * No head is passed on as it came: it is parsed, checked and written anew. Content-Length and
 * Transfer-Encoding are never among the headers; `body_size` stands for both. */
#pragma once

#include "base/stream.h"

#define HTTP_MAX_HEAD_SIZE 65536
#define HTTP_MAX_HEADERS 256
#define HTTP_DATE_SIZE 30

/* Values of body_size besides a count of bytes. */
#define HTTP_SIZE_ABSENT (-1)  /* a request has no body; a response's runs until the close */
#define HTTP_SIZE_CHUNKED (-2) /* not known in advance */

typedef struct {
    const char *name, *value;
} HttpHeader;

typedef struct {
    const char *method; /* NULL in a response */
    const char *target; /* "/path?query" or "*", not decoded; absolute ones arrive in this form */
    int status;
    bool is_http_1_0;
    int64_t body_size;
    HttpHeader *headers;
    size_t header_count;

    size_t header_capacity;
    GStringChunk *strings;
} HttpHead;

HttpHead *http_request_new(const char *method, const char *target);
HttpHead *http_response_new(int status);
void http_head_free(HttpHead *head);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpHead, http_head_free)
void http_head_set_target(HttpHead *head, const char *target);

/* Names match in any case. Strings are copied; those returned live as long as the head. */
const char *http_header_get(const HttpHead *head, const char *name); /* the first, or NULL */
size_t http_header_count(const HttpHead *head, const char *name);
/* True if a header of this name lists `token` among its comma-separated values. */
bool http_header_has_token(const HttpHead *head, const char *name, const char *token);
void http_header_add(HttpHead *head, const char *name, const char *value);
/* Adds a header whose strings the head already owns. */
void http_header_append_owned(HttpHead *head, const char *name, const char *value);
/* Replaces all headers of this name. */
void http_header_set(HttpHead *head, const char *name, const char *value);
void http_header_remove(HttpHead *head, const char *name);
void http_header_remove_at(HttpHead *head, size_t index);

bool http_is_token(const char *text);
bool http_is_header_value(const char *text);
/* Splits a Host value. The name comes in lower case, without brackets; no port gives 0. NULL if
 * it is malformed. */
char *http_host_split(const char *host, int *ret_port);

bool http_head_keeps_alive(const HttpHead *head);
/* The protocol that the message asks or agrees to switch to, or NULL. */
const char *http_head_upgrade(const HttpHead *head);
/* By its Content-Type, its body is in gRPC's messages. */
bool http_head_is_grpc(const HttpHead *head);
const char *http_status_text(int status);
/* Of a time since the epoch. */
void http_date_format(int64_t seconds, char ret_text[HTTP_DATE_SIZE]);

/* Appends the head as HTTP/1.1. Fails if a part of it could change the message's structure. */
bool http_head_format(const HttpHead *head, GString *out, GError **error);

/* Parses a whole head, up to and with its blank line. ERROR_PROTOCOL for what RFC 9112 lets a
 * strict recipient refuse, for CONNECT, and for an absolute target that differs from Host. */
HttpHead *http_request_parse(const char *data, size_t size, GError **error);
HttpHead *http_response_parse(const char *data, size_t size, GError **error);

/* Gives a head that was put together from fields the same checks, and sets its body_size. */
bool http_head_finish(HttpHead *head, GError **error);

/* These read one head and leave what follows it in the stream. An oversized head is
 * ERROR_TOO_LARGE, with the detail `part` if its target alone is; an end of the stream,
 * ERROR_CLOSED. */
HttpHead *http_request_read(Stream *stream, Deadline deadline, GError **error);
HttpHead *http_response_read(Stream *stream, Deadline deadline, GError **error);
/* The step that those repeat, for callers that cannot block. Gathers bytes in `partial`. Returns
 * 1 once it holds a whole head, else -1 as stream_try_read does. */
int http_head_try_gather(Stream *stream, GString *partial, short *ret_wait, GError **error);
