#include "base/cleanup.h"
#include "base/file.h"
#include "base/tool.h"
#include "http/client.h"
#include "worker/jail/bundle.h"
#include "worker/runtime/hardware.h"
#include "worker/runtime/vm.h"
#include "worker/settings.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>

#define REPLY_MAX 65536
/* Saving takes as long as writing the guest's memory. */
#define SAVE_TIMEOUT MINUTES(15)
/* Earlier ones leave IA32_XSS or some of KVM's own registers out of a snapshot. */
#define OLDEST "1.16.1"
#define IA32_FEAT_CTL 0x3a
#define LISTED_REGISTERS_MAX 1024

/* In a VM on AMD, a KVM as old as Linux 5.15 can list Intel's IA32_FEAT_CTL among the registers to
 * save, and then refuse to read it. QEMU passes over that, and Firecracker fails every save. */
static bool kvm_refuses_listed_register(void)
{
    g_autofree struct kvm_msr_list *list =
        g_malloc0(sizeof *list + LISTED_REGISTERS_MAX * sizeof *list->indices);
    g_autofree struct kvm_msrs *request = g_malloc0(sizeof *request + sizeof *request->entries);
    list->nmsrs = LISTED_REGISTERS_MAX;
    request->nmsrs = 1;
    request->entries[0].index = IA32_FEAT_CTL;
    auto_fd int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (ioctl(kvm, KVM_GET_MSR_INDEX_LIST, list) < 0)
        return false;
    bool is_listed = false;
    for (size_t i = 0; i < list->nmsrs; i++)
        is_listed |= list->indices[i] == IA32_FEAT_CTL;
    auto_fd int vm = is_listed ? ioctl(kvm, KVM_CREATE_VM, 0) : -1;
    auto_fd int vcpu = ioctl(vm, KVM_CREATE_VCPU, 0);
    return ioctl(vcpu, KVM_GET_MSRS, request) == 0;
}

static bool check_program(const char *path, GError **error)
{
    static const char label[] = "Firecracker v";
    g_autofree char *said = NULL;
    if (!tool_run(ARGV(path, "--version"), NULL, &said, error))
        return false;
    if (!g_str_has_prefix(said, label))
        return fail(error, ERROR_PRECONDITION, "%s does not say that it is Firecracker", path);
    if (machine_has_kvm() && kvm_refuses_listed_register())
        return fail(
            error, ERROR_PRECONDITION,
            "Firecracker cannot save a guest on this kernel's KVM; boot Linux 6.1 or later");
    char *version = said + strlen(label);
    version[strcspn(version, "\n")] = '\0';
    return strverscmp(version, OLDEST) >= 0 ||
           fail(error, ERROR_PRECONDITION, "%s is %s, and " OLDEST " or later is needed", path,
                said);
}

static char *make_bundle(const char *program_path, GError **error)
{
    return bundle_make((const BundleFile[]){{"program", program_path}, {0}}, error);
}

static void add_arguments(G_GNUC_UNUSED const Vm *vm, GStrvBuilder *arguments)
{
    g_strv_builder_add_many(arguments, "--api-sock", "/" VM_CONTROL_SOCKET, "--level", "Error",
                            NULL);
}

static bool exchange(Stream *control, HttpHead *request, const char *body, int64_t timeout,
                     GError **error)
{
    Deadline deadline = deadline_in(timeout);
    g_autoptr(HttpHead) response = http_call(control, request, body, strlen(body), deadline, error);
    if (!response)
        return false;
    if (response->status == 204)
        return true;
    HttpBody reader = http_body_of_response(control, response, request->method);
    g_autoptr(GBytes) fault = http_body_read_all(&reader, REPLY_MAX, deadline, error);
    return fault &&
           fail(error, ERROR_INTERNAL, "%.500s", (const char *)g_bytes_get_data(fault, NULL));
}

/* Takes `body`. */
static bool call_within(Vm *vm, const char *method, const char *target, json_t *body,
                        int64_t timeout, GError **error)
{
    g_autofree char *text = json_format(body);
    json_decref(body);
    g_autoptr(HttpHead) request = http_request_new(method, target);
    http_header_add(request, "Host", "localhost");
    http_header_add(request, "Content-Type", "application/json");
    Stream *control = vm_control(vm, error);
    if (control && exchange(control, request, text, timeout, error))
        return true;
    vm_drop_control(vm);
    return fail_prefix(error, "Firecracker, %s %s", method, target);
}

static bool put(Vm *vm, const char *target, json_t *body, GError **error)
{
    return call_within(vm, "PUT", target, body, VM_CONTROL_TIMEOUT, error);
}

static json_t *disk_limits(void)
{
    return json_pack("{s:{s:I, s:i}, s:{s:I, s:i}}", "bandwidth", "size",
                     MIB(worker_settings.disk_mib_per_second), "refill_time", 1000, "ops", "size",
                     worker_settings.disk_iops, "refill_time", 1000);
}

