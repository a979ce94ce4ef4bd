#include "docker/container/spec.h"

#include "base/tool.h"
#include "docker/members.h"
#include "model/duration.h"
#include "model/service.h"

#define MEMORY_MIB_MIN 512
#define NANO 1000000000
#define DEFAULT_CPU_PERIOD 100000

static const Codec config_codec = CODEC(
    ContainerConfig, FIELD_AS(ContainerConfig, image, "Image"),
    FIELD_AS(ContainerConfig, user, "User"), FIELD_AS(ContainerConfig, workdir, "WorkingDir"),
    FIELD_AS(ContainerConfig, hostname, "Hostname"),
    FIELD_AS(ContainerConfig, stop_signal, "StopSignal"),
    FIELD_AS(ContainerConfig, entrypoint, "Entrypoint"), FIELD_AS(ContainerConfig, cmd, "Cmd"),
    FIELD_AS(ContainerConfig, env, "Env"), FIELD_AS(ContainerConfig, labels, "Labels"),
    FIELD_AS(ContainerConfig, exposed_ports, "ExposedPorts"),
    FIELD_AS(ContainerConfig, volumes, "Volumes"),
    FIELD_AS(ContainerConfig, health_check, "Healthcheck"),
    FIELD_AS(ContainerConfig, stop_timeout, "StopTimeout"),
    FIELD_AS(ContainerConfig, has_terminal, "Tty"),
    FIELD_AS(ContainerConfig, has_stdin, "OpenStdin"),
    FIELD_AS(ContainerConfig, closes_stdin, "StdinOnce"),
    FIELD_AS(ContainerConfig, is_network_disabled, "NetworkDisabled"));

static const Codec restart_codec = CODEC(HostRestart, FIELD_AS(HostRestart, name, "Name"),
                                         FIELD_AS(HostRestart, max_retries, "MaximumRetryCount"));

static const Codec host_codec = CODEC(
    HostConfig, FIELD_AS(HostConfig, network_mode, "NetworkMode"),
    FIELD_AS(HostConfig, binds, "Binds"), FIELD_AS(HostConfig, mounts, "Mounts"),
    FIELD_AS(HostConfig, tmpfs, "Tmpfs"), FIELD_AS(HostConfig, volumes_from, "VolumesFrom"),
    FIELD_AS(HostConfig, port_bindings, "PortBindings"),
    FIELD_AS(HostConfig, extra_hosts, "ExtraHosts"), FIELD_AS(HostConfig, sysctls, "Sysctls"),
    FIELD_NESTED(HostConfig, restart, "RestartPolicy", &restart_codec),
    FIELD_AS(HostConfig, removes_itself, "AutoRemove"),
    FIELD_AS(HostConfig, publishes_all, "PublishAllPorts"), FIELD_AS(HostConfig, memory, "Memory"),
    FIELD_AS(HostConfig, nano_cpus, "NanoCpus"), FIELD_AS(HostConfig, cpu_quota, "CpuQuota"),
    FIELD_AS(HostConfig, cpu_period, "CpuPeriod"));

static const Codec spec_codec = CODEC(
    ContainerSpec, FIELD_AS(ContainerSpec, config_json, "config"),
    FIELD_AS(ContainerSpec, host_json, "host_config"),
    FIELD_NESTED(ContainerSpec, config, "config", &config_codec),
    FIELD_NESTED(ContainerSpec, host, "host_config", &host_codec), FIELD(ContainerSpec, image_id),
    FIELD(ContainerSpec, created_at), FIELD(ContainerSpec, mounts));

