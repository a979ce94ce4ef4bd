#include "base/cleanup.h"
#include "base/file.h"
#include "base/portable.h"
#include "base/socket.h"
#include "base/tool.h"
#include "worker/jail/bundle.h"
#include "worker/jail/jail.h"
#include "worker/runtime/hardware.h"
#include "worker/runtime/private_pages.h"
#include "worker/runtime/vm.h"
#include "worker/settings.h"
#include "worker/snapshot/memory.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

/* Where Debian keeps the emulator, when it is a module. */
#define EMULATOR_MODULE "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so"
#define LINE_MAX_SIZE 8192
#define MESSAGES_MAX 1000

/* ---- QMP, QEMU's control protocol: one JSON document on each line. */

static json_t *read_message(Stream *control, Deadline deadline, GError **error)
{
    char line[LINE_MAX_SIZE];
    for (size_t size = 0; size < sizeof line;) {
        ssize_t count = stream_read(control, line + size, sizeof line - size, deadline, error);
        if (count == 0)
            error_set(error, ERROR_INTERNAL, "the VMM has ended");
        if (count <= 0)
            return NULL;
        size += (size_t)count;
        const char *end = memchr(line, '\n', size);
        if (end) {
            size_t length = (size_t)(end + 1 - line);
            stream_unread(control, end + 1, size - length);
            return json_parse(line, length, error);
        }
    }
    error_set(error, ERROR_PROTOCOL, "a message is over %d bytes", LINE_MAX_SIZE);
    return NULL;
}

static bool exchange(Stream *control, const char *request, const char *event, GError **error)
{
    Deadline deadline = deadline_in(VM_CONTROL_TIMEOUT);
    if (!stream_write(control, request, strlen(request), deadline, error))
        return false;
    bool has_returned = false;
    for (int i = 0; i < MESSAGES_MAX; i++) {
        auto_json json_t *message = read_message(control, deadline, error);
        if (!message)
            return false;
        const char *refusal = json_get_string(json_object_get(message, "error"), "desc");
        if (refusal)
            return fail(error, ERROR_INTERNAL, "%.500s", refusal);
        has_returned = has_returned || json_object_get(message, "return");
        if (g_strcmp0(json_get_string(message, "event"), event) == 0)
            event = NULL;
        if (has_returned && !event)
            return true;
    }
    return fail(error, ERROR_PROTOCOL, "no answer among %d messages", MESSAGES_MAX);
}

/* The same, and then waits for an event that the command brings about. */
static bool qmp_execute_until(Vm *vm, const char *command, json_t *arguments, const char *event,
                              GError **error)
{
    auto_json json_t *request =
        json_pack("{s:s, s:o*}", "execute", command, "arguments", arguments);
    g_autofree char *text = json_format(request);
    Stream *control = vm_control(vm, error);
    if (control && exchange(control, text, event, error))
        return true;
    vm_drop_control(vm);
    return fail_prefix(error, "QEMU, %s", command);
}

/* Runs a command to its end. Takes `arguments`, which may be NULL. */
static bool qmp_execute(Vm *vm, const char *command, json_t *arguments, GError **error)
{
    return qmp_execute_until(vm, command, arguments, NULL, error);
}

/* ---- The driver. */

static char *find_firmware(char **folders, const char *name)
{
    for (char **folder = folders; *folder; folder++) {
        g_autofree char *path = path_join(*folder, name);
        if (file_exists(path))
            return g_steal_pointer(&path);
    }
    return g_strdup(name);
}

static char *make_bundle(const char *program_path, GError **error)
{
    g_autofree char *listing = NULL;
    if (!tool_run(ARGV(program_path, "-L", "help"), NULL, &listing, error))
        return NULL;
    g_auto(GStrv) folders = g_strsplit(g_strstrip(listing), "\n", -1);
    g_autofree char *bios = find_firmware(folders, "bios-microvm.bin");
    g_autofree char *loader = find_firmware(folders, "pvh.bin");
    g_autofree char *apic = find_firmware(folders, "kvmvapic.bin");
    g_autofree char *emulator = portable_file(EMULATOR_MODULE);
    return bundle_make(
        (const BundleFile[]){
            {"program", program_path},
            {"preload.so", .embedded = embedded_qemu_preload},
            {"share/bios-microvm.bin", bios},
            {"share/pvh.bin", loader},
            {"share/kvmvapic.bin", apic},
            {file_exists(emulator) ? "lib/accel-tcg-x86_64.so" : NULL, emulator},
            {0},
        },
        error);
}

