#pragma once

#include_next <jansson.h>

#include <string.h>

#if JANSSON_VERSION_HEX < 0x020e00
static inline int json_object_setn_new(json_t *object, const char *key, size_t size, json_t *value)
{
    char *whole = strndup(key, size);
    int status = json_object_set_new(object, whole, value);
    free(whole);
    return status;
}

static inline json_t *json_object_getn(const json_t *object, const char *key, size_t size)
{
    char *whole = strndup(key, size);
    json_t *value = json_object_get(object, whole);
    free(whole);
    return value;
}
#endif