static const Member config_members[] = {
    {"Hostname", MEMBER_STRING},
    {"Domainname", MEMBER_STRING},
    {"User", MEMBER_STRING},
    {"WorkingDir", MEMBER_STRING},
    {"StopSignal", MEMBER_STRING},
    {"StopTimeout", MEMBER_INT},
    {"Tty", MEMBER_BOOL},
    {"OpenStdin", MEMBER_BOOL},
    {"StdinOnce", MEMBER_BOOL},
    {"AttachStdin", MEMBER_BOOL},
    {"AttachStdout", MEMBER_BOOL},
    {"AttachStderr", MEMBER_BOOL},
    {"NetworkDisabled", MEMBER_BOOL},
    {"Env", MEMBER_STRINGS},
    {"Cmd", MEMBER_STRINGS},
    {"Entrypoint", MEMBER_STRINGS},
    {"Labels", MEMBER_STRING_MAP},
    {"Volumes", MEMBER_OBJECT},
    {"ExposedPorts", MEMBER_OBJECT},
    {"Healthcheck", MEMBER_OBJECT},
    {"HostConfig", MEMBER_OBJECT},
    {"NetworkingConfig", MEMBER_OBJECT},
    {0},
};

static const Member health_members[] = {
    {"Test", MEMBER_STRINGS},
    {"Interval", MEMBER_INT},
    {"Timeout", MEMBER_INT},
    {"StartPeriod", MEMBER_INT},
    {"StartInterval", MEMBER_INT},
    {"Retries", MEMBER_INT},
    {0},
};

static const Member host_members[] = {
    {"NetworkMode", MEMBER_STRING},
    {"Binds", MEMBER_STRINGS},
    {"Mounts", MEMBER_ARRAY},
    {"Tmpfs", MEMBER_STRING_MAP},
    {"VolumesFrom", MEMBER_STRINGS},
    {"PortBindings", MEMBER_OBJECT},
    {"ExtraHosts", MEMBER_STRINGS},
    {"Sysctls", MEMBER_STRING_MAP},
    {"RestartPolicy", MEMBER_OBJECT},
    {"LogConfig", MEMBER_OBJECT},
    {"AutoRemove", MEMBER_BOOL},
    {"PublishAllPorts", MEMBER_BOOL},
    {"Memory", MEMBER_INT},
    {"NanoCpus", MEMBER_INT},
    {"CpuQuota", MEMBER_INT},
    {"CpuPeriod", MEMBER_INT},
    {0},
};

static const Member restart_members[] = {
    {"Name", MEMBER_STRING}, {"MaximumRetryCount", MEMBER_INT}, {0}};

typedef struct {
    const char *key, *option, *reason; /* a NULL key ends a table */
} Unsupported;

#define NO_DEVICES "a microVM has none of the host's devices"
#define GATEWAY_DNS "a sandbox's gateway answers its look-ups"

static const Unsupported refused[] = {
    {"Devices", "--device", NO_DEVICES},
    {"DeviceRequests", "--gpus", NO_DEVICES},
    {"Links", "--link", "put both containers on one network"},
    {"Dns", "--dns", GATEWAY_DNS},
    {"DnsSearch", "--dns-search", GATEWAY_DNS},
    {"DnsOptions", "--dns-option", GATEWAY_DNS},
    {"VolumeDriver", "--volume-driver", "volumes lie on the space server"},
    {"GroupAdd", "--group-add", "a user has the groups that the image's /etc/group gives it"},
    {0},
};

#define VM_CONFINES "the VM confines the container, and its root has every right inside"
#define VM_LIMITS "the VM's CPUs, memory and disk are the container's limits"

