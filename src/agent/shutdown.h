#pragma once

#include <stdbool.h>

/* Ends every workload, after a short grace, and leaves the root disk clean and unwritable. */
bool shutdown_guest(void);
