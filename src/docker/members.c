#include "docker/members.h"

static bool holds_strings(json_t *container)
{
    for (size_t i = 0; i < json_array_size(container); i++)
        if (!json_is_string(json_array_get(container, i)))
            return false;
    for (void *at = json_object_iter(container); at; at = json_object_iter_next(container, at))
        if (!json_is_string(json_object_iter_value(at)))
            return false;
    return true;
}

bool members_check(const json_t *object, const Member *members, GError **error)
{
    static const struct {
        json_type type;
        const char *name;
    } kinds[] = {
        [MEMBER_STRING] = {JSON_STRING, "a string"},
        [MEMBER_BOOL] = {JSON_TRUE, "true or false"},
        [MEMBER_INT] = {JSON_INTEGER, "a whole number"},
        [MEMBER_OBJECT] = {JSON_OBJECT, "an object"},
        [MEMBER_ARRAY] = {JSON_ARRAY, "an array"},
        [MEMBER_STRINGS] = {JSON_ARRAY, "an array of strings"},
        [MEMBER_STRING_MAP] = {JSON_OBJECT, "an object of strings"},
    };
    for (const Member *member = members; member->key; member++) {
        json_t *value = json_object_get(object, member->key);
        if (!value || json_is_null(value))
            continue;
        json_type type = json_is_boolean(value) ? JSON_TRUE : json_typeof(value);
        if (type != kinds[member->type].type ||
            (member->type >= MEMBER_STRINGS && !holds_strings(value)))
            return fail(error, ERROR_INVALID, "`%s` must be %s", member->key,
                        kinds[member->type].name);
    }
    return true;
}

bool member_is_set(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value) || json_integer_value(value) || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

void members_override(json_t *object, const json_t *overrides)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)overrides, key, value)
        if (!json_is_null(value))
            json_object_set(object, key, value);
}