static const Unsupported ineffective[] = {
    {"ReadonlyRootfs", "--read-only", VM_CONFINES},
    {"CapDrop", "--cap-drop", VM_CONFINES},
    {"SecurityOpt", "--security-opt", VM_CONFINES},
    {"PidsLimit", "--pids-limit", VM_LIMITS},
    {"CpuShares", "--cpu-shares", VM_LIMITS},
    {"CpusetCpus", "--cpuset-cpus", VM_LIMITS},
    {"CgroupParent", "--cgroup-parent", VM_LIMITS},
    {"BlkioWeight", "--blkio-weight", VM_LIMITS},
    {"BlkioWeightDevice", "--blkio-weight-device", VM_LIMITS},
    {"BlkioDeviceReadBps", "--device-read-bps", VM_LIMITS},
    {"BlkioDeviceWriteBps", "--device-write-bps", VM_LIMITS},
    {"BlkioDeviceReadIOps", "--device-read-iops", VM_LIMITS},
    {"BlkioDeviceWriteIOps", "--device-write-iops", VM_LIMITS},
    {"CpusetMems", "--cpuset-mems", VM_LIMITS},
    {"MemoryReservation", "--memory-reservation", VM_LIMITS},
    {"MemorySwap", "--memory-swap", VM_LIMITS},
    {"OomScoreAdj", "--oom-score-adj", VM_LIMITS},
    {"OomKillDisable", "--oom-kill-disable", VM_LIMITS},
    {"DeviceCgroupRules", "--device-cgroup-rule", NO_DEVICES},
    {"StorageOpt", "--storage-opt", VM_LIMITS},
    {"ShmSize", "--shm-size", "/dev/shm can take half of the VM's memory"},
    {"Ulimits", "--ulimit", "a process may open 65536 files, and can raise that itself"},
    {0},
};

static bool check_namespaces(const json_t *host, GError **error)
{
    static const Unsupported modes[] = {
        {"NetworkMode", "--network"}, {"PidMode", "--pid"},           {"IpcMode", "--ipc"},
        {"UTSMode", "--uts"},         {"CgroupnsMode", "--cgroupns"}, {0},
    };
    for (const Unsupported *mode = modes; mode->key; mode++) {
        const char *value = json_get_string(host, mode->key);
        if (value && (g_str_equal(value, "host") || g_str_has_prefix(value, "container:")))
            return fail(error, ERROR_INVALID,
                        "space cannot honour %s=%s: each container is a microVM, and shares no "
                        "namespace with the host or with another container",
                        mode->option, value);
    }
    return true;
}

static bool check_host_config(const json_t *host, json_t *warnings, GError **error)
{
    if (!members_check(host, host_members, error) ||
        !members_check(json_object_get(host, "RestartPolicy"), restart_members, error) ||
        !check_namespaces(host, error))
        return false;
    for (const Unsupported *each = refused; each->key; each++)
        if (member_is_set(host, each->key))
            return fail(error, ERROR_INVALID, "space cannot honour %s (%s): %s", each->option,
                        each->key, each->reason);
    const char *runtime = json_get_string(host, "Runtime");
    if (runtime && !g_strv_contains(ARGV("", "space", "runc"), runtime))
        return fail(error, ERROR_INVALID, "unknown or invalid runtime name: %s", runtime);
    const char *driver = json_get_string(json_object_get(host, "LogConfig"), "Type");
    if (driver && !g_strv_contains(ARGV("", "json-file", "local", "none"), driver))
        return fail(error, ERROR_INVALID,
                    "space cannot honour --log-driver=%s: it only keeps output for `docker logs`",
                    driver);
    for (const Unsupported *each = ineffective; each->key; each++)
        if (member_is_set(host, each->key))
            json_array_append_new(warnings,
                                  json_sprintf("%s has no effect: %s", each->option, each->reason));
    return true;
}

static void set_unless_given(json_t *object, const char *key, json_t *value)
{
    if (member_is_set(object, key))
        json_decref(value);
    else
        json_object_set_new(object, key, value);
}

static json_t *make_host_config(const json_t *given)
{
    json_t *host =
        json_pack("{s:n, s:{}, s:b, s:b, s:b, s:i, s:i}", "Binds", "PortBindings", "AutoRemove",
                  false, "Privileged", false, "PublishAllPorts", false, "Memory", 0, "NanoCpus", 0);
    members_override(host, given);
    set_unless_given(host, "NetworkMode", json_string("bridge"));
    set_unless_given(host, "Runtime", json_string("space"));
    if (g_str_equal(json_get_string(host, "NetworkMode"), "default"))
        json_object_set_new(host, "NetworkMode", json_string("bridge"));
    if (!member_is_set(json_object_get(host, "LogConfig"), "Type"))
        json_object_set_new(host, "LogConfig",
                            json_pack("{s:s, s:{}}", "Type", "json-file", "Config"));
    if (!member_is_set(json_object_get(host, "RestartPolicy"), "Name"))
        json_object_set_new(host, "RestartPolicy",
                            json_pack("{s:s, s:i}", "Name", "no", "MaximumRetryCount", 0));
    return host;
}

