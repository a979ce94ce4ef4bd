#include "worker/volume/mounts.h"

#include "base/log.h"
#include "wire/share.h"
#include "worker/runtime/agent_link.h"
#include "worker/state_dir.h"
#include "worker/volume/server.h"

#define FORMAT 1
#define MOUNTS_FILE "mounts.json"
#define LOG_FILE "volumes.log"
#define MOUNT_TIMEOUT SECONDS(60)
/* A guest can end its servers as often as it likes. */
#define RESTART_DELAY MILLISECONDS(500)

static void set_mounts(HeldSandbox *sandbox, const json_t *mounts, const char *user)
{
    json_decref(sandbox->mounts);
    g_free(sandbox->default_user);
    sandbox->mounts = json_array_size(mounts) > 0 ? json_deep_copy(mounts) : NULL;
    sandbox->default_user = g_strdup(user);
}

void mounts_begin(HeldSandbox *sandbox, const SandboxCall *call)
{
    set_mounts(sandbox, call->spec.volume_mounts, call->default_user);
}

static bool save(void *data, GError **error)
{
    const LocalSandbox *sandbox = data;
    g_autofree char *path = path_join(sandbox->folder, MOUNTS_FILE);
    auto_json json_t *document =
        json_pack("{s:i, s:o, s:s*}", "format", FORMAT, "mounts", json_deep_copy(sandbox->mounts),
                  "user", sandbox->default_user);
    return file_replace_json(path, document, error);
}

bool mounts_establish(HeldSandbox *sandbox, GError **error)
{
    if (!sandbox->mounts)
        return true;
    Errand *saving = errand_start(save, sandbox);
    bool is_attached = sandbox->state != STATE_RUNNING || mounts_attach(sandbox, error);
    return errand_finish(saving, error) && is_attached;
}

bool mounts_load(HeldSandbox *sandbox, GError **error)
{
    g_autofree char *path = path_join(sandbox->folder, MOUNTS_FILE);
    if (!file_exists(path) && errno == ENOENT)
        return true;
    auto_json json_t *document = state_read_document(path, FORMAT, error);
    set_mounts(sandbox, json_object_get(document, "mounts"), json_get_string(document, "user"));
    return document != NULL;
}

uint32_t mounts_handshake_flags(const LocalSandbox *sandbox)
{
    return LINK_HANDSHAKE_NEW_IDENTITY | (sandbox->mounts ? LINK_HANDSHAKE_KEEP_VOLUMES : 0);
}

static size_t count_of(const LocalSandbox *sandbox)
{
    return MIN(json_array_size(sandbox->mounts), VOLUME_MOUNTS_MAX);
}

static char *jail_name(const LocalSandbox *sandbox, size_t index)
{
    return g_strdup_printf("%s-share%zu", sandbox->vm->jail->name, index);
}

static bool has_server(const LocalSandbox *sandbox, size_t index)
{
    const Jail *jail = sandbox->vm->volume_servers[index];
    return jail && !jail_has_ended(jail);
}

static void on_server_end(void *data)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_hold(data);
    mounts_mend(sandbox);
}

/* Takes `jail`. */
static bool keep_server(HeldSandbox *sandbox, size_t index, Jail *jail, GError **error)
{
    g_autofree char *log = path_join(sandbox->folder, LOG_FILE);
    if (!jail_watch(jail, log, on_server_end, sandbox_ref(sandbox), error)) {
        sandbox_unref(sandbox);
        jail_free(jail);
        return false;
    }
    sandbox->vm->volume_servers[index] = jail;
    return true;
}

static bool send_request(const LocalSandbox *sandbox, const VolumeMount *mount, Stream *agent,
                         GError **error)
{
    const char *paths[VOLUME_MOUNTS_MAX + 1] = {0};
    for (size_t i = 0; i < count_of(sandbox); i++)
        paths[i] = volume_mount_at(sandbox->mounts, i).path;
    g_autofree char *source = g_strjoin("/", mount->volume_id, mount->subpath, NULL);
    __attribute__((cleanup(frame_writer_done))) FrameWriter request = {0};
    frame_begin(&request, REQUEST_MOUNT);
    mount_request_put(&request, &(MountRequest){mount->path, source,
                                                mount->is_read_only ? MOUNT_READ_ONLY : 0,
                                                sandbox->default_user, paths});
    return stream_write(agent, request.data, request.size, deadline_in(MOUNT_TIMEOUT), error);
}

