/* Tells from a client's first bytes what protocol it speaks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* This many bytes are always enough to tell. */
#define GREETING_MAX_SIZE 65536
#define GREETING_NAME_SIZE 256

typedef enum {
    GREETING_INCOMPLETE,
    GREETING_HTTP, /* or near enough that a lenient server might take it for HTTP */
    GREETING_TLS,
    GREETING_BAD_TLS,
    GREETING_OTHER,
} GreetingKind;

typedef struct {
    GreetingKind kind;
    bool has_name; /* an SNI: any bytes, with no NUL after them */
    char name[GREETING_NAME_SIZE];
    size_t name_size;
} Greeting;

Greeting greeting_classify(const uint8_t *data, size_t size);