json_t *variables_from_list(const json_t *list)
{
    json_t *variables = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        const char *equals = text ? strchr(text, '=') : NULL;
        if (equals)
            json_object_setn_new(variables, text, (size_t)(equals - text), json_string(equals + 1));
    }
    return variables;
}

static json_t *merge_variables(const json_t *given, const json_t *inherited)
{
    json_t *list = json_array();
    json_array_extend(list, (json_t *)given);
    auto_json json_t *own = variables_from_list(given);
    for (size_t i = 0; i < json_array_size(inherited); i++) {
        const char *text = json_string_value(json_array_get(inherited, i));
        if (text && !json_object_getn(own, text, strcspn(text, "=")))
            json_array_append(list, json_array_get(inherited, i));
    }
    return list;
}

/* A new entrypoint drops the image's command. [] clears the image's entrypoint, and [""] both. */
static void merge_command(json_t *config, const json_t *image)
{
    const json_t *entrypoint = json_object_get(config, "Entrypoint");
    if (json_array_size(entrypoint) == 0 && member_is_set(image, "Cmd"))
        set_unless_given(config, "Cmd", json_incref(json_object_get(image, "Cmd")));
    if (json_is_null(entrypoint) && member_is_set(image, "Entrypoint"))
        json_object_set(config, "Entrypoint", json_object_get(image, "Entrypoint"));
    else if (json_array_size(entrypoint) == 1 && !json_string_length(json_array_get(entrypoint, 0)))
        json_object_set_new(config, "Entrypoint", json_array());
}

/* With `skips_unset`, a member that is 0 or empty inherits too. */
static void merge_object(json_t *config, const json_t *image, const char *key, bool skips_unset)
{
    auto_json json_t *merged = json_object();
    json_t *given = json_object_get(config, key);
    json_object_update(merged, json_object_get(image, key));
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (given, name, value)
        if (!skips_unset || member_is_set(given, name))
            json_object_set(merged, name, value);
    if (json_object_size(merged) > 0)
        json_object_set(config, key, merged);
}

static json_t *make_config(const json_t *body, const json_t *image)
{
    json_t *config =
        json_pack("{s:s, s:s, s:s, s:s, s:b, s:b, s:b, s:b, s:b, s:b, s:n, s:n, s:n, s:{}}",
                  "Hostname", "", "Domainname", "", "User", "", "WorkingDir", "", "AttachStdin",
                  false, "AttachStdout", false, "AttachStderr", false, "Tty", false, "OpenStdin",
                  false, "StdinOnce", false, "Cmd", "Entrypoint", "Volumes", "Labels");
    members_override(config, body);
    json_object_del(config, "HostConfig");
    json_object_del(config, "NetworkingConfig");
    merge_command(config, image);
    json_object_set_new(
        config, "Env",
        merge_variables(json_object_get(body, "Env"), json_object_get(image, "Env")));
    for (const char *const *key = ARGV("User", "WorkingDir", "StopSignal"); *key; key++)
        if (member_is_set(image, *key))
            set_unless_given(config, *key, json_incref(json_object_get(image, *key)));
    for (const char *const *key = ARGV("Labels", "ExposedPorts", "Volumes"); *key; key++)
        merge_object(config, image, *key, false);
    merge_object(config, image, "Healthcheck", true);
    return config;
}

