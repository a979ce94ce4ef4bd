#include "client/template/image_archive.h"

#include "base/file.h"
#include "client/template/spool.h"
#include "model/template/image_config.h"
#include "model/template/manifest.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>
#include <sys/statvfs.h>

#define PIECE_SIZE 65536
#define MEMBERS_MAX 10000
#define UNPACKED_GIB_MAX 64
#define UNPACKED_BYTES_MAX ((int64_t)UNPACKED_GIB_MAX << 30)

typedef struct {
    Spool *spool;
    GHashTable *members; /* from absolute path to SpooledBlob */
    GHashTable *links;   /* from absolute path to absolute path */
    const char *wanted;  /* NAME, or NULL */
    int64_t room;        /* the bytes that the spool may take */
} Contents;

char *image_archive_path(const char *reference)
{
    if (!g_str_has_prefix(reference, "oci-archive:") &&
        !g_str_has_prefix(reference, "docker-archive:"))
        return NULL;
    const char *rest = strchr(reference, ':') + 1;
    return g_strndup(rest, file_exists(rest) ? strlen(rest) : strcspn(rest, ":"));
}

static bool fail_reading(struct archive *reader, GError **error)
{
    const char *cause = archive_error_string(reader);
    return fail(error, ERROR_INVALID, "%s", cause ? cause : "the archive is damaged");
}

/* A tenth of what is free is left to others. Some filesystems do not tell their size. */
static int64_t room_for(const Spool *spool)
{
    struct statvfs status;
    if (fstatvfs(spool->fd, &status) < 0 || status.f_blocks == 0)
        return INT64_MAX;
    return (int64_t)(status.f_bavail / 10 * 9 * status.f_frsize);
}

static bool check_fits(const Contents *contents, int64_t size, GError **error)
{
    if (size > UNPACKED_BYTES_MAX - contents->spool->size)
        return fail(error, ERROR_TOO_LARGE, "it unpacks to over %d GiB", UNPACKED_GIB_MAX);
    return size <= contents->room - contents->spool->size ||
           fail(error, ERROR_TOO_LARGE,
                "it unpacks to over %" PRId64 " MiB, which would fill the temporary folder; "
                "name a larger one in TMPDIR",
                contents->room >> 20);
}

static bool take_member(Contents *contents, struct archive *reader, struct archive_entry *entry,
                        GError **error)
{
    if (!archive_entry_pathname(entry))
        return true;
    char *name = g_canonicalize_filename(archive_entry_pathname(entry), "/");
    const char *target = archive_entry_symlink(entry);
    g_autofree char *start = target ? g_path_get_dirname(name) : g_strdup("/");
    target = target ? target : archive_entry_hardlink(entry);
    if (target) {
        g_hash_table_replace(contents->links, name, g_canonicalize_filename(target, start));
        return true;
    }
    SpooledBlob *blob = g_new0(SpooledBlob, 1);
    g_hash_table_replace(contents->members, name, blob);
    if (!check_fits(contents, archive_entry_size(entry), error))
        return false;
    /* Each piece too, since the holes of a sparse member can reach past its stated size. */
    char piece[PIECE_SIZE];
    for (la_ssize_t size; (size = archive_read_data(reader, piece, sizeof piece)) != 0;)
        if (size < 0 ? !fail_reading(reader, error)
                     : !check_fits(contents, size, error) ||
                           !spool_write(contents->spool, piece, (size_t)size, error))
            return false;
    *blob = spool_end_blob(contents->spool);
    return true;
}

static bool take_members(Contents *contents, struct archive *reader, const char *path,
                         GError **error)
{
    /* Not all that the library knows: for some it would run another program on the file. */
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_format_tar(reader);
    if (!file_exists(path))
        return fail(error, ERROR_NOT_FOUND, "there is no such file");
    if (archive_read_open_filename(reader, path, PIECE_SIZE) != ARCHIVE_OK)
        return fail_reading(reader, error);
    for (int count = 0; count < MEMBERS_MAX; count++) {
        struct archive_entry *entry = NULL;
        int status = archive_read_next_header(reader, &entry);
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return status == ARCHIVE_EOF || fail_reading(reader, error);
        if (!take_member(contents, reader, entry, error))
            return false;
    }
    return fail(error, ERROR_INVALID, "it holds over %d files, so it is no image", MEMBERS_MAX);
}

static const SpooledBlob *find_member(const Contents *contents, const char *name, GError **error)
{
    g_autofree char *path = g_canonicalize_filename(name ? name : "", "/");
    const char *target = g_hash_table_lookup(contents->links, path);
    const SpooledBlob *blob = g_hash_table_lookup(contents->members, target ? target : path);
    if (!blob)
        error_set(error, ERROR_INVALID, "%s is missing from it", path + 1);
    else if (!g_str_has_prefix(path, "/blobs/sha256/") || g_str_has_suffix(path, blob->digest + 7))
        return blob;
    else
        error_set(error, ERROR_INVALID, "%s in it is damaged", path + 1);
    return NULL;
}

static json_t *read_member(const Contents *contents, const char *name, GError **error)
{
    const SpooledBlob *blob = find_member(contents, name, error);
    return blob ? spool_read_json(contents->spool, blob, error) : NULL;
}

