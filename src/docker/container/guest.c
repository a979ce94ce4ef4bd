#include "docker/container/guest.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "client/copy.h"
#include "client/folder.h"
#include "docker/container/mounts.h"
#include "docker/native.h"
#include "docker/network.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLEEP_AFTER "1m"
#define KILL_SWITCH "/sys/fs/cgroup/commands/cgroup.kill"

/* ---- The network. */

json_t *guest_policy(const DockerSettings *settings, const json_t *networks)
{
    return endpoints_are_closed(networks)
               ? json_pack("{s:{s:s}}", "egress", "default_action", "deny")
               : json_deep_copy(settings->network_policy);
}

static char *digest_of(const json_t *policy)
{
    g_autofree char *text = json_dumps(policy, JSON_COMPACT | JSON_SORT_KEYS);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

bool guest_take_policy(Client *client, Container *container, const json_t *policy, GError **error)
{
    const DockerSettings *settings = container->settings;
    if (json_equal(policy, settings->network_policy) &&
        !settings->lend_secrets(client, container->sandbox_id, error))
        return false;
    g_free(container->policy_digest);
    container->policy_digest = digest_of(policy);
    return true;
}

static bool take_back_secret(Client *client, const Container *container, const char *name,
                             GError **error)
{
    g_autofree char *listing = client_path("/v1/credentials?name=%s", name);
    auto_json json_t *credentials = client_list(client, listing, error);
    for (size_t i = 0; i < json_array_size(credentials); i++) {
        const json_t *credential = json_array_get(credentials, i);
        g_autofree char *path = client_path(
            "/v1/credentials/%s", json_get_string(credential, "credential_reference_id") ?: "");
        if (g_strcmp0(json_get_string(credential, "sandbox_id"), container->sandbox_id) == 0 &&
            !client_do(client, "DELETE", path, NULL, error))
            return false;
    }
    return credentials != NULL;
}

bool guest_update_policy(Client *client, Container *container, GError **error)
{
    /* Anybody could have made it look like ours, and our policy comes with our secrets. */
    const json_t *networks = container->is_unverified ? NULL : container->state.networks;
    auto_json json_t *policy = guest_policy(container->settings, networks);
    g_autofree char *digest = digest_of(policy);
    if (g_strcmp0(digest, container->policy_digest) != 0 &&
        !native_operate(
            client, "PATCH", container->sandbox_id, "",
            json_pack("{s:{s:s, s:O}}", "network_policy", "mode", "set", "policy", policy), error))
        return false;
    /* An earlier adapter may have lent other values. */
    json_t *secrets = (json_t *)container->settings->secrets_to_lend;
    for (void *at = json_object_iter(secrets); at; at = json_object_iter_next(secrets, at))
        if (!take_back_secret(client, container, json_object_iter_key(at), error))
            return false;
    return guest_take_policy(client, container, policy, error);
}

json_t *guest_names_on(const Container *container, const char *name, const json_t *endpoint)
{
    json_t *names = json_array();
    g_autofree char *short_id = g_strndup(container->id, DOCKER_SHORT_ID_LENGTH);
    const char *own[] = {name, short_id, container->spec->config.hostname};
    /* Those that DNS cannot carry are passed over. An alias that it cannot carry is refused. */
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++)
        if (g_regex_match_simple("^[A-Za-z0-9_-]{1,63}\\z", own[i], 0, 0))
            json_array_add_once(names, json_string(own[i]));
    const json_t *aliases = json_object_get(endpoint, "Aliases");
    for (size_t i = 0; i < json_array_size(aliases); i++)
        if (g_strcmp0(json_string_value(json_array_get(aliases, i)), name) != 0)
            json_array_add_once(names, json_incref(json_array_get(aliases, i)));
    return names;
}

bool guest_join_networks(Client *client, const Container *container, const json_t *endpoints,
                         GError **error)
{
    const char *network = NULL;
    json_t *endpoint = NULL;
    json_object_foreach ((json_t *)endpoints, network, endpoint) {
        auto_json json_t *request = json_pack(
            "{s:s, s:o}", "sandbox_id", container->sandbox_id, "aliases",
            guest_names_on(container, json_string_value(container->state.name), endpoint));
        g_autofree char *path = client_path("/v1/networks/%s:connect", network);
        if (!docker_network_is_built_in(network) &&
            !client_do(client, "POST", path, request, error))
            return false;
    }
    return true;
}

