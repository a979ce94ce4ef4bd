/* What may be mounted where. Each refusal carries field=<name>. */
#pragma once

#include "base/json.h"

/* An absolute, clean path in the guest, at which a mount does not break the sandbox. */
bool mount_check_path(const char *field, const char *path, GError **error);
