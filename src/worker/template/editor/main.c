#include "worker/template/editor/copy.h"
#include "worker/template/editor/editor.h"
#include "worker/template/editor/path.h"
#include "worker/template/editor/reply.h"
#include "worker/template/editor/survey.h"
#include "worker/template/editor/unpack.h"

#include <unistd.h>

#define READ_SIZE 65536

static Disk *open_source(void)
{
    return disk_open(EDITOR_SOURCE_FD, false);
}

static void unpack_source(Disk *target, bool is_layer)
{
    struct archive *reader = unpack_new_reader();
    if (archive_read_open_fd(reader, EDITOR_SOURCE_FD, READ_SIZE) != ARCHIVE_OK)
        reply_with_error("this is not a tar archive: %s", archive_error_string(reader));
    unpack(reader, &(Unpacking){target, "/", is_layer});
}

static void store_source(Disk *target, const char *name)
{
    static char piece[READ_SIZE];
    Node node = node_new(S_IFREG | 0644, (Owner){0});
    ext2_file_t file = node_begin_writing(target, node_create(target, DISK_ROOT, name, &node));
    uint64_t offset = 0;
    for (ssize_t size; (size = read(EDITOR_SOURCE_FD, piece, sizeof piece)) != 0;) {
        disk_check(size < 0 ? errno : 0);
        node_write_piece(file, piece, (size_t)size, offset);
        offset += (uint64_t)size;
    }
    node_end_writing(file, offset);
}

static void make_folder(Disk *target, const json_t *request)
{
    const char *path = json_get_string(request, "path");
    const char *owner = json_get_string(request, "owner");
    if (disk_is_folder(target, path_find(target, DISK_ROOT, path)))
        return;
    Node node = node_new((mode_t)json_get_int(request, "mode"), owner_find(target, owner ?: ""));
    Inode folder = path_make_folder(target, DISK_ROOT, path, node.owner);
    if (json_object_get(request, "mode"))
        node_describe(target, folder, &node);
}

static void remove_and_trim(Disk *target, const char *name)
{
    disk_remove(target, DISK_ROOT, name);
    disk_trim(target);
}

static void edit(Disk *target, const char *action, const json_t *request)
{
    bool has_sources = json_array_size(json_object_get(request, "sources")) > 0;
    if (g_str_equal(action, "layer") || g_str_equal(action, "archive"))
        unpack_source(target, g_str_equal(action, "layer"));
    else if (g_str_equal(action, "file"))
        store_source(target, json_get_string(request, "name"));
    else if (g_str_equal(action, "clone"))
        copy_tree(open_source(), "/", target, "/");
    else if (g_str_equal(action, "graft"))
        copy_tree(open_source(), json_get_string(request, "from"), target,
                  json_get_string(request, "to"));
    else if (g_str_equal(action, "remove"))
        remove_and_trim(target, json_get_string(request, "name"));
    else if (g_str_equal(action, "trim"))
        disk_trim(target);
    else if (g_str_equal(action, "copy"))
        copy_files(has_sources ? open_source() : NULL, target, request);
    else if (g_str_equal(action, "folder"))
        make_folder(target, request);
    else
        reply_with_error("`%s` is not an action", action);
}

int main(void)
{
    json_t *request = json_loadf(fdopen(EDITOR_SOCKET_FD, "r"), 0, NULL);
    const char *action = json_get_string(request, "action");
    if (!action)
        reply_with_error("the request has no action");
    if (g_str_equal(action, "digest"))
        reply_with_result(survey_digest(open_source(), request));

    bool measures = g_str_equal(action, "measure");
    Disk *disk = measures ? open_source() : disk_open(EDITOR_TARGET_FD, true);
    json_t *result = measures ? survey_size(disk) : json_object();
    if (!measures)
        edit(disk, action, request);
    json_object_set_new(result, "used_bytes", json_integer(disk_used_bytes(disk)));
    disk_close(disk);
    reply_with_result(result);
}
