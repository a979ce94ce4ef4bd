#include "control/volume/files.h"

#include "base/id.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The node of the one file that is open. */
#define OPEN_NODE 1
/* Of the directories that a walk is in: some 400,000 names. */
#define LISTING_BYTES_MAX ((int64_t)64 << 20)
#define LATEST_SECONDS INT64_C(253402300799) /* the end of the year 9999 */
/* What an archive calls the default user. */
#define ARCHIVED_OWNER 1000

/* A clean path, and its two parts. */
typedef struct {
    char *path, *parent;
    const char *name; /* empty for the root */
} Place;

static void place_done(Place *place)
{
    g_free(place->path);
    g_free(place->parent);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Place, place_done)

static Place place_of(const char *path)
{
    char *clean = g_canonicalize_filename(path + strspn(path, "/"), "/");
    return (Place){clean, g_path_get_dirname(clean), strrchr(clean, '/') + 1};
}

void volume_file_free(VolumeFile *file)
{
    g_free(file->path);
    g_free(file->link_target);
    g_free(file);
}

int64_t volume_file_time(ShareTime time)
{
    return SECONDS(CLAMP(time.seconds, 0, LATEST_SECONDS)) +
           CLAMP(time.nanoseconds / 1000, 0, SECONDS(1) - 1);
}

FileInfo volume_file_as_info(const VolumeFile *file)
{
    const ShareStat *status = &file->status;
    return (FileInfo){file->path,
                      file->name,
                      status->mode,
                      status->mode,
                      file->link_target,
                      .uid = status->uid,
                      .gid = status->gid,
                      .size = (int64_t)status->size,
                      .link_count = status->links,
                      .modified_at = volume_file_time(status->modified)};
}

/* Reads a STAT from `reply`. */
static VolumeFile *file_from(Frame *reply, const char *path, GError **error)
{
    ShareStat status = share_get_stat(reply);
    reply->is_bad |= status.size > INT64_MAX;
    if (!volume_check_reply(reply, error))
        return NULL;
    char *own = g_strdup(path);
    return g_memdup2(&(VolumeFile){own, own[1] ? strrchr(own, '/') + 1 : own, status},
                     sizeof(VolumeFile));
}

static bool add_link_target(VolumeConnection *volume, VolumeFile *file, GError **error)
{
    if (!S_ISLNK(file->status.mode))
        return true;
    Frame reply;
    volume_begin(volume, SHARE_READ_LINK, file->path, 0);
    if (!volume_finish(volume, file->path, &reply, error))
        return false;
    file->link_target = g_strndup(frame_get_string(&reply), FILE_PATH_MAX);
    return volume_check_reply(&reply, error);
}

/* Sends a request whose reply is the STAT of `path`. */
static VolumeFile *finish_for_file(VolumeConnection *volume, const char *path, GError **error)
{
    Frame reply;
    g_autoptr(VolumeFile) file =
        volume_finish(volume, path, &reply, error) ? file_from(&reply, path, error) : NULL;
    return file && add_link_target(volume, file, error) ? g_steal_pointer(&file) : NULL;
}

VolumeFile *volume_stat(VolumeConnection *volume, const char *path, GError **error)
{
    g_auto(Place) place = place_of(path);
    volume_begin(volume, SHARE_STAT, place.path, 0);
    return finish_for_file(volume, place.path, error);
}

/* Adds the entries of one reply, and moves *position past them. */
static bool take_entries(Frame *reply, const char *directory, GPtrArray *files, uint64_t *position,
                         GError **error)
{
    while (reply->unread_size > 0) {
        const char *name = frame_get_string(reply);
        *position = frame_get_u64(reply);
        reply->is_bad |= !*name || strchr(name, '/') || strlen(name) > NAME_MAX;
        g_autofree char *path = g_build_filename(directory, name, NULL);
        g_autoptr(VolumeFile) file = file_from(reply, path, error);
        if (!file)
            return false;
        if (!g_str_equal(name, ".") && !g_str_equal(name, ".."))
            g_ptr_array_add(files, g_steal_pointer(&file));
    }
    return true;
}

static int compare_names(const void *one, const void *other)
{
    return strcmp((*(VolumeFile *const *)one)->name, (*(VolumeFile *const *)other)->name);
}

