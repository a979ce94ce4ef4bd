/* A VM's hardware comes in a few sizes, so that one boot serves many shapes and a guest can grow.
 *
 *   floor  <=  shape  <=  ceiling
 *
 * The VMM has the vCPUs and the memory of the ceiling; what a guest does not touch costs nothing.
 * The guest boots with those of the floor. It finds the rest offline: further CPUs, and memory
 * blocks that an ACPI table lists and that hold their own page structures. Its agent brings online
 * what the shape has. Root in the guest can bring up more, so the host's cgroup has the shape's
 * limits. Neither a floor nor a ceiling has a disk. */
#pragma once

#include "worker/runtime/machine.h"

Shape hardware_ceiling(const Machine *machine, Shape shape);
Shape hardware_floor(const Machine *machine, Shape ceiling);
/* Reads the member `ceiling` of a manifest or a record. Without one, it is `shape`'s own. */
bool hardware_read_ceiling(const json_t *document, Shape shape, Shape *ret, GError **error);

/* The part of the guest kernel's command line that all runtimes share. */
char *hardware_kernel_arguments(const Machine *machine, Shape ceiling);
/* AML that lists the memory blocks above the floor. */
GByteArray *hardware_describe_memory(const Machine *machine, Shape ceiling);
