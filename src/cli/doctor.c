#include "api/database.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/tool.h"
#include "cli/common/output.h"
#include "cli/daemon/options.h"
#include "cli/daemon/settings_check.h"
#include "cli/verbs.h"
#include "cluster/settings.h"
#include "worker/jail/cgroup.h"
#include "worker/runtime/machine.h"
#include "worker/settings.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <linux/version.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#define OLDEST_KERNEL KERNEL_VERSION(5, 15, 0)
/* The pool's first size, with room to build the seed and suspend a sandbox. */
#define LEAST_DISK MIB(6144)
#define LEAST_MEMORY MIB(2048)

/* What `space doctor` asks of the host. The checks change nothing on it. */

typedef struct {
    const char *result;
    char *detail;
    char *remedy;
} Finding;

#define OK(...) ((Finding){"ok", g_strdup_printf(__VA_ARGS__), NULL})
#define WARNING(remedy, ...) ((Finding){"warning", g_strdup_printf(__VA_ARGS__), g_strdup(remedy)})
#define FAILED(remedy, ...) ((Finding){"failed", g_strdup_printf(__VA_ARGS__), g_strdup(remedy)})

static bool state_has(const char *name)
{
    g_autofree char *path = path_join(worker_settings.state_dir, name);
    return file_exists(path);
}

static Finding check_kernel(void)
{
    struct utsname host;
    uname(&host);
    char *rest = NULL;
    guint64 major = g_ascii_strtoull(host.release, &rest, 10);
    if (KERNEL_VERSION(major, g_ascii_strtoull(rest + 1, NULL, 10), 0) < OLDEST_KERNEL)
        return FAILED("Boot Linux 5.15 or later.", "Linux %s is too old", host.release);
    return OK("Linux %s", host.release);
}

static Finding check_kvm(void)
{
    if (machine_has_kvm())
        return OK("guests run on KVM");
    const char *cause =
        file_exists("/dev/kvm")
            ? "/dev/kvm is of no use: it cannot be opened, or the CPU lacks VT-x and AMD-V"
            : "there is no /dev/kvm";
    const char *remedy = "Turn on virtualization in the firmware, or nested virtualization if this "
                         "is a VM, and `modprobe kvm-intel` or `kvm-amd`.";
    if (worker_settings.allow_emulation || state_has("allow-emulation"))
        return WARNING(remedy, "%s; guests are emulated, which is far slower and weaker", cause);
    g_autofree char *or_emulate =
        g_strconcat(remedy, " To try space without it: space init --allow-emulation", NULL);
    return FAILED(or_emulate, "%s", cause);
}

static Finding check_runtime(void)
{
    const char *wanted = worker_settings.runtime;
    const char *install = "Put the official `firecracker` program on PATH.";
    g_autofree char *firecracker = machine_find_program(&runtime_firecracker);
    g_autofree char *qemu = machine_find_program(&runtime_qemu);
    bool may_use_firecracker = machine_has_kvm() && g_strcmp0(wanted, runtime_qemu.name) != 0;
    g_autoptr(GError) unfit = NULL;
    if (firecracker && may_use_firecracker &&
        runtime_firecracker.check_program(firecracker, &unfit))
        return OK("%s", firecracker);
    if (unfit)
        return wanted || !qemu ? FAILED(install, "%s", unfit->message)
                               : WARNING(install, "%s; QEMU runs the guests", unfit->message);
    if (g_strcmp0(wanted, runtime_firecracker.name) == 0)
        return firecracker ? FAILED("Drop the runtime setting.", "Firecracker needs KVM")
                           : FAILED(install, "Firecracker is asked for, and not installed");
    if (!qemu)
        return FAILED("apt install qemu-system-x86", "QEMU is not installed");
    if (may_use_firecracker)
        return WARNING(install, "%s; Firecracker starts faster and exposes less", qemu);
    return OK("%s", qemu);
}

static Finding check_programs(void)
{
    static const struct {
        const char *name, *package;
    } programs[] = {
        {"depmod", "kmod"},           {"lz4", "lz4"},
        {"mke2fs", "e2fsprogs"},      {"mkfs.btrfs", "btrfs-progs"},
        {"mmdebstrap", "mmdebstrap"}, {"mount", "mount"},
        {"xz", "xz-utils"},           {"zstd", "zstd"},
    };
    g_autoptr(GString) missing = g_string_new("missing:");
    g_autoptr(GString) remedy = g_string_new("apt install");
    bool has_all = true;
    for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
        g_autofree char *path = tool_find(programs[i].name);
        if (path)
            continue;
        has_all = false;
        g_string_append_printf(missing, " %s", programs[i].name);
        g_string_append_printf(remedy, " %s", programs[i].package);
    }
    return has_all ? OK("all are installed") : FAILED(remedy->str, "%s", missing->str);
}

static Finding check_cgroups(void)
{
    const char *missing = cgroups_missing_controller();
    if (missing)
        return FAILED(
            "Mount cgroup v2 writable at /sys/fs/cgroup, and drop any cgroup_disable= from "
            "the kernel's command line.",
            "the %s controller is missing or read-only", missing);
    return OK("memory, CPU and tasks can be limited");
}

static Finding check_jail(void)
{
    g_autoptr(GError) error = NULL;
    if (!file_exists("/proc/sys/kernel/seccomp"))
        return FAILED("Boot a kernel with CONFIG_SECCOMP_FILTER.", "the kernel has no seccomp");
    if (!tool_run(
            ARGV("unshare", "--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup", "true"),
            NULL, NULL, &error))
        return FAILED(
            "Run on the host, or in a privileged container. The root of a chroot must be a "
            "mount point.",
            "%s", error->message);
    return OK("namespaces and seccomp work");
}

