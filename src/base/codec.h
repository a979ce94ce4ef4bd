/* One table maps a struct to a JSON object and back, for the store's rows and for RPC. So a key is
 * spelled once, and the compiler checks each member's name and type.
 *
 *     const Codec thing_codec = CODEC(Thing, FIELD(Thing, id), FIELD_AS(Thing, size, "bytes"));
 *
 * A decoded struct borrows from the object. What is absent or of another type leaves its member
 * alone, and a member that is 0, false or NULL is left out. So this is for our own documents: a
 * client's are read with json_read_string and its kin. */
#pragma once

#include "base/json.h"

#include <stddef.h>

typedef struct {
    json_t *(*encode)(const void *member); /* NULL leaves it out */
    void (*decode)(json_t *value, void *member);
} FieldType;

extern const FieldType field_string, field_int, field_bool, field_json;
/* For a number that the reader requires even if it is 0. */
extern const FieldType field_required_int;

typedef struct Codec Codec;
typedef struct {
    size_t offset;
    const char *key;
    const FieldType *type;
    const Codec *nested;
} Field;

struct Codec {
    size_t size;
    const Field *fields;
};

// clang-format off
#define CODEC(Struct, ...) {sizeof(Struct), (const Field[]){__VA_ARGS__, {0}}}
#define FIELD_OF(Struct, member, key, type) {offsetof(Struct, member), key, type}
#define FIELD_AS(Struct, member, key)                                                              \
    FIELD_OF(Struct, member, key, _Generic(((Struct *)NULL)->member, const char *: &field_string,  \
             int64_t: &field_int, bool: &field_bool, json_t *: &field_json))
#define FIELD(Struct, member) FIELD_AS(Struct, member, #member)
/* A struct within. With a NULL key, its members stand among those of the outer one. */
#define FIELD_NESTED(Struct, member, key, codec) {offsetof(Struct, member), key, NULL, codec}
// clang-format on

json_t *codec_encode(const Codec *codec, const void *object);
void codec_decode(const Codec *codec, const json_t *json, void *object);

/* For a struct whose first member is the `json_t *` that owns the rest. Each takes `json`, and NULL
 * gives NULL. */
void *codec_new(const Codec *codec, json_t *json);
/* Of an array of objects. */
GPtrArray *codec_list(const Codec *codec, json_t *json);
void codec_free(void *object);