/* The counter and the clock at one moment: of several tries, the one that was least disturbed. */
static void read_clocks(double *ret_cycles, double *ret_ms)
{
    uint64_t best = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t spent = __rdtsc() - before;
        if (spent < best) {
            best = spent;
            *ret_cycles = (double)before;
            *ret_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
        }
    }
}

static int64_t measure_tsc_khz(void)
{
    double cycles[2] = {0};
    double ms[2] = {0};
    read_clocks(&cycles[0], &ms[0]);
    g_usleep(MILLISECONDS(50));
    read_clocks(&cycles[1], &ms[1]);
    return (int64_t)((cycles[1] - cycles[0]) / (ms[1] - ms[0]));
}

G_GNUC_PRINTF(3, 4)
static void add_option(GStrvBuilder *arguments, const char *option, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *value = g_strdup_vprintf(format, values);
    va_end(values);
    g_strv_builder_add_many(arguments, option, value, NULL);
}

static void add_kernel(const Vm *vm, GStrvBuilder *arguments)
{
    /* An emulated guest can hang while it measures its clock. Random addresses make the emulator
     * translate each program anew, and it does not speculate, so mitigations only cost. The last
     * three are bookkeeping that adds a tenth to every command. */
    g_autofree char *when_emulated =
        vm->machine.is_emulated
            ? g_strdup_printf(" tsc_early_khz=%" PRId64 " tsc=reliable norandmaps mitigations=off"
                              " psi=0 cgroup.memory=nokmem,nosocket init_on_alloc=0",
                              measure_tsc_khz())
            : g_strdup("");
    g_strv_builder_add_many(arguments, "-kernel", "/" VM_KERNEL, "-initrd", "/" VM_INITRAMFS, NULL);
    g_autofree char *common = hardware_kernel_arguments(&vm->machine, vm->ceiling);
    add_option(arguments, "-append", "%s reboot=t%s", common, when_emulated);
}

/* `name` is that of the drive and of its file. */
static void add_drive(GStrvBuilder *arguments, const char *name, const char *options)
{
    add_option(arguments, "-drive",
               "id=%s,file=/%s,format=raw,if=none,file.locking=off,throttling.bps-total=%" PRId64
               ",throttling.iops-total=%" PRId64 ",%s",
               name, name, MIB(worker_settings.disk_mib_per_second), worker_settings.disk_iops,
               options);
    add_option(arguments, "-device", "virtio-blk-device,drive=%s", name);
}

static void add_interface(GStrvBuilder *arguments, const char *tap, const char *mac)
{
    add_option(arguments, "-netdev", "tap,id=%s,ifname=%s,script=no,downscript=no", tap, tap);
    add_option(arguments, "-device", "virtio-net-device,netdev=%s,mac=%s,guest_announce=off", tap,
               mac);
}

/* Saved guests rely on these devices and their order: a change needs a new snapshot format. */
static void add_arguments(const Vm *vm, GStrvBuilder *arguments)
{
    /* Pages merged between guests would weaken the boundary. A PIT would wake QEMU 36 times a
     * second for a guest that does not use it. */
    bool is_emulated = vm->machine.is_emulated;
    g_autofree char *cpu = cpu_template_for_qemu(vm->machine.cpu_template, is_emulated);
    g_strv_builder_add_many(
        arguments, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-L",
        BUNDLE_MOUNT "/share", "-M",
        "microvm,memory-backend=memory,pic=off,pit=off,rtc=on,suppress-vmdesc=on,mem-merge=off",
        "-accel", is_emulated ? "tcg,tb-size=64" : "kvm", "-cpu", cpu, "-sandbox",
        "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny", "-global",
        "migration.send-configuration=off", "-global", "migration.announce-rounds=0", "-global",
        "virtio-mmio.force-legacy=off", "-chardev",
        "socket,id=control,path=/" VM_CONTROL_SOCKET ",server=on,wait=on", "-mon",
        "control,mode=control", "-serial", "stdio", NULL);
    add_option(arguments, "-smp", "%" PRId64, vm->ceiling.vcpu);
    add_option(arguments, "-m", "%" PRId64, vm->ceiling.memory_mib);
    add_option(arguments, "-object",
               "memory-backend-file,id=memory,mem-path=/" VM_MEMORY ",share=off,size=%" PRId64 "M",
               vm->ceiling.memory_mib);
    add_drive(arguments, VM_DISK, "werror=report,discard=unmap");
    add_drive(arguments, VM_MODULES, "readonly=on");
    add_interface(arguments, LINK_WORKLOAD_TAP, LINK_WORKLOAD_GUEST_MAC);
    add_interface(arguments, LINK_AGENT_TAP, LINK_AGENT_GUEST_MAC);
    /* A page that is given back gets the memory file's contents, so we cannot promise zeros. */
    add_option(arguments, "-device",
               "virtio-balloon-device,free-page-reporting=on,page-poison=off");
    if (vm->boots)
        add_kernel(vm, arguments);
    else
        add_option(arguments, "-incoming", "defer");
}

