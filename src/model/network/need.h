/* What a sandbox did, was denied or asks for, and the narrowest rule that would allow it. Denials,
 * approvals and suggested policies all take their rules from here.
 *
 * A guest chose every member, and a user may paste the result into a shell. So a rule made here
 * is for one plain host, and has no pattern of the guest's. */
#pragma once

#include "model/network/destination.h"

/* With its NUL. An audit record keeps no more of a path or of a list of refs. */
#define NEED_TEXT_SIZE 320

typedef enum {
    NEED_CONNECT, /* no request was seen */
    NEED_READ,
    NEED_WRITE,
    NEED_UPLOAD, /* a form too large to be searched for a method override */
    NEED_PUSH,
} NeedKind;

/* Everything is borrowed. */
typedef struct {
    NeedKind kind;
    const char *host;          /* a name or an address */
    int port;                  /* 0 for a look-up */
    const char *method, *path; /* may be NULL; the path has no query */
    const char *refs;          /* of a push, parted by spaces; NULL or empty if unknown */
} Need;

/* "connect", "read", "write", "upload" or "push". */
const char *need_kind_name(NeedKind kind);
/* From an audit record, or anything else with host or address, port, action, method, path and
 * refs. */
Need need_from_json(const json_t *json);
json_t *need_to_json(const Need *need);

/* NULL if the host is not a plain one. A read gets the whole host, unless `is_exact`. */
Destination *need_destination(const Need *need, bool is_exact);
/* The value of the CLI's option that allows it, and that option's name; or NULL. */
char *need_option_value(const Need *need, const char **ret_option);
/* Both, quoted for a shell. NULL if there is no value. */
char *need_format_option(const char *option, const char *value);
/* The two steps in one. */
char *need_option(const Need *need);
/* For people: such as `POST a.com/x`, `push refs/heads/main to a.com/acme/app` or `a.com:22`. */
char *need_describe(const Need *need);
