#pragma once

#include "api/call.h"

/* The row of the organization's credential with this id or name. */
json_t *e2b_secret_find(const Caller *caller, const char *id_or_name, GError **error);
