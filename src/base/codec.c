#include "base/codec.h"

static json_t *encode_string(const void *member)
{
    const char *text = *(const char *const *)member;
    return text ? json_text(text) : NULL;
}

static void decode_string(json_t *value, void *member)
{
    if (json_is_string(value))
        *(const char **)member = json_string_value(value);
}

static json_t *encode_required_int(const void *member)
{
    return json_integer(*(const int64_t *)member);
}

static json_t *encode_int(const void *member)
{
    return *(const int64_t *)member ? encode_required_int(member) : NULL;
}

static void decode_int(json_t *value, void *member)
{
    if (json_is_integer(value))
        *(int64_t *)member = json_integer_value(value);
}

static json_t *encode_bool(const void *member)
{
    return *(const bool *)member ? json_true() : NULL;
}

/* The store has them as numbers. */
static void decode_bool(json_t *value, void *member)
{
    *(bool *)member = json_is_true(value) || json_integer_value(value);
}

static json_t *encode_json(const void *member)
{
    return json_incref(*(json_t *const *)member);
}

static void decode_json(json_t *value, void *member)
{
    *(json_t **)member = value;
}

const FieldType field_string = {encode_string, decode_string};
const FieldType field_int = {encode_int, decode_int};
const FieldType field_required_int = {encode_required_int, decode_int};
const FieldType field_bool = {encode_bool, decode_bool};
const FieldType field_json = {encode_json, decode_json};

// NOLINTNEXTLINE(misc-no-recursion): as deep as the structs nest
json_t *codec_encode(const Codec *codec, const void *object)
{
    json_t *json = json_object();
    for (const Field *field = codec->fields; field->type || field->nested; field++) {
        const void *member = (const char *)object + field->offset;
        auto_json json_t *value =
            field->type ? field->type->encode(member) : codec_encode(field->nested, member);
        if (!field->key)
            json_object_update(json, value);
        else if (field->type ? value != NULL : json_object_size(value) > 0)
            json_object_set(json, field->key, value);
    }
    return json;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the structs nest
void codec_decode(const Codec *codec, const json_t *json, void *object)
{
    for (const Field *field = codec->fields; field->type || field->nested; field++) {
        json_t *value = field->key ? json_object_get(json, field->key) : NULL;
        void *member = (char *)object + field->offset;
        if (field->nested)
            codec_decode(field->nested, field->key ? value : json, member);
        else if (value && !json_is_null(value))
            field->type->decode(value, member);
    }
}

void *codec_new(const Codec *codec, json_t *json)
{
    if (!json)
        return NULL;
    json_t **object = g_malloc0(codec->size);
    *object = json;
    codec_decode(codec, json, object);
    return object;
}

GPtrArray *codec_list(const Codec *codec, json_t *json)
{
    auto_json json_t *array = json;
    GPtrArray *list = array ? g_ptr_array_new_with_free_func(codec_free) : NULL;
    for (size_t i = 0; i < json_array_size(array); i++)
        g_ptr_array_add(list, codec_new(codec, json_incref(json_array_get(array, i))));
    return list;
}

void codec_free(void *object)
{
    if (object)
        json_decref(*(json_t **)object);
    g_free(object);
}
