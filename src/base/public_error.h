/* Errors as they leave the process. */
#pragma once

#include "base/error.h"

/* From now on, error_public_message knows the daemon's files. Call it before any thread starts. */
void error_hide_state_dir(const char *path);
/* The message for a client, in which those files have only their last names. Logs what it hid. */
json_t *error_public_message(const GError *error);

/* For carrying an error between processes, and so on to clients. */
json_t *error_to_json(const GError *error);
void error_set_from_json(GError **error, const json_t *json);
