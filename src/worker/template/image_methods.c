/* The methods of rpc/image_methods.h. A blob lies at pool/images/<hex>/blob. */
#include "rpc/image_methods.h"
#include "base/cleanup.h"
#include "base/error.h"
#include "base/file.h"
#include "base/id.h"
#include "base/stream.h"
#include "model/fields.h"
#include "rpc/file_calls.h"
#include "worker/housekeeping.h"
#include "worker/methods.h"
#include "worker/settings.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"
#include "worker/template/image.h"
#include "worker/template/image_editing.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define PREFIX "sha256:"
#define PIECE_TIMEOUT MINUTES(5)
#define ROOM_AHEAD MIB(512) /* more than is written between two looks */

static ImageCall decode(const RpcCall *call)
{
    ImageCall decoded = {0};
    codec_decode(&image_call_codec, call->params, &decoded);
    return decoded;
}

static char *folder_of(const char *name, GError **error)
{
    if (name && g_str_has_prefix(name, PREFIX) && digest_is_valid(name + strlen(PREFIX)))
        return pool_path("images", name + strlen(PREFIX));
    error_set(error, ERROR_INVALID, "that is not the name of an image or a blob");
    return NULL;
}

static char *find_file(const char *name, GError **error)
{
    g_autofree char *folder = folder_of(name, error);
    g_autofree char *blob = folder ? path_join(folder, "blob") : NULL;
    if (!blob || file_exists(blob))
        return g_steal_pointer(&blob);
    return image_disk(name, error);
}

static bool keep_room(GError **error)
{
    storage_make_room(ROOM_AHEAD);
    if (storage_space().free >= MIB(worker_settings.disk_reserve_mib))
        return true;
    error_set(error, ERROR_CAPACITY, "the node's disk is too full to build on");
    error_add_detail(error, "reason", "node_disk_capacity");
    return false;
}

static bool receive_piece(Stream *connection, char *piece, uint32_t *ret_size, GError **error)
{
    Deadline deadline = deadline_in(PIECE_TIMEOUT);
    if (!stream_read_exact(connection, ret_size, sizeof *ret_size, deadline, error))
        return false;
    *ret_size = GUINT32_FROM_LE(*ret_size);
    if (*ret_size > BLOB_PIECE_BYTES_MAX)
        return fail(error, ERROR_PROTOCOL, "a piece of the blob is too large");
    return stream_read_exact(connection, piece, *ret_size, deadline, error);
}

/* After a failure to write it reads on, so that the caller gets to hear the cause. */
static bool receive_blob(Stream *connection, int fd, GError **error)
{
    g_autofree char *piece = g_malloc(BLOB_PIECE_BYTES_MAX);
    bool is_whole = true;
    int64_t unchecked = 0;
    for (uint32_t size = 1; size > 0;) {
        if (!receive_piece(connection, piece, &size, is_whole ? error : NULL)) {
            stream_abort(connection);
            return false;
        }
        unchecked = unchecked > ROOM_AHEAD / 4 ? 0 : unchecked + size;
        is_whole = is_whole && file_write_all(fd, piece, size, error) &&
                   (unchecked > 0 || keep_room(error));
    }
    return is_whole;
}

static json_t *put_blob(RpcCall *call, GError **error)
{
    g_autofree char *folder = folder_of(decode(call).blob, error);
    g_autoptr(Draft) draft = folder && keep_room(error) ? draft_new(error) : NULL;
    g_autofree char *path = draft ? path_join(draft, "blob") : NULL;
    auto_fd int fd = path ? file_open(path, O_WRONLY | O_CREAT | O_EXCL, 0600, error) : -1;
    bool is_stored = fd >= 0 && rpc_emit(call, json_object(), error) &&
                     receive_blob(call->connection, fd, error) &&
                     (decode(call).is_passing
                          ? rename(draft, folder) == 0 || fail_errno(error, "cannot store the blob")
                          : draft_publish(draft, folder, error));
    return is_stored ? json_object() : NULL;
}

static json_t *get_blob(RpcCall *call, GError **error)
{
    size_t size = 0;
    size_t max_size = MIN((size_t)decode(call).max_size, RPC_MESSAGE_MAX / 2);
    g_autofree char *path = find_file(decode(call).blob, error);
    g_autofree char *data = path ? file_read(path, max_size, &size, error) : NULL;
    g_autofree char *base64 = data ? g_base64_encode((guchar *)data, size) : NULL;
    return base64 ? json_pack("{s:s}", "data_base64", base64) : NULL;
}

