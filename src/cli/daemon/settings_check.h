/* Whether the daemon can start with its settings. `serve` and `doctor` share this one check, so
 * that what passes the second starts the first. An error names the line, variable or flag. */
#pragma once

#include "base/error.h"

/* Changes nothing on the host, and leaves the settings' files loaded for the daemon's processes.
 * With `has_daemon`, the ports that the running daemon holds count as free. */
bool settings_check(bool has_daemon, GError **error);
