/* Changed pages, for a VMM that does not track them: they are the private pages of its mapping of
 * VM_MEMORY. Those pages stay private after a save, so the host's kernel is asked to mark which are
 * written again. It has one of two ways, or none:
 *
 *   soft-dirty bits     if it was built with them, as Debian's and Ubuntu's are
 *   a userfaultfd       from Linux 6.7, in the mode in which the kernel answers each fault itself
 *
 * Only the VMM's process can make its userfaultfd. It does so before any of its own code runs, and
 * hands it over and keeps nothing; see qemu_preload.c. A worker that adopts the VMM has lost it.
 *
 * The marks count from the last copy. They are trusted only while `vm->has_fresh_marks` says that
 * this copy is the next one's parent. Otherwise every private page is compared with the parent. */
#pragma once

#include "worker/runtime/vm.h"

/* A descriptor from which a VMM can make a userfaultfd, or -1 if that is not needed or possible. */
int private_pages_open_device(void);
/* Hands on each page that may differ from the last save's. With `takes_all`, also those of the
 * mapped file. The guest must be paused. */
bool private_pages_copy(Vm *vm, bool takes_all, MemoryWriter *memory, GError **error);