/* `*budget` is the bytes that the listings in hand may still take. */
static GPtrArray *read_directory(VolumeConnection *volume, const char *path, int64_t *budget,
                                 GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func((GDestroyNotify)volume_file_free);
    for (uint64_t position = 0;;) {
        FrameWriter *fields = volume_begin(volume, SHARE_LIST, path, 0);
        frame_put_u64(fields, position);
        frame_put_u32(fields, SHARE_LIST_MAX);
        Frame reply;
        if (!volume_finish(volume, path, &reply, error))
            return NULL;
        if (reply.unread_size == 0)
            break;
        size_t count_before = files->len;
        *budget -= (int64_t)reply.unread_size;
        if (!take_entries(&reply, path, files, &position, error))
            return NULL;
        *budget -= (int64_t)((files->len - count_before) * strlen(path));
        if (*budget < 0) {
            error_set(error, ERROR_INVALID, "a directory has too many files; use a sandbox for it");
            return NULL;
        }
    }
    g_ptr_array_sort(files, compare_names);
    return g_steal_pointer(&files);
}

typedef struct {
    VolumeConnection *volume;
    /* Either may be NULL. One comes before what is in a directory, and the other after. */
    bool (*before)(VolumeFile *file, void *data, GError **error);
    bool (*after)(VolumeFile *file, void *data, GError **error);
    void *data;
} Walk;

/* NOLINTNEXTLINE(misc-no-recursion): FILE_PATH_MAX bounds it */
static bool walk_within(const Walk *walk, const char *path, uint32_t depth, int64_t budget,
                        GError **error)
{
    if (strlen(path) > FILE_PATH_MAX)
        return volume_fail(ENAMETOOLONG, path, error);
    g_autoptr(GPtrArray) files = read_directory(walk->volume, path, &budget, error);
    for (guint i = 0; files && i < files->len; i++) {
        VolumeFile *file = files->pdata[i];
        if ((walk->before && !(add_link_target(walk->volume, file, error) &&
                               walk->before(file, walk->data, error))) ||
            (S_ISDIR(file->status.mode) && depth > 1 &&
             !walk_within(walk, file->path, depth - 1, budget, error)) ||
            (walk->after && !walk->after(file, walk->data, error)))
            return false;
    }
    return files != NULL;
}

static bool walk_tree(const Walk *walk, const char *path, uint32_t depth, GError **error)
{
    return walk_within(walk, path, depth, LISTING_BYTES_MAX, error);
}

static bool gather(VolumeFile *file, void *data, GError **error)
{
    GPtrArray *list = data;
    if (list->len == FILE_LIST_MAX)
        return fail(error, ERROR_INVALID, "a listing is at most %d entries; list less",
                    FILE_LIST_MAX);
    char *path = g_strdup(file->path);
    VolumeFile copy = {path, strrchr(path, '/') + 1, file->status, g_strdup(file->link_target)};
    g_ptr_array_add(list, g_memdup2(&copy, sizeof copy));
    return true;
}

GPtrArray *volume_list_files(VolumeConnection *volume, const char *path, uint32_t depth,
                             GError **error)
{
    g_auto(Place) place = place_of(path);
    g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func((GDestroyNotify)volume_file_free);
    return walk_tree(&(Walk){volume, gather, .data = list}, place.path, depth, error)
               ? g_steal_pointer(&list)
               : NULL;
}

static void begin_set(VolumeConnection *volume, const char *path, uint64_t node,
                      VolumeAttributes attributes)
{
    FrameWriter *fields = volume_begin(volume, SHARE_SET, path, node);
    frame_put_u32(fields, attributes.flags);
    share_put_stat(fields, &attributes.values);
}

VolumeFile *volume_set(VolumeConnection *volume, const char *path, VolumeAttributes attributes,
                       GError **error)
{
    g_auto(Place) place = place_of(path);
    begin_set(volume, place.path, 0, attributes);
    return finish_for_file(volume, place.path, error);
}

/* `usual` has the type, and whatever `attributes` leave open. */
static ShareStat fill(VolumeAttributes attributes, ShareStat usual)
{
    const ShareStat *given = &attributes.values;
    if (attributes.flags & SHARE_SET_MODE)
        usual.mode = (usual.mode & S_IFMT) | (given->mode & ALLPERMS);
    usual.uid = attributes.flags & SHARE_SET_UID ? given->uid : usual.uid;
    usual.gid = attributes.flags & SHARE_SET_GID ? given->gid : usual.gid;
    return usual;
}

static ShareStat new_file(uint32_t mode)
{
    return (ShareStat){.mode = mode, .uid = SHARE_DEFAULT_OWNER, .gid = SHARE_DEFAULT_OWNER};
}