static bool check_spec(const ContainerSpec *spec, GError **error)
{
    const ContainerConfig *config = &spec->config;
    const char *policy = spec->host.restart.name;
    if (json_array_size(config->entrypoint) + json_array_size(config->cmd) == 0)
        return fail(error, ERROR_INVALID, "no command specified");
    if (spec_workdir(spec)[0] != '/')
        return fail(error, ERROR_INVALID,
                    "the working directory '%s' is invalid, it needs to be an absolute path",
                    config->workdir);
    if (!g_regex_match_simple("^[A-Za-z0-9_.-]{0,64}\\z", config->hostname, 0, 0))
        return fail(error, ERROR_INVALID, "invalid hostname: %s", config->hostname);
    if (!g_strv_contains(ARGV("no", "always", "unless-stopped", "on-failure"), policy))
        return fail(error, ERROR_INVALID, "invalid restart policy: unknown policy '%s'", policy);
    if (spec_restarts(spec) && spec->host.removes_itself)
        return fail(error, ERROR_INVALID,
                    "can't create 'AutoRemove' container with restart policy");
    return !config->stop_signal || !*config->stop_signal ||
           signal_parse(config->stop_signal, &(int64_t){0}, error);
}

/* Docker takes one string for an array of one. */
static json_t *with_word_lists(const json_t *body)
{
    json_t *copy = json_copy((json_t *)body);
    for (const char *const *key = ARGV("Cmd", "Entrypoint"); *key; key++)
        if (json_get_string(body, *key))
            json_object_set_new(copy, *key, json_pack("[O]", json_object_get(body, *key)));
    return copy;
}

ContainerSpec *spec_from_request(const json_t *body, const DockerImage *image, json_t *warnings,
                                 GError **error)
{
    auto_json json_t *given = with_word_lists(body);
    const json_t *host = json_object_get(given, "HostConfig");
    if (!members_check(given, config_members, error) ||
        !members_check(json_object_get(given, "Healthcheck"), health_members, error) ||
        !check_host_config(host, warnings, error))
        return NULL;
    int64_t memory = json_get_int(host, "Memory");
    if (memory > 0 && memory >> 20 < MEMORY_MIB_MIN)
        json_array_append_new(
            warnings, json_sprintf("--memory is raised to %d MiB, a VM's least", MEMORY_MIB_MIN));
    auto_json json_t *inherited = image_docker_config(image);
    return spec_from_stored(json_pack("{s:o, s:o, s:s, s:I, s:[]}", "config",
                                      make_config(given, inherited), "host_config",
                                      make_host_config(host), "image_id", image->id, "created_at",
                                      (json_int_t)clock_now(), "mounts"),
                            error);
}

ContainerSpec *spec_from_stored(json_t *stored, GError **error)
{
    g_autoptr(ContainerSpec) spec = codec_new(&spec_codec, stored);
    if (!spec || !spec->config.image || !spec->config.user || !spec->config.workdir ||
        !spec->config.hostname || !spec->host.network_mode || !spec->host.restart.name ||
        !spec->image_id) {
        error_set(error, ERROR_INVALID, "the container's settings are incomplete");
        return NULL;
    }
    return members_check(spec->config_json, config_members, error) &&
                   members_check(spec->config.health_check, health_members, error) &&
                   members_check(spec->host_json, host_members, error) && check_spec(spec, error)
               ? g_steal_pointer(&spec)
               : NULL;
}

json_t *spec_command(const ContainerSpec *spec)
{
    json_t *words = json_array();
    json_array_extend(words, spec->config.entrypoint);
    json_array_extend(words, spec->config.cmd);
    return words;
}

const char *spec_user(const ContainerSpec *spec)
{
    return *spec->config.user ? spec->config.user : "root";
}

const char *spec_workdir(const ContainerSpec *spec)
{
    return *spec->config.workdir ? spec->config.workdir : "/";
}

static int64_t divide_up(int64_t count, int64_t unit)
{
    return count > 0 ? (count - 1) / unit + 1 : 0;
}

