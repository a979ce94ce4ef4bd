#include "worker/runtime/vm.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/socket.h"
#include "base/tool.h"
#include "worker/egress/dialer_link.h"
#include "worker/jail/network.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>

#define CONSOLE_LOG "console.log"
#define CONSOLE_TAIL_SIZE 600
/* The VMM's own code and buffers, and room for the page cache of its files. */
#define MEMORY_OVERHEAD MIB(320)
/* For the threads that serve its devices. */
#define CPU_OVERHEAD_PERCENT 50
/* Before Linux 6.7, KVM takes a restored TSC that is within a second of a new vCPU's for that one.
 * A guest that was saved so young would find its clock set back, and stall. */
#define YOUNGEST_SAVE SECONDS(2)

static Vm *vm_new(const Machine *machine, const Shape *shape)
{
    Vm *vm = g_new(Vm, 1);
    *vm = (Vm){*machine, *shape, .network_fd = -1};
    return vm;
}

static int64_t cpu_percent(int64_t vcpu)
{
    return vcpu * 100 + CPU_OVERHEAD_PERCENT;
}

static Jail *start_vmm(const Vm *vm, GError **error)
{
    const Shape *shape = &vm->shape;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    vm->machine.runtime->add_arguments(vm, builder);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    g_autofree char *name = random_hex(8);
    return jail_start(
        &(JailSpec){
            .name = name,
            .title = vm->machine.runtime->name,
            .bundle = vm->machine.bundle,
            .arguments = (const char *const *)arguments,
            .environment = vm->machine.runtime->environment,
            .network_fd = vm->network_fd,
            .limits = {.memory = MIB(shape->memory_mib) * 33 / 32 + MEMORY_OVERHEAD,
                       .tasks = shape->vcpu + 96,
                       .cpu_percent = cpu_percent(shape->vcpu)},
            .file_size_max = MIB(MAX(shape->disk_mib, shape->memory_mib)),
            .open_files_max = 512,
            .has_kvm = !vm->machine.is_emulated,
            .has_tun = true,
            .run_size = VM_STATE_MAX,
            .slots =
                ARGV(VM_DISK, VM_MODULES, VM_KERNEL, VM_INITRAMFS, VM_MEMORY, VM_STATE, VM_DIFF),
        },
        error);
}

Vm *vm_prepare(const Machine *machine, const Shape *shape, bool boots, GError **error)
{
    g_autoptr(Vm) vm = vm_new(machine, shape);
    vm->boots = boots;
    vm->network_fd = network_make(error);
    if (vm->network_fd >= 0)
        vm->jail = start_vmm(vm, error);
    if (!vm->jail || (dialer_link_is_open() &&
                      !(vm->gateway = gateway_start(vm->jail->name, vm->network_fd, error))))
        return NULL;
    const Runtime *runtime = machine->runtime;
    return !runtime->await_listening || runtime->await_listening(vm, error) ? g_steal_pointer(&vm)
                                                                            : NULL;
}

Vm *vm_adopt(const char *name, const Machine *machine, const Shape *shape, GError **error)
{
    g_autoptr(Vm) vm = vm_new(machine, shape);
    vm->jail = jail_adopt(name, error);
    if (vm->jail)
        vm->network_fd = network_of_process(vm->jail->pid, error);
    if (vm->network_fd >= 0 && dialer_link_is_open())
        vm->gateway = gateway_adopt(name, vm->network_fd);
    return vm->network_fd >= 0 ? g_steal_pointer(&vm) : NULL;
}

void vm_free(Vm *vm)
{
    if (!vm)
        return;
    vm_drop_control(vm);
    stream_free(vm->awaited_handshake);
    stream_free(vm->awaited_request);
    jail_free(vm->jail);
    for (size_t i = 0; i < VOLUME_MOUNTS_MAX; i++)
        jail_free(vm->volume_servers[i]);
    gateway_free(vm->gateway);
    fd_clear(&vm->network_fd);
    g_free(vm);
}

static bool make_empty_file(const char *path, int64_t size, mode_t mode, GError **error)
{
    unlink(path);
    auto_fd int fd = file_open(path, O_WRONLY | O_CREAT | O_EXCL, mode, error);
    return fd >= 0 && (ftruncate(fd, size) == 0 || fail_errno(error, "cannot size %s", path));
}

