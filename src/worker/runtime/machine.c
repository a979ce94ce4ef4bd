#include "worker/runtime/machine.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/portable.h"
#include "base/tool.h"
#include "model/host_kind.h"
#include "worker/settings.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"

#include <cpuid.h>
#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>

#define CPUID_VMX (1U << 5)
#define CPUID_SVM (1U << 2)
#define CPUID_XSAVE_LEAF 0xd

/* Best first. */
static const Runtime *const runtimes[] = {&runtime_firecracker, &runtime_qemu};
static Machine machines[G_N_ELEMENTS(runtimes)];
static size_t machine_count;
static CpuTemplate cpu_template;

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Registers;

static Registers ask_cpu(unsigned leaf)
{
    Registers answer = {0};
    __get_cpuid_count(leaf, 0, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer;
}

unsigned machine_linux_version(void)
{
    struct utsname host;
    uname(&host);
    char *rest = NULL;
    guint64 major = g_ascii_strtoull(host.release, &rest, 10);
    return LINUX_VERSION(major, g_ascii_strtoull(rest + 1, NULL, 10));
}

static void describe_host(Machine *machine)
{
    Registers maker = ask_cpu(0);
    /* With the stepping, which is all that tells Skylake from Cascade Lake and its instructions. */
    g_snprintf(machine->cpu, sizeof machine->cpu, "%.4s%.4s%.4s %x", (char *)&maker.ebx,
               (char *)&maker.edx, (char *)&maker.ecx, ask_cpu(1).eax);
    machine->xsave_features = ask_cpu(CPUID_XSAVE_LEAF).eax;
    machine->linux_version = machine_linux_version();
    if (g_strcmp0(cpu_template.runtime, machine->runtime->name) == 0)
        g_strlcpy(machine->cpu_template, cpu_template.name, sizeof machine->cpu_template);
}

static HostKind kind_of(const Machine *machine)
{
    HostKind kind = {machine->is_emulated, .linux_version = machine->linux_version,
                     .xsave_features = machine->xsave_features};
    g_strlcpy(kind.cpu, machine->cpu, sizeof kind.cpu);
    g_strlcpy(kind.cpu_template, machine->cpu_template, sizeof kind.cpu_template);
    return kind;
}

/* /dev/kvm alone proves nothing: without the CPU's support, a stock kernel does not boot on it. */
bool machine_has_kvm(void)
{
    auto_fd int device = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    return device >= 0 && (ask_cpu(1).ecx & CPUID_VMX || ask_cpu(0x80000001).ecx & CPUID_SVM);
}

static bool emulation_is_allowed(void)
{
    g_autofree char *consent = state_path("allow-emulation");
    return file_exists(consent);
}

bool machines_check_accelerator(GError **error)
{
    g_autofree char *consent = state_path("allow-emulation");
    if (worker_settings.allow_emulation && !file_write(consent, "", 0, 0644, error))
        return false;
    return machine_has_kvm() || emulation_is_allowed() ||
           fail(error, ERROR_PRECONDITION,
                "this host has no working KVM. Enable it, or pass --allow-emulation: emulated "
                "guests are far slower, and their boundary is weaker");
}

static const Runtime *runtime_named(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(runtimes); i++)
        if (g_strcmp0(runtimes[i]->name, name) == 0)
            return runtimes[i];
    return NULL;
}

char *machine_find_program(const Runtime *runtime)
{
    g_autofree char *beside_us = program_beside_ours(runtime->program);
    g_autofree char *own = g_find_program_in_path(beside_us);
    g_autofree char *on_path = tool_find(runtime->program);
    /* An outdated one on PATH must not hide the one that we were packaged with. */
    bool prefers_own =
        own && (!on_path || (runtime->check_program && !runtime->check_program(on_path, NULL)));
    return prefers_own ? g_steal_pointer(&own) : g_steal_pointer(&on_path);
}

/* One for the other runtime would leave most guests without it. */
static bool check_template_applies(GError **error)
{
    const char *runtime = machines[0].runtime->name;
    return !cpu_template.runtime || g_str_equal(cpu_template.runtime, runtime) ||
           fail(error, ERROR_PRECONDITION, "the cpu-template is one for %s, and guests run on %s",
                cpu_template.runtime, runtime);
}

const CpuTemplate *machines_cpu_template(void)
{
    return &cpu_template;
}

bool machines_find(const char *kernel, GError **error)
{
    const char *wanted = worker_settings.runtime;
    if (wanted && !runtime_named(wanted))
        return fail(error, ERROR_INVALID, "runtime must be firecracker or qemu, not `%s`", wanted);
    if (!cpu_template_load(worker_settings.cpu_template, &cpu_template, error))
        return false;
    bool is_emulated = !machine_has_kvm();
    machine_count = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(runtimes); i++) {
        const Runtime *runtime = runtimes[i];
        g_autofree char *program = machine_find_program(runtime);
        if (!program || (is_emulated && !runtime->can_emulate) ||
            (wanted && runtime != runtime_named(wanted)))
            continue;
        g_autoptr(GError) unfit = NULL;
        if (runtime->check_program && !runtime->check_program(program, &unfit)) {
            if (wanted)
                return fail(error, ERROR_PRECONDITION, "%s", unfit->message);
            log_warning("not using %s: %s", runtime->name, unfit->message);
            continue;
        }
        g_autofree char *bundle = runtime->make_bundle(program, error);
        if (!bundle)
            return fail_prefix(error, "%s", runtime->name);
        Machine *machine = &machines[machine_count++];
        *machine = (Machine){runtime, is_emulated};
        g_strlcpy(machine->bundle, bundle, sizeof machine->bundle);
        g_strlcpy(machine->kernel, kernel, sizeof machine->kernel);
        describe_host(machine);
    }
    if (machine_count > 0)
        return check_template_applies(error);
    if (is_emulated && wanted && !runtime_named(wanted)->can_emulate)
        return fail(error, ERROR_PRECONDITION, "%s needs KVM, which this host lacks", wanted);
    return fail(error, ERROR_PRECONDITION, "%s is not installed",
                wanted ? runtime_named(wanted)->program : runtime_qemu.program);
}

