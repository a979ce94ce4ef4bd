#include "worker/shape.h"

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
