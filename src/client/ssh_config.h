/* Our block in OpenSSH's config, by which NAME.space reaches a sandbox. */
#pragma once

#include "base/error.h"

#define SSH_HOST_SUFFIX ".space"

/* The settings, as "Key value", with which ssh reaches a sandbox through `program`. `sandbox` is
 * NULL for the one that the host's name gives. */
char **ssh_config_settings(const char *program, const char *sandbox);

/* `config`, which may be empty, with the block at its start, or in place of an earlier one. All
 * other lines keep their bytes and their meaning. */
char *ssh_config_with_block(const char *config, size_t size, const char *program, GError **error);
