/* What a guest runs on: a runtime, its build, an accelerator and a kernel. A snapshot names its
 * machine, and is restored on that one whatever the host has been upgraded to since. */
#pragma once

#include "worker/runtime/runtime.h"

typedef struct {
    const Runtime *runtime;
    bool is_emulated;
    char bundle[65];
    char kernel[65];
    char cpu[64]; /* the host's make and model, which a guest has come to rely on */
} Machine;

bool machine_has_kvm(void);
/* The path of a runtime's program, on PATH or beside our own; NULL if it is not installed. */
char *machine_find_program(const Runtime *runtime);
/* Finds the runtimes that work here and bundles them. Fails if there is none. */
bool machines_find(const char *kernel, GError **error);
/* Fails early, with the remedy, if guests can neither use KVM nor be emulated. */
bool machines_check_accelerator(GError **error);
/* The host's machine for a runtime's name, or its best for NULL. */
const Machine *machine_choose(const char *runtime_name, GError **error);
/* What a disk that last ran on `machine` boots on now: the same runtime if the host has it. */
const Machine *machine_successor(const Machine *machine);
/* True if new guests boot on it. */
bool machine_is_current(const Machine *machine);
/* Fails with the reason if a guest that was saved on it cannot run here. */
bool machine_check_usable(const Machine *machine, GError **error);
bool machine_equal(const Machine *one, const Machine *other);

const char *machine_accelerator(const Machine *machine);
/* Hosts of the same kind can restore each other's guests. */
char *machine_kind(const Machine *machine);
Shape machine_default_shape(const Machine *machine);
json_t *machine_to_json(const Machine *machine);
bool machine_read(const json_t *json, Machine *ret, GError **error);