const Machine *machine_choose(const char *runtime_name, GError **error)
{
    for (size_t i = 0; i < machine_count; i++)
        if (!runtime_name || machines[i].runtime == runtime_named(runtime_name))
            return &machines[i];
    if (worker_settings.substitute_runtime)
        return &machines[0];
    const Runtime *runtime = runtime_named(runtime_name);
    const char *reason = "it is not installed or not enabled";
    if (!runtime)
        reason = "it is not supported";
    else if (machines[0].is_emulated && !runtime->can_emulate)
        reason = "it needs KVM";
    error_set(error, ERROR_PRECONDITION, "this host lacks the runtime `%s`: %s. It has %s",
              runtime_name, reason, machines[0].runtime->name);
    error_add_detail(error, "reason", "runtime_unavailable");
    return NULL;
}

const Machine *machine_successor(const Machine *machine)
{
    const Machine *same = machine_choose(machine->runtime->name, NULL);
    return same ? same : &machines[0];
}

bool machine_equal(const Machine *one, const Machine *other)
{
    return one->runtime == other->runtime && one->is_emulated == other->is_emulated &&
           g_str_equal(one->bundle, other->bundle) && g_str_equal(one->kernel, other->kernel) &&
           g_str_equal(one->cpu, other->cpu) && g_str_equal(one->cpu_template, other->cpu_template);
}

bool machine_is_current(const Machine *machine)
{
    for (size_t i = 0; i < machine_count; i++)
        if (machine_equal(machine, &machines[i]))
            return true;
    return false;
}

void machine_note_save(Machine *machine)
{
    machine->linux_version = machine_linux_version();
}

bool machine_check_usable(const Machine *machine, GError **error)
{
    HostKind origin = kind_of(machine);
    HostKind host = kind_of(&machines[0]);
    if (origin.is_emulated && !host.is_emulated)
        host.is_emulated = emulation_is_allowed();
    if (!host_kind_check(&origin, &host, error))
        return false;
    if (machine_is_current(machine))
        return true;
    g_autofree char *bundle = pool_path("bundles", machine->bundle);
    g_autofree char *kernel = pool_path("kernels", machine->kernel);
    return (file_exists(bundle) && file_exists(kernel)) ||
           fail(error, ERROR_PRECONDITION, "the %s build or the kernel that it needs is missing",
                machine->runtime->name);
}

const char *machine_accelerator(const Machine *machine)
{
    return machine->is_emulated ? "tcg" : "kvm";
}

char *machine_kind(const Machine *machine)
{
    HostKind kind = kind_of(machine);
    return host_kind_format(&kind);
}

Shape machine_default_shape(const Machine *machine)
{
    return (Shape){.vcpu = machine->is_emulated ? 1 : 2, .memory_mib = 1024, .disk_mib = 8192};
}

json_t *machine_to_json(const Machine *machine)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:I, s:I}", "runtime", machine->runtime->name,
                     "accelerator", machine_accelerator(machine), "bundle", machine->bundle,
                     "kernel", machine->kernel, "cpu", machine->cpu, "cpu_template",
                     machine->cpu_template, "linux_version", (json_int_t)machine->linux_version,
                     "xsave_features", (json_int_t)machine->xsave_features);
}

bool machine_read(const json_t *json, Machine *ret, GError **error)
{
    const Runtime *runtime = runtime_named(json_get_string(json, "runtime"));
    const char *bundle = json_get_string(json, "bundle");
    const char *kernel = json_get_string(json, "kernel");
    const char *cpu = json_get_string(json, "cpu");
    if (!runtime || !digest_is_valid(bundle) || !digest_is_valid(kernel) || !cpu)
        return fail(error, ERROR_INVALID, "the machine is not properly described");
    *ret = (Machine){runtime, g_strcmp0(json_get_string(json, "accelerator"), "tcg") == 0};
    g_strlcpy(ret->bundle, bundle, sizeof ret->bundle);
    g_strlcpy(ret->kernel, kernel, sizeof ret->kernel);
    g_strlcpy(ret->cpu, cpu, sizeof ret->cpu);
    g_strlcpy(ret->cpu_template, json_get_string(json, "cpu_template") ?: "",
              sizeof ret->cpu_template);
    ret->linux_version = (unsigned)json_get_int(json, "linux_version");
    ret->xsave_features = (unsigned)json_get_int(json, "xsave_features");
    return true;
}
