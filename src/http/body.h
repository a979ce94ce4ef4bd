/* Message bodies, as streams of bytes. */
#pragma once

#include "http/head.h"

/* Reads one body and no byte beyond it. Needs no cleanup. */
typedef struct {
    Stream *stream;
    int state;
    uint64_t remaining; /* of the body, or of the chunk */
    size_t overhead;    /* framing bytes since the last data */
    GString *trailers;  /* set it to get their lines; else they are dropped */
} HttpBody;

HttpBody http_body_of_request(Stream *stream, const HttpHead *request);
HttpBody http_body_of_response(Stream *stream, const HttpHead *response, const char *method);
HttpBody http_body_until_close(Stream *stream);
bool http_response_has_body(int status, const char *method);

bool http_body_is_done(const HttpBody *body);
/* True if `remaining` is all that is left of it. */
bool http_body_is_counted(const HttpBody *body);
/* At least one byte; 0 at the body's end; -1 on failure. A cut body is ERROR_CLOSED. */
ssize_t http_body_read(HttpBody *body, void *buffer, size_t size, Deadline deadline,
                       GError **error);
/* The same without blocking, as stream_try_read. */
ssize_t http_body_try_read(HttpBody *body, void *buffer, size_t size, short *ret_wait,
                           GError **error);
/* The rest of it, with a NUL after the last byte. Past `max_size` it is ERROR_TOO_LARGE. */
GBytes *http_body_read_all(HttpBody *body, size_t max_size, Deadline deadline, GError **error);

/* Appends `data` as one chunk. A size of 0 makes the last one. */
void http_chunk_append(GString *out, const void *data, size_t size);
