/* A guest kernel: pool/kernels/<digest>, with "vmlinux", a disk image of its "modules", and in
 * "boot" those that reach the root disk, numbered in the order to load them. */
#pragma once

#include "base/error.h"

/* Both return the digest. From a bzImage or an ELF file. Its modules are in ../lib/modules or
 * ../usr/lib/modules. */
char *kernel_import(const char *path, GError **error);
/* From a copy of such a folder. */
char *kernel_copy(const char *folder, GError **error);

/* Writes pool/initramfs, with this build's agent. Returns its digest. */
char *kernel_make_initramfs(const char *kernel, GError **error);
/* Writes that to `path`, with one more ACPI table. */
bool kernel_copy_initramfs(const char *path, const GByteArray *aml, GError **error);