json_t *spec_resources(const ContainerSpec *spec, const json_t *defaults)
{
    const HostConfig *host = &spec->host;
    json_t *resources = json_object();
    json_object_update(resources, (json_t *)defaults);
    int64_t period = host->cpu_period > 0 ? host->cpu_period : DEFAULT_CPU_PERIOD;
    int64_t vcpu = MAX(divide_up(host->nano_cpus, NANO), divide_up(host->cpu_quota, period));
    if (vcpu > 0)
        json_object_set_new(resources, "vcpu", json_integer(vcpu));
    if (host->memory > 0)
        json_object_set_new(resources, "memory_mib",
                            json_integer(MAX(divide_up(host->memory, 1 << 20), MEMORY_MIB_MIN)));
    return resources;
}

/* NULL if there is no check. */
static json_t *health_command(const json_t *check)
{
    json_t *test = json_object_get(check, "Test");
    const char *form = json_string_value(json_array_get(test, 0));
    bool has_shell = g_strcmp0(form, "CMD-SHELL") == 0;
    if (json_array_size(test) < 2 || !(has_shell || g_strcmp0(form, "CMD") == 0))
        return NULL;
    json_t *words = has_shell ? json_pack("[s, s]", "/bin/sh", "-c") : json_array();
    for (size_t i = 1; i < json_array_size(test); i++)
        json_array_append(words, json_array_get(test, i));
    return words;
}

bool spec_has_health_check(const ContainerSpec *spec)
{
    auto_json json_t *command = health_command(spec->config.health_check);
    return command != NULL;
}

bool spec_restarts(const ContainerSpec *spec)
{
    return !g_str_equal(spec->host.restart.name, "no");
}

/* NULL for 0, which leaves the default. */
static json_t *duration_of(const json_t *check, const char *key)
{
    int64_t duration = divide_up(json_get_int(check, key), 1000);
    g_autofree char *text = duration ? duration_format(duration) : NULL;
    return text ? json_string(text) : NULL;
}

static json_t *health_check_of(const json_t *check)
{
    json_t *command = health_command(check);
    int64_t retries = json_get_int(check, "Retries");
    if (!command)
        return NULL;
    return json_pack("{s:o, s:o*, s:o*, s:o*, s:o*, s:o*}", "command", command, "interval",
                     duration_of(check, "Interval"), "timeout", duration_of(check, "Timeout"),
                     "start_period", duration_of(check, "StartPeriod"), "start_interval",
                     duration_of(check, "StartInterval"), "retries",
                     retries > 0 ? json_integer(retries) : NULL);
}

json_t *spec_service(const ContainerSpec *spec, const char *name)
{
    const ContainerConfig *config = &spec->config;
    const HostRestart *policy = &spec->host.restart;
    bool is_on_failure = g_str_equal(policy->name, "on-failure");
    const char *restart = spec_restarts(spec) ? "always" : "never";
    json_t *service =
        json_pack("{s:s, s:o, s:s, s:s, s:b, s:s, s:o*, s:b}", "name", name, "command",
                  spec_command(spec), "user", spec_user(spec), "cwd", spec_workdir(spec), "stdin",
                  config->has_stdin, "restart", is_on_failure ? "on_failure" : restart,
                  "health_check", health_check_of(config->health_check), "await_reader", true);
    if (is_on_failure && policy->max_retries > 0)
        json_object_set_new(service, "max_restarts", json_integer(policy->max_retries));
    if (config->has_terminal) {
        const json_t *size = json_object_get(spec->host_json, "ConsoleSize");
        json_object_set_new(service, "pty", terminal_from_console_size(size));
    }
    return service;
}

json_t *terminal_from_console_size(const json_t *size)
{
    json_int_t rows = json_integer_value(json_array_get(size, 0));
    json_int_t columns = json_integer_value(json_array_get(size, 1));
    return json_pack("{s:I, s:I}", "cols", columns > 0 ? columns : 80, "rows",
                     rows > 0 ? rows : 24);
}
