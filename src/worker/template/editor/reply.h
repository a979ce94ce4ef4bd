/* Any failure ends the editor, and the worker drops the half-made filesystem. */
#pragma once

#include "base/json.h"

_Noreturn void reply_with_result(const json_t *result);
_Noreturn void reply_with_error(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Names the path that is being worked on, for the start of an error. */
void reply_set_subject(const char *path);
