/* The limits on what a client may say about a sandbox. Each refusal carries field=<name>. */
#pragma once

#include "base/codec.h"

#define MIB(count) ((int64_t)(count) << 20)

#define VCPU_MAX 32
#define MEMORY_MIB_MIN 512
#define MEMORY_MIB_MAX 65536
#define DISK_MIB_MAX 131072

/* 0 stands for "not given". */
typedef struct {
    int64_t vcpu, memory_mib, disk_mib;
} Shape;

/* From and to {vcpu, memory_mib, disk_mib}; parts that are 0 are left out. */
extern const Codec shape_codec;
Shape shape_from_json(const json_t *json);
json_t *shape_to_json(Shape shape);
/* `shape`, with the parts that it lacks taken from `defaults`. */
Shape shape_fill(Shape shape, Shape defaults);
/* Overwrites the parts of `shape` that `json` has. */
bool shape_update(const json_t *json, Shape *shape, GError **error);
bool shape_equal(const Shape *one, const Shape *other);
/* Reads a client's optional `resources` member. */
bool shape_read(const json_t *object, Shape *ret, GError **error);

bool fields_check_shape(Shape shape, GError **error);
/* These four accept NULL. */
bool fields_refuse_windows_path(const char *field, const char *path, GError **error);
bool fields_check_name(const char *name, GError **error);
bool fields_check_env(const json_t *env, GError **error);
bool fields_check_metadata(const json_t *metadata, GError **error);

/* For `return fail_field(...)`: ERROR_INVALID with the detail field=<field>. */
#define fail_field(error, field, ...)                                                              \
    (error_set(error, ERROR_INVALID, __VA_ARGS__), error_add_detail(error, "field", field), false)
