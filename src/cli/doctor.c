#include "api/database.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/portable.h"
#include "base/socket.h"
#include "base/tool.h"
#include "cli/common/output.h"
#include "cli/daemon/options.h"
#include "cli/daemon/settings_check.h"
#include "cli/verbs.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "cluster/settings.h"
#include "model/host_kind.h"
#include "worker/jail/cgroup.h"
#include "worker/runtime/machine.h"
#include "worker/settings.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"
#include "worker/template/debian.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#define TEXT_MAX MIB(64)
#define UNPACK_AGAIN "Unpack the whole archive again."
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

/* A file of the host or of its kernel; empty if it cannot be read. */
static char *read_text(const char *path)
{
    return file_read(path, TEXT_MAX, NULL, NULL) ?: g_strdup("");
}

static bool file_matches(const char *path, const char *pattern)
{
    g_autofree char *text = read_text(path);
    return g_regex_match_simple(pattern, text, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

static Finding check_kernel(void)
{
    struct utsname host;
    uname(&host);
    if (machine_linux_version() < LINUX_VERSION(5, 15))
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

static bool is_dynamic(const char *program)
{
    char head[4096];
    auto_fd int fd = open(program, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, head, sizeof head);
    return size > 0 && memmem(head, (size_t)size, PORTABLE_LOADER, strlen(PORTABLE_LOADER));
}

static Finding check_runtime(void)
{
    const char *wanted = worker_settings.runtime;
    const char *install =
        "Put the official `firecracker` program on PATH; scripts/fetch-firecracker gets it.";
    g_autofree char *firecracker = machine_find_program(&runtime_firecracker);
    g_autofree char *qemu = machine_find_program(&runtime_qemu);
    bool may_use_firecracker = machine_has_kvm() && g_strcmp0(wanted, runtime_qemu.name) != 0;
    g_autoptr(GError) unfit = NULL;
    if (firecracker && may_use_firecracker &&
        runtime_firecracker.check_program(firecracker, &unfit))
        return is_dynamic(firecracker) ? WARNING(install,
                                                 "%s is not the official static build, so it may "
                                                 "lack Firecracker's own filter of system calls",
                                                 firecracker)
                                       : OK("%s", firecracker);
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

/* Such a kernel moves a thread between cgroups for each new VM, and waits long for the lock. */
static Finding check_tuning(void)
{
    unsigned version = machine_linux_version();
    if (machine_has_kvm() && version >= LINUX_VERSION(6, 0) && version < LINUX_VERSION(6, 12) &&
        !file_matches("/sys/module/kvm/parameters/nx_huge_pages", "never") &&
        !file_matches("/proc/self/mounts", "favordynmods"))
        return WARNING("mount -o remount,favordynmods /sys/fs/cgroup; with cgroup v1, boot with "
                       "cgroup_favordynmods=true",
                       "this kernel's KVM is slow to make a VM");
    return OK("nothing known slows the start of a VM");
}

static Finding check_programs(void)
{
    static const struct {
        const char *name, *package;
        bool makes_guests; /* which the portable archive brings ready-made */
    } programs[] = {
        {"depmod", "kmod"},
        {"lz4", "lz4"},
        {"mke2fs", "e2fsprogs"},
        {"mkfs.btrfs", "btrfs-progs"},
        {"mmdebstrap", "mmdebstrap", true},
        {"mount", "mount"},
        {"xz", "xz-utils"},
        {"zstd", "zstd"},
    };
    g_autofree char *archive = portable_path("");
    g_autoptr(GString) missing = g_string_new(NULL);
    g_autoptr(GString) remedy = g_string_new("apt install");
    for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
        g_autofree char *path = tool_find(programs[i].name);
        if (path || (archive && programs[i].makes_guests))
            continue;
        g_string_append_printf(missing, " %s", programs[i].name);
        g_string_append_printf(remedy, " %s", programs[i].package);
    }
    if (missing->len > 0)
        return FAILED(archive ? UNPACK_AGAIN : remedy->str, "missing:%s", missing->str);
    if (!archive)
        return file_exists(DEBIAN_KEYRING)
                   ? OK("all are installed")
                   : FAILED("apt install debian-archive-keyring", "missing: " DEBIAN_KEYRING);
    g_autofree char *seed = portable_path(PORTABLE_SEED);
    g_autofree char *kernel = portable_path(PORTABLE_KERNEL "/vmlinux");
    return file_exists(seed) && file_exists(kernel)
               ? OK("from the portable archive in %s", archive)
               : FAILED(UNPACK_AGAIN, "%s lacks the guest kernel or the seed", archive);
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
    /* Ubuntu's limit on user namespaces does not matter: the daemon is root, and makes none. */
    if (file_matches("/proc/self/attr/apparmor/current", "\\(enforce\\)$"))
        return WARNING("Run it unconfined: on the host, or in a privileged container.",
                       "an AppArmor profile confines this program, and may refuse its mounts");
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

/* The dialer resolves guests' names as any program of the host does. */
static Finding check_resolver(void)
{
    static const char path[] = "/etc/resolv.conf";
    const char *start =
        "systemctl enable --now systemd-resolved, or name a server in /etc/resolv.conf.";
    if (!file_exists(path))
        return WARNING(start, "%s is missing, so guests can reach few hosts by name", path);
    if (file_matches(path, "^nameserver\\s+127\\.0\\.0\\.53\\s*$") &&
        !file_exists("/run/systemd/resolve/io.systemd.Resolve"))
        return WARNING(start, "%s names systemd-resolved, which is not running", path);
    return OK("guests' names are resolved as the host's are");
}

/* The port of `address`, if other machines are meant to reach it and no rule of ufw names it. */
static int port_behind_ufw(const char *address)
{
    int port = 0;
    g_autofree char *host = socket_address_split(address, &port);
    g_autofree char *rule = g_strdup_printf("--dports? ([\\d,:]*,)?%d\\b", port);
    return host && !endpoint_is_loopback(host) && !file_matches("/etc/ufw/user.rules", rule) ? port
                                                                                             : 0;
}

/* A guest's packets stay in its own namespace, so Docker's and ufw's rules for forwarding never
 * see them. Only the daemon's own ports and connections meet the host's firewall. */
static Finding check_firewall(void)
{
    static const char policies[] = "/etc/default/ufw";
    if (!file_matches("/etc/ufw/ufw.conf", "^ENABLED=\"?yes"))
        return OK("ufw is off");
    int port = cluster_role_is("worker") ? 0 : port_behind_ufw(daemon_listen_address);
    if (!port && cluster_settings.role)
        port = port_behind_ufw(cluster_settings.listen);
    g_autofree char *allow = g_strdup_printf("ufw allow %d/tcp", port);
    if (port && !file_matches(policies, "^DEFAULT_INPUT_POLICY=\"?ACCEPT"))
        return WARNING(allow, "no rule of ufw opens port %d to other machines", port);
    if (file_matches(policies, "^DEFAULT_OUTPUT_POLICY=\"?(DROP|REJECT)"))
        return WARNING("`ufw allow out` to what guests may reach.",
                       "ufw stops outgoing connections, and guests' are among them");
    return OK("ufw lets the daemon work");
}

static Finding check_trust(void)
{
    const char *path = portable_certificates();
    return file_exists(path)
               ? OK("%s", path)
               : WARNING("Install ca-certificates, or name a bundle in SSL_CERT_FILE.",
                         "the host has no certificate authorities, so HTTPS to registries and "
                         "from the gateway fails");
}

/* The state directory, or the folder in which it would be made. */
static char *nearest_folder(void)
{
    char *folder = g_canonicalize_filename(worker_settings.state_dir, NULL);
    while (access(folder, F_OK) < 0 && errno == ENOENT) {
        char *parent = g_path_get_dirname(folder);
        g_free(folder);
        folder = parent;
    }
    return folder;
}

static Finding check_pool(void)
{
    g_autofree char *folder = nearest_folder();
    if (!state_has("pool.img") && storage_has_reflinks(folder))
        return OK("%s has reflinks", folder);
    if (!file_matches("/proc/filesystems", "\\sbtrfs$") &&
        !tool_run(ARGV("modprobe", "--dry-run", "btrfs"), NULL, NULL, NULL))
        return FAILED("Name a --state-dir on XFS, or install the kernel's btrfs module.",
                      "%s has no reflinks, and the kernel has no btrfs", folder);
    if (!file_exists("/dev/loop-control"))
        return FAILED("modprobe loop, or name a --state-dir on XFS or btrfs.",
                      "%s has no reflinks, and there are no loop devices", folder);
    return OK("a btrfs image in %s", folder);
}

static Finding check_disk(void)
{
    g_autofree char *folder = nearest_folder();
    struct statvfs filesystem;
    if (statvfs(folder, &filesystem) < 0)
        return FAILED("Name another --state-dir.", "%s: %s", folder, g_strerror(errno));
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
    if (file_matches("/proc/sys/vm/overcommit_memory", "^2"))
        return WARNING("sysctl vm.overcommit_memory=0, and keep that in /etc/sysctl.d.",
                       "strict overcommit counts 8 GiB or more for each sandbox");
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

static Finding check_server(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Client) client = client_new(&error);
    if (client && client_check(client, &error))
        return OK("%s takes your key", client_url(client));
    /* Root asks whether this host is fit, perhaps just before starting that very server. */
    if (geteuid() == 0)
        return WARNING("Start the server, or check the address and the key.", "%s", error->message);
    return FAILED(error_is(error, ERROR_UNAUTHORIZED)
                      ? "Get a key from `space key add`, and give it to `space login URL`."
                      : "Check the address, and that the server runs. If its certificate is a "
                        "private one, name that in SSL_CERT_FILE.",
                  "%s", error->message);
}

static Finding check_host_unseen(void)
{
    return WARNING("If sandboxes are to run on this machine: sudo space doctor",
                   "only root can check it");
}

static bool is_root(void)
{
    return geteuid() == 0;
}

static bool runs_guests(void)
{
    return is_root() && !cluster_role_is("api");
}

static bool is_not_root(void)
{
    return !is_root();
}

static bool is_a_client(void)
{
    g_autofree char *login = endpoint_login_path();
    const char *variable = endpoint_login_override();
    return !is_root() || (variable ? g_str_equal(variable, "SPACE_API_URL") : file_exists(login));
}

/* Appends {check, result: ok|warning|failed, detail, remedy?} for each check. The daemon's settings
 * must have been read. */
static void host_checks_run(json_t *findings)
{
    static const struct {
        const char *name;
        Finding (*run)(void);
        bool (*applies)(void);
    } checks[] = {
        {"kernel", check_kernel, runs_guests},     {"kvm", check_kvm, runs_guests},
        {"tuning", check_tuning, runs_guests},     {"runtime", check_runtime, runs_guests},
        {"programs", check_programs, runs_guests}, {"cgroups", check_cgroups, runs_guests},
        {"jail", check_jail, runs_guests},         {"network", check_network, runs_guests},
        {"resolver", check_resolver, runs_guests}, {"firewall", check_firewall, is_root},
        {"trust", check_trust, is_root},           {"pool", check_pool, runs_guests},
        {"disk", check_disk, runs_guests},         {"memory", check_memory, runs_guests},
        {"settings", check_settings, is_root},     {"daemon", check_daemon, is_root},
        {"server", check_server, is_a_client},     {"host", check_host_unseen, is_not_root},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        if (!checks[i].applies())
            continue;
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
    if (!daemon_read_settings(
            settings,
            "Usage: space doctor [OPTIONS]\n\nChecks that this host can run "
            "sandboxes with these settings, and says how to mend each lack. "
            "Exits with 1 if it cannot. Without root, it checks the way to the server.",
            argv, &error))
        return daemon_report(error);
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
