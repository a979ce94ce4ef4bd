#include "worker/runtime/vm.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/socket.h"
#include "base/tool.h"
#include "worker/egress/dialer_link.h"
#include "worker/jail/network.h"
#include "worker/runtime/hardware.h"
#include "worker/state_dir.h"
#include "worker/template/kernel.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#define CONSOLE_LOG "console.log"
#define CONSOLE_TAIL_SIZE 600
/* The VMM's own code and buffers, and room for the page cache of its files. */
#define MEMORY_OVERHEAD MIB(320)
/* For the threads that serve its devices. */
#define CPU_OVERHEAD_PERCENT 50
/* Before Linux 6.7, KVM takes a restored TSC that is within a second of a new vCPU's for that one.
 * A guest that was saved so young would find its clock set back, and stall. */
#define YOUNGEST_SAVE SECONDS(2)

static Vm *vm_new(const Machine *machine, const Shape *ceiling)
{
    Vm *vm = g_new(Vm, 1);
    *vm = (Vm){*machine, *ceiling, .network_fd = -1, .userfault_fd = -1};
    return vm;
}

static int64_t cpu_percent(int64_t vcpu)
{
    return vcpu * 100 + CPU_OVERHEAD_PERCENT;
}

static int64_t memory_limit(int64_t memory_mib)
{
    int64_t blocks = (memory_mib + LINK_MEMORY_BLOCK_MIB - 1) / LINK_MEMORY_BLOCK_MIB;
    return MIB(blocks * LINK_MEMORY_BLOCK_MIB) * 33 / 32 + MEMORY_OVERHEAD;
}

static Jail *start_vmm(const Vm *vm, const int *fds, size_t fd_count, GError **error)
{
    const Shape *ceiling = &vm->ceiling;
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
            .limits = {.memory = memory_limit(ceiling->memory_mib),
                       .tasks = ceiling->vcpu + 96,
                       .cpu_percent = cpu_percent(ceiling->vcpu)},
            .file_size_max = MIB(MAX(DISK_MIB_MAX, ceiling->memory_mib)),
            .open_files_max = 512,
            .has_kvm = !vm->machine.is_emulated,
            .has_tun = true,
            .run_size = VM_STATE_MAX,
            .fds = fds,
            .fd_count = fd_count,
            .slots =
                ARGV(VM_DISK, VM_MODULES, VM_KERNEL, VM_INITRAMFS, VM_MEMORY, VM_STATE, VM_DIFF),
        },
        error);
}

/* An earlier build's VMM would keep the device, and with it a part of the kernel that the jail
 * denies it. */
static int open_userfault_device(const Machine *machine)
{
    const Runtime *runtime = machine->runtime;
    return runtime->open_userfault_device && machine_is_current(machine)
               ? runtime->open_userfault_device()
               : -1;
}

/* With a device, *ret_socket is where the VMM will send its userfaultfd. */
static bool start_jail(Vm *vm, int *ret_socket, GError **error)
{
    auto_fd int device = open_userfault_device(&vm->machine);
    int ends[2] = {-1, -1};
    if (device >= 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "socketpair");
    auto_fd int its_end = ends[1];
    *ret_socket = ends[0];
    vm->jail = start_vmm(vm, (const int[]){its_end, device}, device < 0 ? 0 : 2, error);
    return vm->jail != NULL;
}

Vm *vm_prepare(const Machine *machine, const Shape *ceiling, bool boots, GError **error)
{
    g_autoptr(Vm) vm = vm_new(machine, ceiling);
    vm->is_resizable = true;
    vm->boots = boots;
    vm->network_fd = network_make(error);
    auto_fd int socket = -1;
    if (vm->network_fd < 0 || !start_jail(vm, &socket, error) ||
        (dialer_link_is_open() &&
         !(vm->gateway = gateway_start(vm->jail->name, vm->network_fd, error))))
        return NULL;
    const Runtime *runtime = machine->runtime;
    if (runtime->await_listening && !runtime->await_listening(vm, error))
        return NULL;
    if (socket >= 0)
        vm->userfault_fd = socket_receive_fd(socket, deadline_in(VM_CONTROL_TIMEOUT), error);
    return socket < 0 || vm->userfault_fd >= 0 ? g_steal_pointer(&vm) : NULL;
}

Vm *vm_adopt(const char *name, const Machine *machine, const Shape *ceiling, GError **error)
{
    g_autoptr(Vm) vm = vm_new(machine, ceiling);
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
    fd_clear(&vm->userfault_fd);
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
    g_autofree char *initramfs = path_join(folder, "initramfs");

    JailFile files[8] = {{VM_DISK, disk, true}, {VM_MODULES, modules}, {VM_MEMORY, memory}};
    size_t count = 3;
    if (vm->boots) {
        files[count++] = (JailFile){VM_KERNEL, kernel};
        files[count++] = (JailFile){VM_INITRAMFS, initramfs};
        g_autoptr(GByteArray) aml = hardware_describe_memory(&vm->machine, vm->ceiling);
        if (!make_empty_file(memory, MIB(vm->ceiling.memory_mib), 0444, error) ||
            !kernel_copy_initramfs(initramfs, aml, error))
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

void vm_note_saved(Vm *vm)
{
    g_autofree char *diff = jail_path(vm->jail, VM_DIFF);
    vm->has_fresh_marks = true;
    /* Pages that stay in it are only looked at again. */
    if (vm->machine.runtime->writes_diffs)
        (void)!truncate(diff, 0);
}

bool vm_set_cpu_quota(const Vm *vm, int64_t vcpu, GError **error)
{
    return cgroup_set_cpu(vm->jail->name, cpu_percent(vcpu), error);
}

bool vm_set_limits(const Vm *vm, Shape shape, int64_t cpu_quota, GError **error)
{
    return cgroup_set_memory(vm->jail->name, memory_limit(shape.memory_mib), error) &&
           vm_set_cpu_quota(vm, cpu_quota, error) &&
           jail_limit_file_size(vm->jail, MIB(MAX(shape.disk_mib, vm->ceiling.memory_mib)), error);
}

bool vm_grow_disk(Vm *vm, int64_t disk_mib, GError **error)
{
    g_autofree char *disk = jail_path(vm->jail, VM_DISK);
    if (truncate(disk, MIB(disk_mib)) < 0)
        return fail_errno(error, "cannot size the disk");
    return file_sync(disk, error) &&
           vm->machine.runtime->announce_disk_size(vm, MIB(disk_mib), error);
}

int64_t vm_disk_mib(const Vm *vm)
{
    g_autofree char *disk = jail_path(vm->jail, VM_DISK);
    struct stat status = {0};
    stat(disk, &status);
    return status.st_size / MIB(1);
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
