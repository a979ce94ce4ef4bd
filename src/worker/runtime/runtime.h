/* The one interface to a VMM. Disks, network, jail, agent and snapshot layout are shared; only
 * starting, pausing, resuming, saving and restoring differ. */
#pragma once

#include "base/clock.h"
#include "model/fields.h"
#include "worker/snapshot/memory.h"

/* What a VMM finds in its jail. */
#define VM_DISK "disk"
#define VM_MODULES "modules" /* a second, read-only disk */
#define VM_KERNEL "kernel"
#define VM_INITRAMFS "initramfs"
#define VM_MEMORY "memory" /* read-only, and mapped privately */
#define VM_STATE "state"   /* of the devices, to restore */
#define VM_DIFF "diff"     /* an empty file on the pool, if the runtime asks for one */
#define VM_CONTROL_SOCKET "run/control"
#define VM_SAVED_STATE "run/state"

#define VM_STATE_MAX MIB(8)
#define VM_CONTROL_TIMEOUT SECONDS(120)

typedef struct Vm Vm;

typedef struct {
    const char *name;
    const char *program;
    bool can_emulate;
    /* It adds the pages that changed since its last save to VM_DIFF, which keeps them until a
     * snapshot has them. */
    bool writes_diffs;
    const char *const *environment;

    /* Refuses a version that cannot be relied on. May be NULL. */
    bool (*check_program)(const char *program_path, GError **error);
    char *(*make_bundle)(const char *program_path, GError **error);
    /* For one that hands over a userfaultfd; see private_pages.h. May be NULL, or return -1. */
    int (*open_userfault_device)(void);
    /* With these it must wait for a connection to its control socket before it opens its files. */
    void (*add_arguments)(const Vm *vm, GStrvBuilder *arguments);
    /* For one that says when it is waiting. May be NULL. */
    bool (*await_listening)(const Vm *vm, GError **error);
    /* The first exchange on a new connection to that socket. May be NULL. */
    bool (*greet)(Vm *vm, GError **error);
    /* These two leave the guest running. */
    bool (*boot)(Vm *vm, GError **error);
    bool (*restore)(Vm *vm, GError **error);
    /* Safe to repeat. */
    bool (*set_paused)(Vm *vm, bool is_paused, GError **error);
    /* Tells the guest that VM_DISK has grown to `size` bytes. */
    bool (*announce_disk_size)(Vm *vm, int64_t size, GError **error);
    /* For a paused guest: writes VM_SAVED_STATE, and hands on at least every page that has changed
     * since vm_note_saved. A failure after which it no longer can sets `vm->has_lost_track`. */
    bool (*save)(Vm *vm, bool needs_all_pages, MemoryWriter *memory, GError **error);
} Runtime;

extern const Runtime runtime_firecracker;
extern const Runtime runtime_qemu;
