/* One VMM process, with its jail and network. It is prepared without knowing which sandbox it will
 * serve, so that this can be done ahead; then it gets its files and boots or restores a guest. */
#pragma once

#include "base/stream.h"
#include "model/mount.h"
#include "wire/link.h"
#include "worker/egress/gateway.h"
#include "worker/jail/jail.h"
#include "worker/runtime/machine.h"

struct Vm {
    Machine machine;
    Shape ceiling;        /* see hardware.h */
    bool is_resizable;    /* false for a guest of version 0.1, whose agent cannot trim either */
    bool boots;           /* else it restores */
    Deadline first_pause; /* a pause waits until then; may be 0 */
    Jail *jail;
    int network_fd;
    Gateway *gateway;                        /* NULL in `space init` */
    Jail *volume_servers[VOLUME_MOUNTS_MAX]; /* see volume/mounts.h */
    bool has_lost_track;                     /* of the pages that changed */
    /* See private_pages.h. */
    int userfault_fd;
    bool is_registered, has_fresh_marks;
    Stream *control;
    Stream *awaited_handshake;      /* see agent_await_handshake */
    Stream *awaited_request;        /* see agent_await_request */
    uint8_t token[LINK_TOKEN_SIZE]; /* the agent's */
};

/* Call vm_set_limits before it runs a guest. */
Vm *vm_prepare(const Machine *machine, const Shape *ceiling, bool boots, GError **error);
/* ERROR_NOT_FOUND if the process of that name is gone. */
Vm *vm_adopt(const char *name, const Machine *machine, const Shape *ceiling, GError **error);
/* Kills it and waits. */
void vm_free(Vm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vm, vm_free)

/* Runs the guest on the file "disk" in `folder`. A VM that restores takes the rest from
 * `snapshot_folder`. */
bool vm_run(Vm *vm, const char *folder, const char *snapshot_folder, GError **error);
bool vm_set_paused(Vm *vm, bool is_paused, GError **error);
/* Its last save has durably become the parent of the next. */
void vm_note_saved(Vm *vm);
bool vm_set_cpu_quota(const Vm *vm, int64_t vcpu, GError **error);
/* What the host lets it use, whatever the guest does. */
bool vm_set_limits(const Vm *vm, Shape shape, int64_t cpu_quota, GError **error);
/* Durably grows the disk's file. The guest's filesystem is the agent's to grow. */
bool vm_grow_disk(Vm *vm, int64_t disk_mib, GError **error);
int64_t vm_disk_mib(const Vm *vm);

/* Keeps the console in `folder`; `on_end` is as for jail_watch. */
bool vm_watch(Vm *vm, const char *folder, void (*on_end)(void *), void *data, GError **error);
char *vm_read_console(const char *folder, size_t *ret_size);
/* Ends the VM, and adds the last of its console to the error that it has caused. */
void vm_abandon(Vm **vm, const char *folder, GError **error);

/* For runtimes: the connection to the control socket, and dropping one that is out of step. */
Stream *vm_control(Vm *vm, GError **error);
void vm_drop_control(Vm *vm);