static void begin_make(VolumeConnection *volume, const char *directory, const char *name,
                       ShareStat wanted, const char *link_target)
{
    FrameWriter *fields = volume_begin(volume, SHARE_MAKE, directory, 0);
    frame_put_string(fields, name);
    frame_put_u32(fields, wanted.mode);
    frame_put_u32(fields, wanted.uid);
    frame_put_u32(fields, wanted.gid);
    frame_put_string(fields, link_target);
    frame_put_u64(fields, S_ISREG(wanted.mode) ? OPEN_NODE : 0);
}

static bool make_parents(VolumeConnection *volume, const Place *place, VolumeAttributes owner,
                         GError **error)
{
    g_autoptr(VolumeFile) parent = volume_stat(volume, place->parent, NULL);
    owner.flags &= SHARE_SET_UID | SHARE_SET_GID;
    for (const char *slash = place->path; !parent && (slash = strchr(slash + 1, '/'));) {
        g_autofree char *path = g_strndup(place->path, (size_t)(slash - place->path));
        g_autoptr(VolumeFile) made = volume_mkdir(volume, path, 0, owner, error);
        if (!made)
            return false;
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): make_parents asks for no parents */
VolumeFile *volume_mkdir(VolumeConnection *volume, const char *path, unsigned flags,
                         VolumeAttributes attributes, GError **error)
{
    g_auto(Place) place = place_of(path);
    if (flags & VOLUME_PARENTS && !make_parents(volume, &place, attributes, error))
        return NULL;
    g_autoptr(GError) cause = NULL;
    begin_make(volume, place.parent, place.name, fill(attributes, new_file(S_IFDIR | 0755)), "");
    bool is_new = *place.name ? volume_finish(volume, place.path, NULL, &cause)
                              : volume_fail(EEXIST, place.path, &cause);
    if (!is_new && (flags & VOLUME_EXCLUSIVE || !volume_error_is(cause, EEXIST))) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return NULL;
    }
    g_autoptr(VolumeFile) file = volume_stat(volume, place.path, error);
    return file && (S_ISDIR(file->status.mode) || volume_fail(EEXIST, place.path, error))
               ? g_steal_pointer(&file)
               : NULL;
}

static bool remove_name(VolumeConnection *volume, const char *path, bool is_directory,
                        GError **error)
{
    g_auto(Place) place = place_of(path);
    FrameWriter *fields = volume_begin(volume, SHARE_REMOVE, place.parent, 0);
    frame_put_string(fields, place.name);
    frame_put_u32(fields, is_directory);
    return volume_finish(volume, place.path, NULL, error);
}

static bool remove_file(VolumeFile *file, void *volume, GError **error)
{
    return remove_name(volume, file->path, S_ISDIR(file->status.mode), error);
}

bool volume_remove(VolumeConnection *volume, const char *path, bool is_recursive, GError **error)
{
    g_autoptr(VolumeFile) file = volume_stat(volume, path, error);
    if (file && !file->path[1])
        return fail(error, ERROR_INVALID, "a volume's root cannot be removed");
    return file &&
           (!is_recursive || !S_ISDIR(file->status.mode) ||
            walk_tree(&(Walk){volume, NULL, remove_file, volume}, file->path, UINT32_MAX, error)) &&
           remove_file(file, volume, error);
}

static bool close_file(VolumeConnection *volume, GError **error)
{
    volume_begin(volume, SHARE_CLOSE, "/", OPEN_NODE);
    return volume_finish(volume, "/", NULL, error);
}

VolumeFile *volume_open_file(VolumeConnection *volume, const char *path, GError **error)
{
    g_auto(Place) place = place_of(path);
    frame_put_u32(volume_begin(volume, SHARE_OPEN, place.path, OPEN_NODE), false);
    g_autoptr(GError) cause = NULL;
    VolumeFile *file = finish_for_file(volume, place.path, &cause);
    if (volume_error_is(cause, EINVAL))
        error_set(error, ERROR_INVALID,
                  "that is a link, a pipe or a socket, and not a regular file");
    else if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return file;
}

bool volume_read(VolumeConnection *volume, const VolumeFile *file, FileSink sink, void *data,
                 GError **error)
{
    for (uint64_t offset = 0; offset < file->status.size;) {
        uint32_t wanted = (uint32_t)MIN(file->status.size - offset, SHARE_DATA_MAX);
        FrameWriter *fields = volume_begin(volume, SHARE_READ, file->path, OPEN_NODE);
        frame_put_u64(fields, offset);
        frame_put_u32(fields, wanted);
        Frame reply;
        if (!volume_finish(volume, file->path, &reply, error))
            return false;
        if (reply.unread_size != wanted)
            return fail(error, ERROR_CONFLICT, "a file has shrunk while it was read");
        if (!sink(reply.unread, wanted, data, error))
            return false;
        offset += wanted;
    }
    return close_file(volume, error);
}

