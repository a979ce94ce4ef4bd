/* What a worker does with the sandboxes at its start and at its end. */
#pragma once

#include "base/error.h"

/* Loads every sandbox, adopts the VMs that still run, and removes what no record names. Returns
 * false if some record cannot be read: then nothing that it might need may be collected. */
bool sandboxes_adopt(void);
/* For a host that is shutting down. */
void sandboxes_suspend_all(void);