/* The server starts while a claimed guest is still taking its identity. */
static bool try_attach(HeldSandbox *sandbox, size_t index, const VolumeMount *mount, GError **error)
{
    Vm *vm = sandbox->vm;
    g_clear_pointer(&vm->volume_servers[index], jail_free);
    AgentDial dial;
    int fd = agent_dial_begin(vm, &dial, error) ? agent_dial_finish(&dial, error) : -1;
    if (fd < 0)
        return false;
    g_autoptr(Stream) agent = stream_new(fd);
    g_autofree char *name = jail_name(sandbox, index);
    VolumeServerSpec spec = {name, mount->volume_id, mount->subpath, mount->is_read_only,
                             fd,   vm->network_fd};
    g_auto(NewVolumeServer) server = NEW_VOLUME_SERVER_INIT;
    if (!volume_server_start(&spec, &server, error))
        return false;
    sandbox_await_greeting(sandbox);
    Jail *jail = send_request(sandbox, mount, agent, error)
                     ? volume_server_await(&server, deadline_in(MOUNT_TIMEOUT), error)
                     : NULL;
    return jail && keep_server(sandbox, index, jail, error);
}

static bool attach(HeldSandbox *sandbox, size_t index, const VolumeMount *mount, GError **error)
{
    GError *cause = NULL;
    for (int tries = 1; !try_attach(sandbox, index, mount, &cause); tries++) {
        if (!volume_server_may_retry(tries, &cause)) {
            g_propagate_error(error, cause);
            return false;
        }
    }
    return true;
}

bool mounts_attach(HeldSandbox *sandbox, GError **error)
{
    for (size_t i = 0; i < count_of(sandbox); i++) {
        VolumeMount mount = volume_mount_at(sandbox->mounts, i);
        if (!has_server(sandbox, i) && !attach(sandbox, i, &mount, error))
            return fail_prefix(error, "cannot mount the volume %s at %s", mount.volume, mount.path);
    }
    if (sandbox->mounts)
        sandbox_end_phase(sandbox, "mounts");
    return true;
}

/* A guest that is paused gets its turn when it goes on. */
static bool needs_mending(const LocalSandbox *sandbox)
{
    if (!sandbox->vm || sandbox->state != STATE_RUNNING || sandbox->is_fenced ||
        jail_has_ended(sandbox->vm->jail))
        return false;
    for (size_t i = 0; i < count_of(sandbox); i++)
        if (!has_server(sandbox, i))
            return true;
    return false;
}

/* Returns false if it should be tried again. */
static bool mend_once(LocalSandbox *reference)
{
    g_autoptr(HeldSandbox) sandbox = sandbox_hold(sandbox_ref(reference));
    g_autoptr(GError) error = NULL;
    if (needs_mending(sandbox)) {
        bool is_attached = mounts_attach(sandbox, &error);
        log_warning("a file server of %s has ended; %s", sandbox->id,
                    is_attached ? "started another" : error->message);
    }
    sandbox->is_mending_mounts = error != NULL;
    return !error;
}

static void *mend(void *sandbox)
{
    int64_t delay = RESTART_DELAY;
    do {
        g_usleep((gulong)delay);
        delay = MIN(2 * delay, MINUTES(1));
    } while (!mend_once(sandbox));
    sandbox_unref(sandbox);
    return NULL;
}

void mounts_mend(HeldSandbox *sandbox)
{
    if (sandbox->is_mending_mounts || !needs_mending(sandbox))
        return;
    sandbox->is_mending_mounts = thread_start("mend-mounts", mend, sandbox_ref(sandbox), NULL);
    if (!sandbox->is_mending_mounts)
        sandbox_unref(sandbox);
}

void mounts_adopt(HeldSandbox *sandbox)
{
    for (size_t i = 0; i < count_of(sandbox); i++) {
        g_autofree char *name = jail_name(sandbox, i);
        Jail *jail = jail_adopt(name, NULL);
        if (jail)
            keep_server(sandbox, i, jail, NULL);
    }
}
