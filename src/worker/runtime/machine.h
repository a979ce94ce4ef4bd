/* What a guest runs on: a runtime, its build, an accelerator and a kernel. A snapshot names its
 * machine, and is restored on that one whatever the host has been upgraded to since. */
#pragma once

#include "worker/runtime/cpu_template.h"
#include "worker/runtime/runtime.h"

typedef struct {
    const Runtime *runtime;
    bool is_emulated;
    char bundle[65];
    char kernel[65];
    /* What a guest has come to rely on; see model/host_kind.h. */
    char cpu[64];
    char cpu_template[128];
    unsigned linux_version, xsave_features;
} Machine;

bool machine_has_kvm(void);
/* Of this host, as LINUX_VERSION makes it. */
unsigned machine_linux_version(void);
/* The path of a runtime's program, on PATH or beside our own; NULL if it is not installed. */
char *machine_find_program(const Runtime *runtime);
/* Finds the runtimes that work here and bundles them. Fails if there is none. */
bool machines_find(const char *kernel, GError **error);
/* The one that machines_find read. */
const CpuTemplate *machines_cpu_template(void);
/* Fails early, with the remedy, if guests can neither use KVM nor be emulated. */
bool machines_check_accelerator(GError **error);
/* The host's machine for a runtime's name, or its best for NULL. */
const Machine *machine_choose(const char *runtime_name, GError **error);
/* What a disk that last ran on `machine` boots on now: the same runtime if the host has it. */
const Machine *machine_successor(const Machine *machine);
/* True if new guests boot on it. */
bool machine_is_current(const Machine *machine);
/* The saved state of a guest is that of the KVM which saves it, wherever it booted. */
void machine_note_save(Machine *machine);
/* Fails with the reason if a guest that was saved on it cannot run here. */
bool machine_check_usable(const Machine *machine, GError **error);
bool machine_equal(const Machine *one, const Machine *other);

const char *machine_accelerator(const Machine *machine);
/* As text, for host_kind_fits. */
char *machine_kind(const Machine *machine);
Shape machine_default_shape(const Machine *machine);
json_t *machine_to_json(const Machine *machine);
bool machine_read(const json_t *json, Machine *ret, GError **error);
