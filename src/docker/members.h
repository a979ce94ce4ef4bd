/* Checks the types in a client's document at once, so that a codec can then read it. */
#pragma once

#include "base/json.h"

typedef enum {
    MEMBER_STRING,
    MEMBER_BOOL,
    MEMBER_INT,
    MEMBER_OBJECT,
    MEMBER_ARRAY,
    MEMBER_STRINGS,    /* an array of them */
    MEMBER_STRING_MAP, /* an object of them */
} MemberType;

typedef struct {
    const char *key; /* NULL ends a table */
    MemberType type;
} Member;

/* Each may be absent or null. Others are passed over, as Docker does. */
bool members_check(const json_t *object, const Member *members, GError **error);
/* False for what Go's clients send in place of nothing: null, false, 0, "", [] and {}. */
bool member_is_set(const json_t *object, const char *key);
/* Adds the members of `overrides` that are not null. */
void members_override(json_t *object, const json_t *overrides);