static Finding check_network(void)
{
    static const char trial[] = "table inet trial { chain trial { type filter hook prerouting "
                                "priority 0; meta l4proto tcp tproxy ip to :1; }; }";
    auto_fd int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (tun < 0)
        return FAILED("modprobe tun", "cannot open /dev/net/tun: %s", g_strerror(errno));
    g_autofree char *nft = tool_find("nft");
    g_autoptr(GError) error = NULL;
    if (!tool_run(ARGV("unshare", "--net", nft ? nft : "nft", trial), NULL, NULL, &error))
        return FAILED("Install nftables, and `modprobe nft_tproxy`.", "%s", error->message);
    return OK("taps and nftables' TPROXY work");
}

static Finding check_disk(void)
{
    g_autofree char *folder = g_canonicalize_filename(worker_settings.state_dir, NULL);
    struct statvfs filesystem;
    while (statvfs(folder, &filesystem) < 0) {
        if (errno != ENOENT)
            return FAILED("Name another --state-dir.", "%s: %s", folder, g_strerror(errno));
        char *parent = g_path_get_dirname(folder);
        g_free(folder);
        folder = parent;
    }
    const char *remedy = "Free some space, or name a --state-dir on another disk.";
    int64_t room = (int64_t)(filesystem.f_bavail * filesystem.f_frsize);
    g_autofree char *size = g_format_size_full(room, G_FORMAT_SIZE_IEC_UNITS);
    if (filesystem.f_flag & ST_RDONLY)
        return FAILED("Name another --state-dir.", "%s is read-only", folder);
    if (room >= LEAST_DISK)
        return OK("%s free in %s", size, folder);
    return state_has("pool")
               ? WARNING(remedy, "only %s free in %s", size, folder)
               : FAILED(remedy, "%s free in %s; setting up takes 6 GiB", size, folder);
}

static Finding check_memory(void)
{
    struct sysinfo host;
    sysinfo(&host);
    int64_t total = (int64_t)host.totalram * host.mem_unit;
    g_autofree char *size = g_format_size_full(total, G_FORMAT_SIZE_IEC_UNITS);
    return total >= LEAST_MEMORY
               ? OK("%s", size)
               : WARNING("Give the host 2 GiB or more.", "%s holds few sandboxes, or none", size);
}

/* 0 if none is running. */
static pid_t daemon_pid(void)
{
    g_autofree char *path = path_join(worker_settings.state_dir, "lock");
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock holder = {.l_type = F_WRLCK, .l_start = STATE_LOCK_DAEMON, .l_len = 1};
    bool is_held = fd >= 0 && fcntl(fd, F_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
    /* One in another PID namespace has no number here. */
    return is_held ? holder.l_pid ?: -1 : 0;
}

static Finding check_settings(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *data_dir = path_join(worker_settings.state_dir, "api");
    if (settings_check(daemon_pid() != 0, &error) &&
        (cluster_role_is("worker") || database_try(data_dir, &error)))
        return OK("the daemon can start with them");
    return FAILED("Mend this before you restart. Give doctor the variables that the service has.",
                  "%s", error->message);
}

static Finding check_daemon(void)
{
    pid_t pid = daemon_pid();
    if (pid)
        return OK("running as process %d", pid);
    return WARNING("systemctl start space, or: space serve", "not running in %s",
                   worker_settings.state_dir);
}

/* Appends {check, result: ok|warning|failed, detail, remedy?} for each check. The daemon's settings
 * must have been read. */
static void host_checks_run(json_t *findings)
{
    static const struct {
        const char *name;
        Finding (*run)(void);
    } checks[] = {
        {"kernel", check_kernel},     {"kvm", check_kvm},         {"runtime", check_runtime},
        {"programs", check_programs}, {"cgroups", check_cgroups}, {"jail", check_jail},
        {"network", check_network},   {"disk", check_disk},       {"memory", check_memory},
        {"settings", check_settings}, {"daemon", check_daemon},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        Finding finding = checks[i].run();
        g_autofree char *detail = finding.detail;
        g_autofree char *remedy = finding.remedy;
        json_array_append_new(findings, json_pack("{s:s, s:s, s:o, s:o}", "check", checks[i].name,
                                                  "result", finding.result, "detail",
                                                  json_text(detail), "remedy", json_text(remedy)));
    }
}

static bool as_json;

static const Setting settings[] = {
    {"json", SETTING_BOOL, &as_json, "Print the findings as JSON", .is_not_in_file = true},
    {0},
};

static void print_finding(const json_t *finding)
{
    g_autofree char *detail = log_escape(json_get_string(finding, "detail"));
    const char *remedy = json_get_string(finding, "remedy");
    printf("%-9s%-10s%s\n", json_get_string(finding, "result"), json_get_string(finding, "check"),
           detail);
    if (remedy)
        printf("%19s-> %s\n", "", remedy);
}

int verb_doctor(char **argv)
{
    g_autoptr(GError) error = NULL;
    if (!daemon_read_settings(settings,
                              "Usage: space doctor [OPTIONS]\n\nChecks that this host can run "
                              "sandboxes with these settings, and says how to mend each lack. "
                              "Exits with 1 if it cannot.",
                              argv, &error))
        return daemon_report(error);
    if (geteuid() != 0) {
        output_note("this needs root; run it with sudo");
        return EXIT_FAILURE;
    }
    auto_json json_t *findings = json_array();
    host_checks_run(findings);
    int status = EXIT_SUCCESS;
    size_t index = 0;
    const json_t *finding = NULL;
    json_array_foreach (findings, index, finding) {
        if (!as_json)
            print_finding(finding);
        if (g_str_equal(json_get_string(finding, "result"), "failed"))
            status = EXIT_FAILURE;
    }
    if (as_json)
        output_json(findings);
    return status;
}