/* A file on its way in. */
typedef struct {
    unsigned flags;
    VolumeAttributes attributes;
    const char *link_target; /* makes it a symbolic link */
    const char *twin;        /* makes it a hard link to this path */
    FileSource source;
    void *data;
    bool syncs;
    int64_t size; /* so far */
} Upload;

static bool pour(VolumeConnection *volume, const char *path, Upload *upload, GError **error)
{
    g_autofree char *buffer = g_malloc(SHARE_DATA_MAX);
    for (ssize_t count; (count = upload->source(buffer, SHARE_DATA_MAX, upload->data, error));) {
        if (count < 0)
            return false;
        FrameWriter *fields = volume_begin(volume, SHARE_WRITE, path, OPEN_NODE);
        frame_put_u64(fields, (uint64_t)upload->size);
        frame_put_u32(fields, SHARE_WRITE_AT);
        frame_put_rest(fields, buffer, (size_t)count);
        if (!volume_finish(volume, path, NULL, error))
            return false;
        upload->size += count;
    }
    return true;
}

static bool sync_file(VolumeConnection *volume, const char *path, uint64_t node, GError **error)
{
    volume_begin(volume, SHARE_SYNC, path, node);
    return volume_finish(volume, path, NULL, error);
}

static bool fill_draft(VolumeConnection *volume, const Place *place, Upload *upload, GError **error)
{
    VolumeAttributes time = {upload->attributes.flags & SHARE_SET_MODIFIED,
                             upload->attributes.values};
    if (!pour(volume, place->path, upload, error))
        return false;
    begin_set(volume, place->path, OPEN_NODE, time);
    return (!time.flags || volume_finish(volume, place->path, NULL, error)) &&
           (!upload->syncs || sync_file(volume, place->path, OPEN_NODE, error)) &&
           close_file(volume, error);
}

static bool make_draft(VolumeConnection *volume, const Place *place, const char *draft_name,
                       const Upload *upload, GError **error)
{
    g_autoptr(VolumeFile) old = volume_stat(volume, place->path, NULL);
    if (old && (upload->flags & VOLUME_EXCLUSIVE || S_ISDIR(old->status.mode)))
        return volume_fail(upload->flags & VOLUME_EXCLUSIVE ? EEXIST : EISDIR, place->path, error);
    if (upload->twin) {
        ShareTarget twin = volume_target(upload->twin, 0);
        FrameWriter *fields = volume_begin(volume, SHARE_LINK, place->parent, 0);
        frame_put_string(fields, draft_name);
        share_put_target(fields, &twin);
    } else {
        ShareStat usual = new_file(upload->link_target ? S_IFLNK | 0777 : S_IFREG | 0644);
        bool inherits = old && S_ISREG(old->status.mode) && !upload->link_target;
        begin_make(volume, place->parent, draft_name,
                   fill(upload->attributes, inherits ? old->status : usual), upload->link_target);
    }
    return volume_finish(volume, place->path, NULL, error);
}

static bool put_in_place(VolumeConnection *volume, const Place *place, const char *draft_name,
                         unsigned flags, GError **error)
{
    ShareTarget parent = volume_target(place->parent, 0);
    FrameWriter *fields = volume_begin(volume, SHARE_RENAME, place->parent, 0);
    frame_put_string(fields, draft_name);
    share_put_target(fields, &parent);
    frame_put_string(fields, place->name);
    frame_put_u32(fields, flags & VOLUME_EXCLUSIVE ? RENAME_NOREPLACE : 0);
    return volume_finish(volume, place->path, NULL, error);
}

static bool put_file(VolumeConnection *volume, const Place *place, Upload *upload, GError **error)
{
    g_autofree char *random = random_hex(8);
    g_autofree char *draft_name = g_strconcat(".space-upload-", random, NULL);
    if ((upload->flags & VOLUME_PARENTS &&
         !make_parents(volume, place, upload->attributes, error)) ||
        !make_draft(volume, place, draft_name, upload, error))
        return false;
    bool is_put =
        (upload->link_target || upload->twin || fill_draft(volume, place, upload, error)) &&
        put_in_place(volume, place, draft_name, upload->flags, error);
    /* A rename onto another name of the same file leaves both. */
    if (!is_put || upload->twin) {
        g_autofree char *draft = g_build_filename(place->parent, draft_name, NULL);
        close_file(volume, NULL);
        remove_name(volume, draft, false, NULL);
    }
    return is_put && (!upload->syncs || sync_file(volume, place->parent, 0, error));
}

