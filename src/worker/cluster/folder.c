#include "worker/cluster/folder.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/socket.h"
#include "rpc/cluster_methods.h"
#include "rpc/rpc.h"
#include "worker/template/image.h"

#include <fcntl.h>
#include <sys/stat.h>

#define DESCRIPTOR_TIMEOUT MINUTES(1)
/* A name, or one in a folder; neither begins with a dot. */
#define FILE_PATTERN "^(\\w[\\w.+-]*/)?\\w[\\w.+-]*\\z"

static const char *link_socket;

typedef struct {
    Stream *link;
    const char *folder;
    bool is_unpacking;
    const char *likely_disk;
    GError *failure;
} Transfer;

void folder_use_link(const char *socket_path)
{
    link_socket = socket_path;
}

static int open_file(const Transfer *transfer, const json_t *event, GError **error)
{
    const char *name = json_get_string(event, "file");
    if (!name || !g_regex_match_simple(FILE_PATTERN, name, 0, 0)) {
        error_set(error, ERROR_PROTOCOL, "an archive has a file with a bad name");
        return -1;
    }
    g_autofree char *path = path_join(transfer->folder, name);
    if (!transfer->is_unpacking)
        return file_open(path, O_RDONLY, 0, error);
    g_autofree char *parent = g_path_get_dirname(path);
    mode_t mode = (mode_t)json_get_int(event, "mode") & 0755;
    storage_make_room(0);
    if (transfer->likely_disk && g_str_equal(name, "disk"))
        storage_clone(transfer->likely_disk, path, mode, NULL);
    return directory_make(parent, 0755, error) ? file_open(path, O_RDWR | O_CREAT, mode, error)
                                               : -1;
}

static bool pass_file(json_t *event, void *data)
{
    Transfer *transfer = data;
    auto_fd int fd = open_file(transfer, event, &transfer->failure);
    return fd >= 0 && socket_send_fd(stream_fd(transfer->link), fd, deadline_in(DESCRIPTOR_TIMEOUT),
                                     &transfer->failure);
}

static json_t *run(Transfer transfer, const char *method, json_t *params, GError **error)
{
    int fd = socket_connect_unix(link_socket, error);
    if (fd < 0)
        return NULL;
    g_autoptr(Stream) link = transfer.link = stream_new(fd);
    RpcRequest request = {method, params, deadline_in(ARCHIVE_TIMEOUT), pass_file, &transfer};
    json_t *result = rpc_call(link, &request, error);
    if (transfer.failure) {
        g_clear_error(error);
        g_propagate_error(error, transfer.failure);
    }
    return result;
}

/* What a snapshot's folder says of this host's copy alone stays behind. */
static void list_files(const char *folder, const char *inner, json_t *files, GPtrArray *folders)
{
    static const char *const local[] = {"retained", "stamps.json", NULL};
    g_autofree char *parent = path_join(folder, inner);
    g_auto(GStrv) names = directory_list(parent);
    for (char **name = names; *name; name++) {
        g_autofree char *file = path_join(inner, *name);
        g_autofree char *path = path_join(folder, file);
        struct stat status = {0};
        lstat(path, &status);
        if (S_ISDIR(status.st_mode))
            g_ptr_array_add(folders, g_steal_pointer(&file));
        else if (!g_strv_contains(local, file))
            json_array_append_new(
                files, json_pack("{s:s, s:i}", "file", file, "mode", status.st_mode & 0777));
    }
}

json_t *folder_pack(const char *folder, const json_t *params, GError **error)
{
    json_t *files = json_array();
    auto_json json_t *request = json_deep_copy(params);
    json_object_set_new(request, "files", files);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(folders, g_strdup(""));
    for (guint i = 0; i < folders->len; i++)
        list_files(folder, folders->pdata[i], files, folders);
    if (json_array_size(files) > 0)
        return run((Transfer){.folder = folder}, LINK_PACK, request, error);
    error_set(error, ERROR_NOT_FOUND, "this node has no %s", json_get_string(params, "name"));
    return NULL;
}

bool folder_unpack(const char *archive_id, const char *image, const Draft *draft, GError **error)
{
    g_autofree char *disk = image_disk(image, NULL);
    auto_json json_t *request = json_pack("{s:s}", "archive_id", archive_id);
    auto_json json_t *result =
        run((Transfer){.folder = draft, .is_unpacking = true, .likely_disk = disk}, LINK_UNPACK,
            request, error);
    return result != NULL;
}