static bool attach_files(const Vm *vm, const char *folder, const char *snapshot_folder,
                         GError **error)
{
    g_autofree char *disk = path_join(folder, "disk");
    g_autofree char *diff = path_join(folder, "diff");
    g_autofree char *memory = path_join(vm->boots ? folder : snapshot_folder, "memory");
    g_autofree char *state = vm->boots ? NULL : path_join(snapshot_folder, "state");
    g_autofree char *modules = pool_path("kernels", vm->machine.kernel, "modules");
    g_autofree char *kernel = pool_path("kernels", vm->machine.kernel, "vmlinux");
    g_autofree char *initramfs = pool_path("initramfs");

    JailFile files[8] = {{VM_DISK, disk, true}, {VM_MODULES, modules}, {VM_MEMORY, memory}};
    size_t count = 3;
    if (vm->boots) {
        files[count++] = (JailFile){VM_KERNEL, kernel};
        files[count++] = (JailFile){VM_INITRAMFS, initramfs};
        if (!make_empty_file(memory, MIB(vm->shape.memory_mib), 0444, error))
            return false;
    } else {
        files[count++] = (JailFile){VM_STATE, state};
    }
    if (vm->machine.runtime->writes_diffs) {
        files[count] = (JailFile){VM_DIFF, diff, true};
        if (!make_empty_file(diff, 0, 0600, error))
            return false;
    }
    return jail_attach(vm->jail, files, error);
}

bool vm_run(Vm *vm, const char *folder, const char *snapshot_folder, GError **error)
{
    const Runtime *runtime = vm->machine.runtime;
    if (!attach_files(vm, folder, snapshot_folder, error) ||
        !(vm->boots ? runtime->boot : runtime->restore)(vm, error))
        return false;
    if (vm->boots && !vm->machine.is_emulated)
        vm->first_pause = deadline_in(YOUNGEST_SAVE);
    return true;
}

bool vm_set_paused(Vm *vm, bool is_paused, GError **error)
{
    if (is_paused && vm->first_pause)
        deadline_wait_fd(vm->first_pause, vm->jail->pid_fd, POLLIN);
    return vm->machine.runtime->set_paused(vm, is_paused, error);
}

bool vm_set_cpu_quota(const Vm *vm, int64_t vcpu, GError **error)
{
    return cgroup_set_cpu(vm->jail->name, cpu_percent(vcpu), error);
}

bool vm_watch(Vm *vm, const char *folder, void (*on_end)(void *), void *data, GError **error)
{
    g_autofree char *log = path_join(folder, CONSOLE_LOG);
    return (!vm->gateway || gateway_watch(vm->gateway, folder, error)) &&
           jail_watch(vm->jail, log, on_end, data, error);
}

char *vm_read_console(const char *folder, size_t *ret_size)
{
    g_autofree char *log = path_join(folder, CONSOLE_LOG);
    char *text = file_read(log, 2 * OUTPUT_LOG_MAX, ret_size, NULL);
    if (!text)
        *ret_size = 0;
    return text ? text : g_strdup("");
}

void vm_abandon(Vm **vm, const char *folder, GError **error)
{
    if (!*vm)
        return;
    g_clear_pointer(vm, vm_free);
    size_t size = 0;
    g_autofree char *console = vm_read_console(folder, &size);
    char *tail = g_strstrip(console + size - MIN(size, CONSOLE_TAIL_SIZE));
    if (!*tail || !error || !*error)
        return;
    g_autofree char *cause = (*error)->message;
    (*error)->message = g_strdup_printf("%s; its console ends with: %s", cause, tail);
}

/* A process that has only just started may not be listening yet, and nothing signals a listen(). */
static int connect_control(const Vm *vm, GError **error)
{
    g_autofree char *path = jail_path(vm->jail, VM_CONTROL_SOCKET);
    Deadline deadline = deadline_in(VM_CONTROL_TIMEOUT);
    for (int64_t rest = 200;; rest = MIN(rest + 50, MILLISECONDS(20))) {
        int fd = socket_connect_unix(path, NULL);
        if (fd >= 0)
            return fd;
        if (jail_has_ended(vm->jail) || deadline_poll_ms(deadline) == 0)
            break;
        g_usleep((gulong)rest);
    }
    error_set(error, ERROR_INTERNAL, "the VMM %s",
              jail_has_ended(vm->jail) ? "has ended" : "does not answer");
    return -1;
}

Stream *vm_control(Vm *vm, GError **error)
{
    if (vm->control)
        return vm->control;
    int fd = connect_control(vm, error);
    if (fd < 0)
        return NULL;
    vm->control = stream_new(fd);
    if (vm->machine.runtime->greet && !vm->machine.runtime->greet(vm, error))
        vm_drop_control(vm);
    return vm->control;
}

void vm_drop_control(Vm *vm)
{
    g_clear_pointer(&vm->control, stream_free);
}
