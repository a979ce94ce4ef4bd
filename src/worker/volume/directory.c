#include "worker/volume/directory.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/json.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/tool.h"
#include "model/fields.h"
#include "model/mount.h"
#include "wire/share.h"
#include "worker/settings.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define FORMAT 1
#define DESCRIPTION "volume.json"
#define DRAFT_SUFFIX ".draft"
#define STORAGE_PREFIX "storage_"

static char *storage, *storage_id;

/* Not tree_remove: a guest can nest directories deeper than any path reaches. */
static void *empty_trash(G_GNUC_UNUSED void *data)
{
    static GMutex lock;
    SCOPE_LOCK(&lock);
    g_autofree char *trash = path_join(storage, "trash");
    g_auto(GStrv) names = directory_list(trash);
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(trash, *name);
        g_autoptr(GError) error = NULL;
        if (!tool_run(ARGV("rm", "-rf", "--one-file-system", "--", path), NULL, NULL, &error))
            log_warning("cannot empty the volumes' trash: %s", error->message);
    }
    return NULL;
}

/* Of workers that start at once on one storage, the first to link its file wins. */
static bool load_storage_id(GError **error)
{
    g_autofree char *path = path_join(storage, "storage-id");
    if (!file_exists(path)) {
        g_autofree char *id = id_new(STORAGE_PREFIX);
        g_autofree char *own = path_join(storage, id);
        bool is_there =
            file_replace(own, id, strlen(id), 0600, error) &&
            (link(own, path) == 0 || errno == EEXIST || fail_errno(error, "cannot make %s", path));
        unlink(own);
        if (!is_there || !file_sync(storage, error))
            return false;
    }
    storage_id = file_read(path, 64, NULL, error);
    return storage_id && (id_is_valid(storage_id, STORAGE_PREFIX) ||
                          fail(error, ERROR_INVALID, "%s is damaged", path));
}

/* A storage in the pool is this worker's alone, even if the pool is a copy of another's. The file
 * is for moving it to a volume-dir. */
static bool name_after_node(const char *node_id, GError **error)
{
    g_autofree char *path = path_join(storage, "storage-id");
    const char *underscore = strchr(node_id, '_');
    storage_id = g_strconcat(STORAGE_PREFIX, underscore ? underscore + 1 : node_id, NULL);
    return file_ensure(path, storage_id, strlen(storage_id), 0600, error);
}

bool volume_storage_open(const char *node_id, GError **error)
{
    const char *chosen = worker_settings.volume_dir;
    /* Were it made here, a share that failed to mount would give this worker a storage of its own.
     */
    if (chosen && !(g_path_is_absolute(chosen) && g_file_test(chosen, G_FILE_TEST_IS_DIR)))
        return fail(error, ERROR_INVALID,
                    "volume-dir must be the absolute path of a directory, and %s is not", chosen);
    storage = chosen ? g_strdup(chosen) : pool_path("volumes");
    g_autofree char *trash = path_join(storage, "trash");
    return directory_make(trash, 0700, error) &&
           (chosen ? load_storage_id(error) : name_after_node(node_id, error)) &&
           thread_start("volume-trash", empty_trash, NULL, error);
}

const char *volume_storage_id(void)
{
    return storage_id;
}

void open_volume_done(OpenVolume *volume)
{
    fd_clear(&volume->root_fd);
    fd_clear(&volume->ledger_fd);
}

/* Replaces *fd with the directory `name` in it. */
static bool descend(int *fd, const char *name, bool makes)
{
    bool is_new = makes && mkdirat(*fd, name, 0700) == 0;
    auto_fd int parent = *fd;
    *fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *fd >= 0 && (!is_new || (fchown(*fd, SHARE_DEFAULT_OWNER, SHARE_DEFAULT_OWNER) == 0 &&
                                    fchmod(*fd, 0755) == 0));
}

