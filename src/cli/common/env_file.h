/* Reads a .env file as Compose and the dotenv libraries do. What they read differently is an error
 * that names the line. No message shows a value, since it may be a secret. */
#pragma once

#include "base/json.h"

/* Adds its variables to the object `env`, whose members ${NAME} can name. */
bool env_file_read(const char *path, json_t *env, GError **error);
