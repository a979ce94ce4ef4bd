/* An HTTP request as a policy sees it, whichever version of HTTP carried it. */
#pragma once

#include "http/head.h"

/* Everything is borrowed. The host and port are those of the flow's route. */
typedef struct {
    const char *method;
    const char *target;        /* "/path?query" or "*", not decoded */
    const HttpHeader *headers; /* as the server will get them: no pseudo-headers */
    size_t header_count;
    bool is_tls;
    bool is_upgrade; /* to WebSocket */
    bool has_body;   /* it has one that is not empty, or one of unknown size */
    /* The start of the body, with no transfer coding. Empty until a verdict asks for it. */
    const char *body;
    size_t body_size;
    bool is_body_whole;
} EgressRequest;