VolumeFile *volume_write(VolumeConnection *volume, const char *path, unsigned flags,
                         VolumeAttributes attributes, FileSource source, void *data, GError **error)
{
    g_auto(Place) place = place_of(path);
    Upload upload = {flags, attributes, .source = source, data, .syncs = true};
    return put_file(volume, &place, &upload, error) ? volume_stat(volume, place.path, error) : NULL;
}

typedef struct {
    VolumeConnection *volume;
    const VolumeFile *top;
    TarOutput *output;
} Packing;

static bool pack_file(VolumeFile *listed, void *data, GError **error)
{
    const Packing *packing = data;
    uint32_t mode = listed->status.mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return true;
    g_autoptr(VolumeFile) open =
        S_ISREG(mode) ? volume_open_file(packing->volume, listed->path, error) : NULL;
    if (S_ISREG(mode) && !open)
        return false;
    FileInfo member = volume_file_as_info(open ? open : listed);
    g_autofree char *name =
        S_ISDIR(packing->top->status.mode)
            ? g_build_filename(".", listed->path + strlen(packing->top->path), NULL)
            : g_strdup(listed->name);
    member.path = name;
    member.uid = member.uid == SHARE_DEFAULT_OWNER ? ARCHIVED_OWNER : member.uid;
    member.gid = member.gid == SHARE_DEFAULT_OWNER ? ARCHIVED_OWNER : member.gid;
    return tar_output_begin(packing->output, &member, error) &&
           (!open || volume_read(packing->volume, open, tar_output_write, packing->output, error));
}

static bool pack_tree(TarOutput *output, void *data, GError **error)
{
    Packing *packing = data;
    VolumeFile top = *packing->top;
    packing->output = output;
    return pack_file(&top, packing, error) &&
           (!S_ISDIR(top.status.mode) ||
            walk_tree(&(Walk){packing->volume, pack_file, .data = packing}, top.path, UINT32_MAX,
                      error));
}

bool volume_read_tar(VolumeConnection *volume, const char *path, FileSink sink, void *data,
                     GError **error)
{
    g_autoptr(VolumeFile) top = volume_stat(volume, path, error);
    return top && tar_pack(pack_tree, &(Packing){volume, top}, sink, data, error);
}

typedef struct {
    VolumeConnection *volume;
    const char *directory;
} Unpacking;

static int64_t unpack_member(void *data, const FilePut *put, FileSource source, void *source_data,
                             GError **error)
{
    const Unpacking *unpacking = data;
    g_autofree char *path = g_build_filename(unpacking->directory, put->path, NULL);
    ShareTime time = {put->modified_at / SECONDS(1), put->modified_at % SECONDS(1) * 1000};
    VolumeAttributes attributes = {SHARE_SET_MODE | SHARE_SET_MODIFIED,
                                   {.modified = time, .mode = put->mode & ACCESSPERMS}};
    bool is_twin = put->flags & PUT_HARD_LINK;
    if (!is_twin && S_ISDIR(put->mode)) {
        g_autoptr(VolumeFile) made =
            volume_mkdir(unpacking->volume, path, VOLUME_PARENTS, attributes, error);
        return made ? 0 : -1;
    }
    g_auto(Place) place = place_of(path);
    g_autofree char *twin =
        is_twin ? g_build_filename(unpacking->directory, put->link_target, NULL) : NULL;
    const char *link_target = put->link_target ? put->link_target : "";
    Upload upload = {
        VOLUME_PARENTS, attributes, !is_twin && S_ISLNK(put->mode) ? link_target : NULL,
        twin,           source,     source_data};
    return put_file(unpacking->volume, &place, &upload, error) ? upload.size : -1;
}

bool volume_write_tar(VolumeConnection *volume, const char *path, unsigned flags, FileSource source,
                      void *data, TarTotals *ret, GError **error)
{
    g_autoptr(VolumeFile) top =
        flags & VOLUME_PARENTS ? volume_mkdir(volume, path, flags, (VolumeAttributes){0}, error)
                               : volume_stat(volume, path, error);
    return top && (S_ISDIR(top->status.mode) || volume_fail(ENOTDIR, top->path, error)) &&
           tar_unpack(source, data, unpack_member, &(Unpacking){volume, top->path}, ret, error);
}