/* `name` is that of the drive and of its file. */
static bool add_drive(Vm *vm, const char *name, bool is_writable, GError **error)
{
    g_autofree char *target = g_strconcat("/drives/", name, NULL);
    return put(vm, target,
               json_pack("{s:s, s:s+, s:b, s:b, s:s, s:o}", "drive_id", name, "path_on_host", "/",
                         name, "is_root_device", false, "is_read_only", !is_writable, "cache_type",
                         is_writable ? "Writeback" : "Unsafe", "rate_limiter", disk_limits()),
               error);
}

static bool add_interface(Vm *vm, const char *tap, const char *mac, GError **error)
{
    g_autofree char *target = g_strconcat("/network-interfaces/", tap, NULL);
    return put(
        vm, target,
        json_pack("{s:s, s:s, s:s}", "iface_id", tap, "host_dev_name", tap, "guest_mac", mac),
        error);
}

static bool boot(Vm *vm, GError **error)
{
    g_autofree char *arguments = hardware_kernel_arguments(&vm->machine, vm->ceiling);
    return put(vm, "/machine-config",
               json_pack("{s:I, s:I, s:b}", "vcpu_count", vm->ceiling.vcpu, "mem_size_mib",
                         vm->ceiling.memory_mib, "track_dirty_pages", true),
               error) &&
           put(vm, "/cpu-config", cpu_template_for_firecracker(machines_cpu_template()), error) &&
           put(vm, "/boot-source",
               json_pack("{s:s, s:s, s:s+}", "kernel_image_path", "/" VM_KERNEL, "initrd_path",
                         "/" VM_INITRAMFS, "boot_args", arguments, " reboot=k"),
               error) &&
           add_drive(vm, VM_DISK, true, error) && add_drive(vm, VM_MODULES, false, error) &&
           add_interface(vm, LINK_WORKLOAD_TAP, LINK_WORKLOAD_GUEST_MAC, error) &&
           add_interface(vm, LINK_AGENT_TAP, LINK_AGENT_GUEST_MAC, error) &&
           put(vm, "/balloon",
               json_pack("{s:i, s:b, s:b}", "amount_mib", 0, "deflate_on_oom", true,
                         "free_page_reporting", true),
               error) &&
           put(vm, "/actions", json_pack("{s:s}", "action_type", "InstanceStart"), error);
}

static bool restore(Vm *vm, GError **error)
{
    /* The snapshot holds the disk limits of the day it was made. */
    return put(vm, "/snapshot/load",
               json_pack("{s:s, s:{s:s, s:s}, s:b, s:b}", "snapshot_path", "/" VM_STATE,
                         "mem_backend", "backend_type", "File", "backend_path", "/" VM_MEMORY,
                         "track_dirty_pages", true, "resume_vm", true),
               error) &&
           call_within(vm, "PATCH", "/drives/" VM_DISK,
                       json_pack("{s:s, s:o}", "drive_id", VM_DISK, "rate_limiter", disk_limits()),
                       VM_CONTROL_TIMEOUT, error);
}

static bool set_paused(Vm *vm, bool is_paused, GError **error)
{
    return call_within(vm, "PATCH", "/vm",
                       json_pack("{s:s}", "state", is_paused ? "Paused" : "Resumed"),
                       VM_CONTROL_TIMEOUT, error);
}

/* It measures a disk when it opens it. */
static bool announce_disk_size(Vm *vm, G_GNUC_UNUSED int64_t size, GError **error)
{
    return call_within(vm, "PATCH", "/drives/" VM_DISK,
                       json_pack("{s:s, s:s}", "drive_id", VM_DISK, "path_on_host", "/" VM_DISK),
                       VM_CONTROL_TIMEOUT, error);
}

/* The VMM writes to a file of its own, never to the snapshot, which it could later change. It
 * forgets a page once it has written it there, and remembers all if a write fails. */
static bool save(Vm *vm, bool needs_all_pages, MemoryWriter *memory, GError **error)
{
    g_autofree char *path = jail_path(vm->jail, VM_DIFF);
    auto_fd int diff = file_open(path, O_RDWR, 0, error);
    if (diff < 0)
        return false;
    g_autoptr(GError) cause = NULL;
    if (call_within(vm, "PUT", "/snapshot/create",
                    json_pack("{s:s, s:s, s:s}", "snapshot_type", needs_all_pages ? "Full" : "Diff",
                              "snapshot_path", "/" VM_SAVED_STATE, "mem_file_path", "/" VM_DIFF),
                    SAVE_TIMEOUT, &cause))
        return memory_writer_take_dump(memory, diff, error);
    /* After any other failure, such as that of its fsync, the file may lack what it has forgotten.
     */
    vm->has_lost_track = needs_all_pages || !strstr(cause->message, "Cannot write memory file");
    if (needs_all_pages)
        (void)!ftruncate(diff, 0);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

const Runtime runtime_firecracker = {
    .name = "firecracker",
    .program = "firecracker",
    .writes_diffs = true,
    .check_program = check_program,
    .make_bundle = make_bundle,
    .add_arguments = add_arguments,
    .boot = boot,
    .restore = restore,
    .set_paused = set_paused,
    .announce_disk_size = announce_disk_size,
    .save = save,
};