/* Its first words are that it waits for us, which is nothing for the guest's console. */
static bool await_listening(const Vm *vm, GError **error)
{
    char said[1024] = "";
    Deadline deadline = deadline_in(VM_CONTROL_TIMEOUT);
    for (size_t size = 0; !strstr(said, "waiting for connection") || said[size - 1] != '\n';) {
        ssize_t count = deadline_wait_fd(deadline, vm->jail->output_fd, POLLIN) > 0
                            ? read(vm->jail->output_fd, said + size, sizeof said - 1 - size)
                            : 0;
        if (count <= 0)
            return fail(error, ERROR_INTERNAL, "QEMU did not start: %s", g_strstrip(said));
        size += (size_t)count;
    }
    return true;
}

static bool greet(Vm *vm, GError **error)
{
    return qmp_execute(vm, "qmp_capabilities", NULL, error);
}

static bool boot(Vm *vm, GError **error)
{
    return vm_control(vm, error) != NULL;
}

/* QEMU reads the state from a pipe, which is made large enough to hold it all. */
static int pipe_state(const Vm *vm, GError **error)
{
    g_autofree char *path = jail_path(vm->jail, VM_STATE);
    size_t size = 0;
    g_autofree char *state = file_read(path, VM_STATE_MAX, &size, error);
    int ends[2] = {-1, -1};
    if (!state)
        return -1;
    bool is_made = pipe2(ends, O_CLOEXEC) == 0;
    auto_fd int reading_end = ends[0];
    auto_fd int writing_end = ends[1];
    if (!is_made || fcntl(writing_end, F_SETPIPE_SZ, (int)size) < 0) {
        error_set_errno(error, "cannot make a pipe of %zu bytes", size);
        return -1;
    }
    return file_write_all(writing_end, state, size, error) ? g_steal_fd(&reading_end) : -1;
}

static bool restore(Vm *vm, GError **error)
{
    auto_fd int state = pipe_state(vm, error);
    Stream *control = state < 0 ? NULL : vm_control(vm, error);
    return control &&
           socket_send_fd(stream_fd(control), state, deadline_in(VM_CONTROL_TIMEOUT), error) &&
           qmp_execute(vm, "getfd", json_pack("{s:s}", "fdname", "state"), error) &&
           qmp_execute_until(vm, "migrate-incoming", json_pack("{s:s}", "uri", "fd:state"),
                             "RESUME", error);
}

static bool set_paused(Vm *vm, bool is_paused, GError **error)
{
    return qmp_execute(vm, is_paused ? "stop" : "cont", NULL, error);
}

static bool announce_disk_size(Vm *vm, int64_t size, GError **error)
{
    return qmp_execute(vm, "block_resize", json_pack("{s:s, s:I}", "device", VM_DISK, "size", size),
                       error);
}

/* Despite its name, this command needs no Xen: it saves the devices without the memory. */
static bool save(Vm *vm, bool needs_all_pages, MemoryWriter *memory, GError **error)
{
    return qmp_execute(vm, "xen-save-devices-state",
                       json_pack("{s:s, s:b}", "filename", "/" VM_SAVED_STATE, "live", false),
                       error) &&
           private_pages_copy(vm, needs_all_pages, memory, error);
}

const Runtime runtime_qemu = {
    .name = "qemu",
    .program = "qemu-system-x86_64",
    .can_emulate = true,
    .environment = ARGV("QEMU_MODULE_DIR=" BUNDLE_MOUNT "/lib"),
    .make_bundle = make_bundle,
    .open_userfault_device = private_pages_open_device,
    .add_arguments = add_arguments,
    .await_listening = await_listening,
    .greet = greet,
    .boot = boot,
    .restore = restore,
    .set_paused = set_paused,
    .announce_disk_size = announce_disk_size,
    .save = save,
};
