/* Fills a snapshot's draft. */
#pragma once

#include "worker/runtime/vm.h"
#include "worker/snapshot/snapshot.h"

/* Adds the memory and device state of a paused VM. `parent` is the snapshot that it was restored
 * from or last saved to, or NULL. `needs_all_pages` is for when a save since then came to nothing.
 */
bool capture_memory(Vm *vm, const Snapshot *parent, bool needs_all_pages, const Draft *draft,
                    GError **error);
/* Adds a reflink of the file `name` in `folder`. */
bool capture_file(const char *folder, const char *name, const Draft *draft, GError **error);
