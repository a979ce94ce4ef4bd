#include "model/fields.h"

#include <string.h>

#define NAME_BYTES_MAX 256
/* With a name, a value fits in the 128 KiB that Linux allows. The total is half of what it allows
 * for arguments and variables together. */
#define ENV_KEY_BYTES_MAX 1022
#define ENV_VALUE_BYTES_MAX (127 << 10)
#define ENV_BYTES_MAX (1 << 20)
#define ENV_ENTRIES_MAX 4096

typedef struct {
    const char *key, *field;
    size_t offset;
    int64_t min, max;
} ShapePart;

static const ShapePart shape_parts[] = {
    {"vcpu", "resources.vcpu", offsetof(Shape, vcpu), 1, VCPU_MAX},
    {"memory_mib", "resources.memory_mib", offsetof(Shape, memory_mib), MEMORY_MIB_MIN,
     MEMORY_MIB_MAX},
    {"disk_mib", "resources.disk_mib", offsetof(Shape, disk_mib), 1, DISK_MIB_MAX},
    {0},
};

static int64_t *part_of(Shape *shape, const ShapePart *part)
{
    return G_STRUCT_MEMBER_P(shape, part->offset);
}

const Codec shape_codec =
    CODEC(Shape, FIELD(Shape, vcpu), FIELD(Shape, memory_mib), FIELD(Shape, disk_mib));

Shape shape_from_json(const json_t *json)
{
    Shape shape = {0};
    codec_decode(&shape_codec, json, &shape);
    return shape;
}

json_t *shape_to_json(Shape shape)
{
    return codec_encode(&shape_codec, &shape);
}

Shape shape_fill(Shape shape, Shape defaults)
{
    for (const ShapePart *part = shape_parts; part->key; part++)
        if (!*part_of(&shape, part))
            *part_of(&shape, part) = *part_of(&defaults, part);
    return shape;
}

static bool check_part(const ShapePart *part, int64_t value, GError **error)
{
    return (value >= part->min && value <= part->max) ||
           fail_field(error, part->field, "`%s` must be from %" PRId64 " to %" PRId64, part->field,
                      part->min, part->max);
}

bool shape_read(const json_t *object, Shape *ret, GError **error)
{
    json_t *resources = NULL;
    if (!json_read_object(object, "resources", JSON_OPTIONAL, &resources, error))
        return false;
    Shape shape = {0};
    for (const ShapePart *part = shape_parts; part->key; part++) {
        int64_t *value = part_of(&shape, part);
        if (!json_read_int(resources, part->key, JSON_OPTIONAL, INT64_MIN, INT64_MAX, value, error))
            return false;
        if (json_is_integer(json_object_get(resources, part->key)) &&
            !check_part(part, *value, error))
            return false;
    }
    *ret = shape;
    return true;
}

bool fields_check_shape(Shape shape, GError **error)
{
    for (const ShapePart *part = shape_parts; part->key; part++)
        if (*part_of(&shape, part) && !check_part(part, *part_of(&shape, part), error))
            return false;
    return true;
}

bool fields_refuse_windows_path(const char *field, const char *path, GError **error)
{
    bool is_windows =
        path && (g_str_has_prefix(path, "\\\\") ||
                 (g_ascii_isalpha(path[0]) && path[1] == ':' && strchr("/\\", path[2])));
    return !is_windows ||
           fail_field(error, field, "`%s` is a Windows path, but the sandbox runs Linux", field);
}

bool fields_check_name(const char *name, GError **error)
{
    return !name || strlen(name) <= NAME_BYTES_MAX ||
           fail_field(error, "name", "`name` is over %d bytes", NAME_BYTES_MAX);
}

typedef struct {
    const char *field;
    size_t entries_max, key_bytes_max, value_bytes_max, total_bytes_max;
} MapLimits;

static bool check_map(const json_t *map, const MapLimits *limits, GError **error)
{
    const char *field = limits->field;
    if (json_object_size(map) > limits->entries_max)
        return fail_field(error, field, "`%s` has over %zu entries", field, limits->entries_max);
    size_t total = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)map, key, value) {
        size_t size = json_is_string(value) ? json_string_length(value) : sizeof(int64_t);
        if (strlen(key) > limits->key_bytes_max)
            return fail_field(error, field, "a key in `%s` is over %zu bytes", field,
                              limits->key_bytes_max);
        if (size > limits->value_bytes_max)
            return fail_field(error, field, "the value of `%s` in `%s` is over %zu bytes", key,
                              field, limits->value_bytes_max);
        total += strlen(key) + size;
    }
    return total <= limits->total_bytes_max ||
           fail_field(error, field, "`%s` is over %zu bytes in all", field,
                      limits->total_bytes_max);
}

bool fields_check_env(const json_t *env, GError **error)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)env, key, value) {
        if (!json_is_string(value))
            return fail(error, ERROR_SHAPE, "the values in `env` must be strings");
        if (!*key || strchr(key, '='))
            return fail_field(error, "env", "a key in `env` is empty or holds `=`");
    }
    return check_map(
        env,
        &(MapLimits){"env", ENV_ENTRIES_MAX, ENV_KEY_BYTES_MAX, ENV_VALUE_BYTES_MAX, ENV_BYTES_MAX},
        error);
}

bool fields_check_metadata(const json_t *metadata, GError **error)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)metadata, key, value)
        if (!json_is_string(value) && !json_is_integer(value) && !json_is_boolean(value))
            return fail(error, ERROR_SHAPE,
                        "the values in `metadata` must be strings, integers, true or false");
    return check_map(metadata, &(MapLimits){"metadata", 64, 128, 1024, 16384}, error);
}

bool shape_update(const json_t *json, Shape *shape, GError **error)
{
    *shape = shape_fill(shape_from_json(json), *shape);
    return fields_check_shape(*shape, error);
}

bool shape_equal(const Shape *one, const Shape *other)
{
    return one->vcpu == other->vcpu && one->memory_mib == other->memory_mib &&
           one->disk_mib == other->disk_mib;
}