/* ---- Sleeping and waking. */

bool guest_wake(Client *client, Container *container, GError **error)
{
    auto_json json_t *sandbox = client_get_sandbox(client, container->sandbox_id, error);
    const char *state = json_get_string(sandbox, "state");
    if (!sandbox || g_strcmp0(state, "running") == 0)
        return sandbox != NULL;
    /* A boot would start the service. Its output went when the sandbox stopped. */
    if (state && g_str_has_prefix(state, "stop") && container->has_service) {
        if (!native_do(client, "DELETE", container->sandbox_id, MAIN_SERVICE_ROUTE, NULL, error))
            return false;
        container->has_service = container->lacks_output = false;
        container->position = 0;
    }
    return native_operate(client, "POST", container->sandbox_id, ":start", NULL, error);
}

void guest_take_output(Channel channel, const void *bytes, size_t size, void *data)
{
    Container *container = data;
    backlog_add(container->backlog, channel, bytes, size);
    notifier_notify(&container->changes);
}

void guest_fetch_output(Client *client, Container *container)
{
    if (!container->lacks_output)
        return;
    g_autoptr(RemoteProcess) process = remote_process_new();
    Following following = {container->sandbox_id,          MAIN_PROCESS,
                           .on_output = guest_take_output, .data = container,
                           .stops_at_present = true,       .position = container->position};
    /* The readers that wait for the next run would else hold this up for ever. */
    backlog_hurry(container->backlog, true);
    container->lacks_output = !remote_process_follow(process, client, &following, NULL);
    backlog_hurry(container->backlog, false);
    container->position = following.position;
}

bool guest_allow_sleep(Client *client, const Container *container, bool may_sleep, GError **error)
{
    json_t *policy = json_object();
    if (may_sleep)
        json_object_update_new(
            policy, json_pack("{s:{s:[s]}, s:{s:{s:s, s:s}}, s:[{s:s, s:s, s:s}]}", "wake", "on",
                              "access", "condition_sets", "access_idle", "kind", "inactivity",
                              "activity_source", "access", "stages", "condition_set", "access_idle",
                              "at", SLEEP_AFTER, "action", "suspend"));
    return native_operate(
        client, "PATCH", container->sandbox_id, "",
        json_pack("{s:{s:s, s:o}}", "auto_lifecycle", "mode", "set", "policy", policy), error);
}

void guest_kill_processes(Client *client, const Container *container)
{
    native_write(client, container->sandbox_id, KILL_SWITCH, "1", false, NULL);
}

/* ---- Before a start. */

/* A container that can write to one bind can put a link in the place of another, at any moment. */
static int open_bind(const Container *container, const Mount *mount, GError **error)
{
    if (container->is_unverified) {
        error_set(error, ERROR_FORBIDDEN,
                  "the container was made with another API key, so its binds are not served");
        return -1;
    }
    struct open_how how = {.flags = O_CLOEXEC |
                                    (mount->is_file ? O_RDONLY | O_NONBLOCK : O_PATH | O_DIRECTORY),
                           .resolve = RESOLVE_NO_SYMLINKS};
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, mount->real_path, &how, sizeof how);
    if (fd < 0)
        error_set(error, ERROR_INVALID, "the bind source %s %s", mount->source,
                  errno == ELOOP    ? "has become a link"
                  : errno == ENOENT ? "is gone"
                  : errno == EACCES ? "may not be read"
                                    : "cannot be opened");
    return fd;
}

static bool serve_bind(Client *client, Container *container, const Mount *mount, GError **error)
{
    auto_fd int fd = open_bind(container, mount, error);
    if (fd < 0)
        return false;
    g_autofree char *opened = g_strdup_printf("/proc/self/fd/%d", fd);
    FolderSpec spec = {opened, (char *)mount->target, mount->is_read_only, container->id};
    Folder *folder = folder_start(client, container->sandbox_id, &spec, error);
    if (folder)
        g_ptr_array_add(container->folders, folder);
    return folder != NULL;
}

bool guest_serve_binds(Client *client, Container *container, GError **error)
{
    const json_t *mounts = container->spec->mounts;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        Mount mount = mount_at(mounts, i);
        if (mount_is(&mount, MOUNT_BIND) && !mount.is_file &&
            !serve_bind(client, container, &mount, error))
            return false;
    }
    return true;
}

