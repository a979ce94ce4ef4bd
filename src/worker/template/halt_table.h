/* An ACPI table that ends the VMM when the guest's kernel halts or powers off.
 *
 * Firecracker offers no way to power off, so Linux halts instead, and under either VMM a halted
 * guest would seem to run for ever. Linux loads extra tables from the initramfs, and calls their
 * method _TTS before it halts. This one resets the machine, and both VMMs exit on a reset. */
#pragma once

#include <glib.h>

#define HALT_TABLE_PATH "kernel/firmware/acpi/halt.aml"

GByteArray *halt_table_new(void);
