#pragma once

#include "model/template/plan.h"

#define DOCKERFILE_BYTES_MAX (1 << 20)

/* Whatever is wrong or not supported is ERROR_INVALID, and the message starts with its line. */
Plan *dockerfile_parse(const char *data, size_t size, GError **error);
/* What follows ONBUILD, as a plan of one stage with one step. */
Plan *dockerfile_parse_trigger(const char *text, GError **error);
