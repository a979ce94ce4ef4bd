/* The ways in which a request tells a server to act on another method or path than its own. */
#pragma once

#include "model/network/request.h"

#define METHOD_MAX_LENGTH 32
#define REQUEST_MAX_METHODS 8
/* Stands for the method of an upgrade, so that no rule for GET grants one. */
#define METHOD_WEBSOCKET "WEBSOCKET"

/* Every method that a server may take the request to have, its own first. */
typedef struct {
    char names[REQUEST_MAX_METHODS][METHOD_MAX_LENGTH + 1];
    size_t count;
    bool is_unclear;      /* there may be others */
    bool has_unread_form; /* so those that a form can ask for are among them */
} RequestMethods;

bool method_is_valid(const char *name);

/* From the head. */
void request_methods_init(RequestMethods *methods, const EgressRequest *request);
/* Whether it is a POST whose body servers may search for `_method`. */
bool request_has_form(const EgressRequest *request);
/* Call it with REQUEST_MAX_BODY_WANTED of such a body. */
void request_methods_add_form(RequestMethods *methods, const EgressRequest *request);

bool request_overrides_path(const EgressRequest *request);
