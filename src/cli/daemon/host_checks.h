/* What `space doctor` asks of the host. The checks change nothing on it. */
#pragma once

#include "base/json.h"

/* Appends {check, result: ok|warning|failed, detail, remedy?} for each check. The daemon's settings
 * must have been read. */
void host_checks_run(json_t *findings);
