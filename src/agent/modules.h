/* Kernel modules, with no help from the image. */
#pragma once

#include <stdbool.h>

/* Loads and removes the initramfs's modules, or ends the VM. */
void modules_load_early(void);
/* Mounts the disk of modules and has the kernel load from it on demand. */
bool modules_mount(const char *device);
/* Loads a module, by name or alias, and those that it needs. */
bool modules_probe(const char *name);