static bool copy_bound_file(Client *client, const Container *container, const Mount *mount,
                            GError **error)
{
    auto_fd int fd = open_bind(container, mount, error);
    struct stat found;
    if (fd < 0 || fstat(fd, &found) < 0)
        return fd >= 0 && fail_errno(error, "%s", mount->source);
    if (!S_ISREG(found.st_mode))
        return fail(error, ERROR_INVALID, "the bind source %s is no longer a file", mount->source);
    /* It belongs to root there, so all get its owner's right to read and run it. */
    mode_t rights = (found.st_mode & (S_IRUSR | S_IXUSR)) >> 6;
    g_autofree char *mode = g_strdup_printf("%o", rights * 0111 | S_IWUSR);
    g_autofree char *path =
        client_path("/v1/sandboxes/%s/files/content?path=%s&user=root&parents=true&mode=%s",
                    container->sandbox_id, mount->target, mode);
    auto_json json_t *answer = client_send(
        client, &(ClientRequest){"PUT", path, .upload = copy_read_fd, .data = &fd}, error);
    return answer != NULL;
}

static bool mount_tmpfs(Client *client, const Container *container, const Mount *mount,
                        GError **error)
{
    if (!native_mkdir(client, container->sandbox_id, mount->target, error))
        return false;
    json_t *request = json_pack("{s:[s, s, s, s, s, s, s], s:s, s:s}", "command", "mount", "-t",
                                "tmpfs", "-o", *mount->options ? mount->options : "rw", "tmpfs",
                                mount->target, "user", "root", "cwd", "/");
    auto_json json_t *result =
        native_call(client, "POST", container->sandbox_id, ":exec", request, error);
    if (!result)
        return fail_prefix(error, "a tmpfs needs the image's `mount`");
    return json_get_int(result, "exit_code") == 0 ||
           fail(error, ERROR_INVALID, "cannot mount a tmpfs at %s: %.500s", mount->target,
                json_get_string(result, "stderr"));
}

static bool make_mounts(Client *client, Container *container, GError **error)
{
    const json_t *mounts = container->spec->mounts;
    bool is_good = true;
    for (size_t i = 0; is_good && i < json_array_size(mounts); i++) {
        Mount mount = mount_at(mounts, i);
        if (mount_is(&mount, MOUNT_TMPFS))
            is_good = mount_tmpfs(client, container, &mount, error);
        else if (mount.is_file)
            is_good = copy_bound_file(client, container, &mount, error);
        else if (mount_is(&mount, MOUNT_BIND))
            is_good = serve_bind(client, container, &mount, error);
    }
    return is_good;
}

static bool set_sysctl(Client *client, const Container *container, const char *name,
                       const char *value, GError **error)
{
    g_autofree char *place = g_strdelimit(g_strdup(name), ".", '/');
    g_autofree char *path = g_strconcat("/proc/sys/", place, NULL);
    return native_write(client, container->sandbox_id, path, value, false, error) ||
           fail_prefix(error, "sysctl %s", name);
}

/* /etc/hosts is on the disk, so it needs its lines only once. */
static bool set_host_names(Client *client, const Container *container, GError **error)
{
    const char *hostname = container->spec->config.hostname;
    const json_t *extra = container->spec->host.extra_hosts;
    g_autoptr(GString) lines = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(extra); i++) {
        g_auto(GStrv) halves = g_strsplit_set(json_string_value(json_array_get(extra, i)), ":=", 2);
        if (halves[0] && halves[1] && g_hostname_is_ip_address(halves[1]))
            g_string_append_printf(lines, "%s\t%s\n", halves[1], halves[0]);
    }
    if (*hostname)
        g_string_append_printf(lines, "127.0.0.1\t%s\n", hostname);
    g_autofree char *line = g_strconcat(hostname, "\n", NULL);
    const char *id = container->sandbox_id;
    return (!*hostname || (set_sysctl(client, container, "kernel.hostname", hostname, error) &&
                           native_write(client, id, "/etc/hostname", line, false, error))) &&
           (lines->len == 0 || container->state.started_at ||
            native_write(client, id, "/etc/hosts", lines->str, true, error));
}

bool guest_prepare(Client *client, Container *container, GError **error)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (container->spec->host.sysctls, name, value)
        if (!set_sysctl(client, container, name, json_string_value(value), error))
            return false;
    return set_host_names(client, container, error) && make_mounts(client, container, error);
}
