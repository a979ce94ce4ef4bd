/* The size of a guest, as the worker reads and compares it. */
#pragma once

#include "base/json.h"
#include "model/fields.h"

#define MIB(count) ((int64_t)(count) << 20)

/* Overwrites the parts of `shape` that `json` has. */
bool shape_update(const json_t *json, Shape *shape, GError **error);
bool shape_equal(const Shape *one, const Shape *other);
