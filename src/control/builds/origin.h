#pragma once

#include "control/builds/builder.h"

/* Where a stage starts. Only ORIGIN_UPLOAD uses `layers`. */
StageState *origin_open(Builder *builder, OriginKind kind, const char *origin,
                        const GPtrArray *layers, GError **error);