static char *blob_path(const char *digest)
{
    return g_strdelimit(g_strconcat("blobs/", digest, NULL), ":", '/');
}

static json_t *read_blob(const char *digest, void *contents, GError **error)
{
    g_autofree char *path = blob_path(digest);
    return read_member(contents, path, error);
}

static bool has_name(const json_t *image, const char *wanted)
{
    const json_t *tags = json_object_get(image, "RepoTags");
    g_autofree char *tail = g_strconcat("/", wanted, NULL);
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        if (tag && (g_str_equal(tag, wanted) || g_str_has_suffix(tag, tail)))
            return true;
    }
    const json_t *annotations = json_object_get(image, "annotations");
    return g_strcmp0(json_get_string(annotations, "org.opencontainers.image.ref.name"), wanted) ==
           0;
}

/* Keeps one image of the list, or its variants for several platforms. */
static bool choose(json_t *images, const char *wanted, GError **error)
{
    for (size_t i = json_array_size(images); wanted && i-- > 0;)
        if (!has_name(json_array_get(images, i), wanted))
            json_array_remove(images, i);
    if (json_array_size(images) == 0)
        return fail(error, ERROR_INVALID, "it holds no such image");
    return json_array_size(images) == 1 || json_object_get(json_array_get(images, 0), "platform") ||
           fail(error, ERROR_INVALID, "it holds several images; add :NAME to choose one");
}

/* These three return the paths of the configuration and then the layers. */
static json_t *parts_of_docker_image(const json_t *image)
{
    json_t *parts = json_pack("[O?]", json_object_get(image, "Config"));
    json_array_extend(parts, json_object_get(image, "Layers"));
    return parts;
}

static json_t *parts_of_docker_archive(const Contents *contents, GError **error)
{
    auto_json json_t *images = read_member(contents, "manifest.json", error);
    return images && choose(images, contents->wanted, error)
               ? parts_of_docker_image(json_array_get(images, 0))
               : NULL;
}

static json_t *parts_of_oci_archive(Contents *contents, GError **error)
{
    auto_json json_t *index = read_member(contents, "index.json", error);
    g_auto(ImageManifest) manifest = {0};
    if (!index || !choose(json_object_get(index, "manifests"), contents->wanted, error) ||
        !image_manifest_resolve(index, read_blob, contents, &manifest, error))
        return NULL;
    json_t *parts = json_array();
    for (size_t i = 0; i <= manifest.layers->len; i++) {
        g_autofree char *path =
            blob_path(i ? manifest.layers->pdata[i - 1] : manifest.config_digest);
        json_array_append_new(parts, json_string(path));
    }
    return parts;
}

static json_t *upload_parts(Client *client, const Contents *contents, const json_t *parts,
                            GError **error)
{
    auto_json json_t *digests = json_array();
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const SpooledBlob *blob =
            find_member(contents, json_string_value(json_array_get(parts, i)), error);
        if (!blob || !spool_upload(contents->spool, blob, client, error))
            return NULL;
        json_array_append_new(digests, json_string(blob->digest));
    }
    json_t *origin = json_pack("{s:{s:O, s:O}}", "from_layers", "config",
                               json_array_get(digests, 0), "layers", digests);
    json_array_remove(digests, 0);
    return origin;
}

static void contents_done(Contents *contents)
{
    spool_free(contents->spool);
    g_clear_pointer(&contents->members, g_hash_table_unref);
    g_clear_pointer(&contents->links, g_hash_table_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Contents, contents_done)

static bool contents_read(Contents *contents, const char *path, GError **error)
{
    if (!(contents->spool = spool_new(error)))
        return false;
    contents->members = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    contents->links = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    contents->room = room_for(contents->spool);
    struct archive *reader = archive_read_new();
    bool is_read = take_members(contents, reader, path, error);
    archive_read_free(reader);
    return is_read;
}

json_t *image_archive_upload(Client *client, const char *reference, GError **error)
{
    g_autofree char *path = image_archive_path(reference);
    const char *after_path = strchr(reference, ':') + 1 + strlen(path);
    g_auto(Contents) contents = {.wanted = *after_path ? after_path + 1 : NULL};
    auto_json json_t *parts = NULL;
    if (contents_read(&contents, path, error))
        parts = g_str_has_prefix(reference, "oci-") ? parts_of_oci_archive(&contents, error)
                                                    : parts_of_docker_archive(&contents, error);
    json_t *origin = parts ? upload_parts(client, &contents, parts, error) : NULL;
    if (!origin)
        error_prefix(error, "%s", path);
    return origin;
}

bool image_archive_upload_each(Client *client, const char *path, ImageTaker take, void *data,
                               GError **error)
{
    g_auto(Contents) contents = {0};
    auto_json json_t *images = contents_read(&contents, path, error)
                                   ? read_member(&contents, "manifest.json", error)
                                   : NULL;
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *image = json_array_get(images, i);
        auto_json json_t *parts = parts_of_docker_image(image);
        auto_json json_t *origin = upload_parts(client, &contents, parts, error);
        if (!origin || !take(origin, image_config_words(image, "RepoTags"), data, error))
            return false;
    }
    return images &&
           (json_array_size(images) > 0 || fail(error, ERROR_INVALID, "it holds no image"));
}