static json_t *capture(RpcCall *call, GError **error)
{
    const char *sandbox_id = decode(call).sandbox_id;
    if (!id_is_valid(sandbox_id, "sbx_")) {
        error_set(error, ERROR_INVALID, "`sandbox_id` is not a sandbox's id");
        return NULL;
    }
    g_autofree char *source = pool_path("sandboxes", sandbox_id, "disk");
    g_autofree char *folder = folder_of(decode(call).image, error);
    g_autoptr(Draft) draft = folder ? draft_new(error) : NULL;
    g_autofree char *disk = draft ? path_join(draft, "disk") : NULL;
    return disk && storage_clone(source, disk, 0600, error) && draft_publish(draft, folder, error)
               ? json_object()
               : NULL;
}

static bool make_target(const ImageCall *call, const char *path, GError **error)
{
    BlankDisk blank = call->blank;
    if (!blank.size_mib) {
        g_autofree char *base = image_disk(call->base, error);
        return base && storage_clone(base, path, 0600, error);
    }
    if (blank.size_mib < 0 || blank.size_mib > INT32_MAX || blank.file_bytes < 0 ||
        blank.file_bytes > MIB(INT32_MAX) || blank.file_count < 0 || blank.file_count > INT32_MAX)
        return fail(error, ERROR_INVALID, "the size of the blank disk is out of range");
    int64_t needed = blank.file_bytes || blank.file_count
                         ? image_size_for(blank.file_bytes, blank.file_count)
                         : INT64_MAX;
    return image_format_blank(path, MIN(MIB(blank.size_mib), needed), error);
}

static bool tick(void *call, GError **error)
{
    return keep_room(error) && rpc_emit(call, json_object(), error);
}

static json_t *edit(RpcCall *call, GError **error)
{
    ImageCall params = decode(call);
    Editing editing = {.request = params.request ?: "", .on_tick = tick, .data = call};
    g_autofree char *source = NULL;
    if (params.source && !(source = find_file(params.source, error)))
        return NULL;
    g_autofree char *folder = NULL;
    g_autoptr(Draft) draft = NULL;
    g_autofree char *target = NULL;
    if (params.image) {
        folder = folder_of(params.image, error);
        draft = folder && keep_room(error) ? draft_new(error) : NULL;
        target = draft ? path_join(draft, "disk") : NULL;
        if (!target || !make_target(&params, target, error))
            return NULL;
    }
    editing.source = source;
    editing.target = target;
    bool has_succeeded = false;
    g_autofree char *reply = editing_run(&editing, &has_succeeded, error);
    if (!reply || (has_succeeded && draft && !draft_publish(draft, folder, error)))
        return NULL;
    return json_pack("{s:s}", "reply_base64", reply);
}

static json_t *digest_image(RpcCall *call, GError **error)
{
    g_autofree char *disk = image_disk(decode(call).image, error);
    g_autofree char *digest = disk ? digest_file(disk, error) : NULL;
    struct stat status;
    if (!digest || (stat(disk, &status) < 0 && !fail_errno(error, "cannot examine %s", disk)))
        return NULL;
    return json_pack("{s:s+, s:I}", "digest", PREFIX, digest, "size_bytes",
                     (json_int_t)status.st_size);
}

static json_t *list(G_GNUC_UNUSED RpcCall *call, G_GNUC_UNUSED GError **error)
{
    g_autofree char *images = pool_path("images");
    g_auto(GStrv) folders = directory_list(images);
    json_t *names = json_array();
    for (char **folder = folders; *folder; folder++)
        json_array_append_new(names, json_sprintf(PREFIX "%s", *folder));
    return json_pack("{s:o}", "names", names);
}

static json_t *delete_image(RpcCall *call, GError **error)
{
    g_autofree char *folder = folder_of(decode(call).name, error);
    if (!folder || (file_exists(folder) && !storage_discard(folder, error)))
        return NULL;
    housekeeping_kick();
    return json_object();
}

const RpcMethod image_methods[] = {
    {WORKER_BLOB_PUT, put_blob},         {WORKER_BLOB_GET, get_blob},
    {WORKER_IMAGE_CAPTURE, capture},     {WORKER_IMAGE_EDIT, edit},
    {WORKER_IMAGE_DIGEST, digest_image}, {WORKER_IMAGE_LIST, list},
    {WORKER_IMAGE_DELETE, delete_image}, {0},
};