static bool descend_subpath(int *fd, const char *subpath, bool makes, GError **error)
{
    g_auto(GStrv) names = g_strsplit(subpath, "/", -1);
    for (char **name = names; *name; name++) {
        errno = EINVAL;
        if (g_str_equal(*name, "..") || !descend(fd, *name, makes))
            return fail(error, ERROR_PRECONDITION, "the volume has no directory %s: %s", subpath,
                        g_strerror(errno));
    }
    return true;
}

static bool open_folder(const char *folder, const char *subpath, bool is_read_only, OpenVolume *ret,
                        GError **error)
{
    g_autofree char *description_path = path_join(folder, DESCRIPTION);
    g_autofree char *ledger = path_join(folder, "ledger");
    g_autofree char *data = path_join(folder, "data");
    auto_json json_t *description = state_read_document(description_path, FORMAT, error);
    auto_fd int root = description ? file_open(data, O_RDONLY | O_DIRECTORY, 0, error) : -1;
    if (root < 0 || (subpath && !descend_subpath(&root, subpath, !is_read_only, error)))
        return false;
    struct mount_attr rules = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
                                           MOUNT_ATTR_NOEXEC |
                                           (is_read_only ? MOUNT_ATTR_RDONLY : 0),
                               .propagation = MS_PRIVATE};
    ret->limit = MIB(json_get_int(description, "size_mib"));
    ret->root_fd = open_tree(root, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (ret->root_fd < 0 ||
        mount_setattr(ret->root_fd, "", AT_EMPTY_PATH, &rules, sizeof rules) < 0)
        return fail_errno(error, "cannot mount %s", data);
    ret->ledger_fd = file_open(ledger, is_read_only ? O_RDONLY : O_RDWR, 0, error);
    return ret->ledger_fd >= 0;
}

bool volume_exists(const char *id)
{
    g_autofree char *folder = id_is_valid(id, VOLUME_PREFIX) ? path_join(storage, id) : NULL;
    return folder && file_exists(folder);
}

bool volume_open(const char *id, const char *subpath, bool is_read_only, OpenVolume *ret,
                 GError **error)
{
    /* Not ERROR_NOT_FOUND, which the api would take to be about the sandbox. */
    if (!volume_exists(id))
        return fail(error, ERROR_PRECONDITION,
                    "the volume's files are not in this worker's storage");
    g_autofree char *folder = path_join(storage, id);
    return open_folder(folder, subpath, is_read_only, ret, error);
}

static char *draft_path(const char *id)
{
    return g_strconcat(storage, "/", id, DRAFT_SUFFIX, NULL);
}

static bool discard(const char *folder, GError **error)
{
    g_autofree char *name = random_hex(8);
    g_autofree char *target = path_join(storage, "trash", name);
    return !file_exists(folder) || (file_rename(folder, target, error) &&
                                    thread_start("volume-trash", empty_trash, NULL, error));
}

bool volume_draft(const char *id, int64_t size_mib, OpenVolume *ret, GError **error)
{
    g_autofree char *folder = draft_path(id);
    g_autofree char *description_path = path_join(folder, DESCRIPTION);
    g_autofree char *ledger = path_join(folder, "ledger");
    auto_json json_t *description =
        json_pack("{s:i, s:I}", "format", FORMAT, "size_mib", (json_int_t)size_mib);
    if (!discard(folder, error) || !directory_make(folder, 0700, error))
        return false;
    auto_fd int fd = file_open(folder, O_RDONLY, 0, error);
    /* The description comes last, since that syncs the folder. */
    return fd >= 0 &&
           (descend(&fd, "data", true) ||
            fail_errno(error, "cannot give a volume its owner, as root must be able to")) &&
           file_write(ledger, "", 0, 0600, error) &&
           file_replace_json(description_path, description, error) &&
           open_folder(folder, NULL, false, ret, error);
}

bool volume_publish(const char *id, GError **error)
{
    g_autofree char *draft = draft_path(id);
    g_autofree char *folder = path_join(storage, id);
    return file_rename(draft, folder, error);
}

bool volume_discard(const char *id, GError **error)
{
    g_autofree char *draft = draft_path(id);
    g_autofree char *folder = path_join(storage, id);
    return discard(draft, error) && discard(folder, error);
}
