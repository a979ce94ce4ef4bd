/* An HTTP request as a policy sees it, whichever version of HTTP carried it. */
#pragma once

#include "http/head.h"

/* The most of a body that a verdict asks for. */
#define REQUEST_MAX_BODY_WANTED ((size_t)1 << 20)

/* Everything is borrowed. The host and port are those of the flow's route. */
typedef struct {
    const char *method;
    const char *target;        /* "/path?query" or "*", not decoded */
    const HttpHeader *headers; /* as the server will get them: no pseudo-headers */
    size_t header_count;
    bool is_tls;
    bool is_upgrade;    /* to WebSocket */
    bool has_body;      /* it has one that is not empty, or one of unknown size */
    bool is_body_large; /* it is announced as over REQUEST_MAX_BODY_WANTED, or of unknown size */
    /* The start of the body, with no transfer coding. Empty until a verdict asks for it. */
    const char *body;
    size_t body_size;
    bool is_body_whole;
} EgressRequest;

/* Whether servers may take a header's name for `known`: in any case, and with `_` for `-`. */
bool request_header_is(const char *name, const char *known);
/* NULL if there is no such header, and "" if there are several. */
const char *request_header(const EgressRequest *request, const char *name);
/* Whether the one Content-Type is `type`, with or without parameters. */
bool request_has_type(const EgressRequest *request, const char *type);
/* Whether it has `size` bytes of the body, or all that there is. */
bool request_has_read(const EgressRequest *request, size_t size);

/* Decoded. The name is in lower case, and as PHP reads it: `_` for `.` and space, and no `[…]`. */
typedef struct {
    char *name, *value;
} Parameter;

/* Of Parameter: those of a query or a form, parted by `&` or `;`. */
GArray *parameters_parse(const char *text, size_t size);
/* The same for the request's query; NULL if it has none. */
GArray *request_parameters(const EgressRequest *request);
