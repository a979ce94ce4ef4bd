#include "cluster/archive.h"

#include "base/cleanup.h"
#include "cluster/cipher.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <string.h>

#define FORMAT 1
#define CHUNK_SIZE INT64_C(65536)
/* Chunks that lie near each other in a pack are fetched in one request. */
#define RANGE_MAX (16U << 20)
#define GAP_MAX (256U << 10)

/* As stored, in an index's `chunks`: little-endian. */
typedef struct {
    uint8_t hash[SHA256_DIGEST_LENGTH];
    uint64_t number; /* in its file */
    uint64_t offset; /* in its pack */
    uint32_t size;   /* there */
    uint32_t pack;   /* among the index's `packs` */
} Chunk;

typedef struct {
    Bucket *bucket;
    json_t *packs;
    GTree *known; /* of Chunk, by hash */
    Upload *upload;
    uint64_t size;
} Writer;

static void writer_done(Writer *writer)
{
    json_decref(writer->packs);
    g_tree_unref(writer->known);
    upload_free(writer->upload);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Writer, writer_done)

static Chunk *chunks_of(const json_t *file, size_t *ret_count)
{
    Chunk *chunks = (Chunk *)g_base64_decode(json_get_string(file, "chunks"), ret_count);
    *ret_count /= sizeof(Chunk);
    return chunks;
}

static bool is_sound_file(const json_t *file, const json_t *packs)
{
    int64_t size = json_get_int(file, "size");
    if (!json_get_string(file, "file") || !json_get_string(file, "chunks") || size < 0)
        return false;
    size_t count = 0;
    g_autofree Chunk *chunks = chunks_of(file, &count);
    for (size_t i = 0; i < count; i++)
        if (!json_is_string(json_array_get(packs, chunks[i].pack)) ||
            chunks[i].number > (uint64_t)(size / CHUNK_SIZE) || chunks[i].offset > INT64_MAX)
            return false;
    return true;
}

static bool check_index(const json_t *index, const char *key, GError **error)
{
    if (json_get_int(index, "format") != FORMAT)
        return fail(error, ERROR_PRECONDITION, "%s was written by a later version of this program",
                    key);
    const json_t *files = json_object_get(index, "files");
    bool is_sound = json_is_array(files);
    for (size_t i = 0; is_sound && i < json_array_size(files); i++)
        is_sound = is_sound_file(json_array_get(files, i), json_object_get(index, "packs"));
    return is_sound || fail(error, ERROR_PRECONDITION, "%s is malformed", key);
}

/* {format, packs: [id], files: [{file, mode, size, chunks: base64}]} */
static json_t *read_index(Bucket *bucket, const char *id, GError **error)
{
    g_autofree char *key = g_strconcat(id, ".index", NULL);
    g_autoptr(GBytes) label = g_bytes_new_static(key, strlen(key));
    g_autoptr(GByteArray) sealed = bucket_get(bucket, key, 0, 0, error);
    g_autoptr(GByteArray) text =
        sealed ? cipher_open(bucket_data_key(bucket), label, sealed->data, sealed->len, error)
               : NULL;
    auto_json json_t *index = text ? json_parse(text->data, text->len, error) : NULL;
    return index && check_index(index, key, error) ? g_steal_pointer(&index) : NULL;
}

static bool write_index(Bucket *bucket, const char *id, const json_t *index, GError **error)
{
    g_autofree char *key = g_strconcat(id, ".index", NULL);
    g_autoptr(GBytes) label = g_bytes_new_static(key, strlen(key));
    g_autofree char *text = json_format(index);
    g_autoptr(GByteArray) sealed = cipher_seal(bucket_data_key(bucket), label, text, strlen(text));
    return bucket_put(bucket, key, sealed, error);
}

static int compare_hashes(const void *left, const void *right, G_GNUC_UNUSED void *data)
{
    return memcmp(left, right, SHA256_DIGEST_LENGTH);
}

static void remember(Writer *writer, const Chunk *chunk)
{
    Chunk *copy = g_memdup2(chunk, sizeof *chunk);
    g_tree_replace(writer->known, copy, copy);
}

/* A parent that cannot be read only costs time. */
static void learn_parent(Writer *writer, const char *id)
{
    auto_json json_t *index = read_index(writer->bucket, id, NULL);
    const json_t *files = json_object_get(index, "files");
    uint32_t first_pack = (uint32_t)json_array_size(writer->packs);
    json_array_extend(writer->packs, json_object_get(index, "packs"));
    for (size_t i = 0; i < json_array_size(files); i++) {
        size_t count = 0;
        g_autofree Chunk *chunks = chunks_of(json_array_get(files, i), &count);
        for (size_t j = 0; j < count; j++) {
            chunks[j].pack += first_pack;
            remember(writer, &chunks[j]);
        }
    }
}

/* Visits each chunk that is not all zeros, with its number and hash set. */
typedef bool (*ChunkVisitor)(Chunk *chunk, const uint8_t *bytes, size_t size, void *data,
                             GError **error);

static bool scan(int fd, ChunkVisitor visit, void *data, GError **error)
{
    g_autofree uint8_t *bytes = g_malloc(CHUNK_SIZE);
    for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += CHUNK_SIZE) {
        at -= at % CHUNK_SIZE;
        ssize_t size = pread(fd, bytes, CHUNK_SIZE, at);
        if (size <= 0)
            return fail_errno(error, "cannot read a file");
        if (bytes[0] == 0 && memcmp(bytes, bytes + 1, (size_t)size - 1) == 0)
            continue;
        Chunk chunk = {.number = (uint64_t)(at / CHUNK_SIZE)};
        SHA256(bytes, (size_t)size, chunk.hash);
        if (!visit(&chunk, bytes, (size_t)size, data, error))
            return false;
    }
    return errno == ENXIO || fail_errno(error, "cannot find a file's data");
}

typedef struct {
    Writer *writer;
    GArray *chunks;
} Listing;

static bool store_chunk(Chunk *chunk, const uint8_t *bytes, size_t size, void *data, GError **error)
{
    const Listing *listing = data;
    Writer *writer = listing->writer;
    const Chunk *known = g_tree_lookup(writer->known, chunk);
    if (known) {
        chunk->offset = known->offset;
        chunk->size = known->size;
        chunk->pack = known->pack;
    } else {
        g_autoptr(GBytes) label = g_bytes_new_static(chunk->hash, sizeof chunk->hash);
        g_autoptr(GByteArray) sealed =
            cipher_seal(bucket_data_key(writer->bucket), label, bytes, size);
        if (!upload_add(writer->upload, sealed, error))
            return false;
        chunk->offset = writer->size;
        chunk->size = sealed->len;
        writer->size += sealed->len;
        remember(writer, chunk);
    }
    g_array_append_val(listing->chunks, *chunk);
    return true;
}

static bool store_file(Writer *writer, json_t *file, int fd, GError **error)
{
    g_autoptr(GArray) chunks = g_array_new(FALSE, FALSE, sizeof(Chunk));
    if (!scan(fd, store_chunk, &(Listing){writer, chunks}, error))
        return false;
    g_autofree char *text = g_base64_encode((guchar *)chunks->data, chunks->len * sizeof(Chunk));
    json_object_set_new(file, "chunks", json_string(text));
    json_object_set_new(file, "size", json_integer(lseek(fd, 0, SEEK_END)));
    return true;
}

int64_t archive_write(Bucket *bucket, const char *id, const json_t *parents, const json_t *files,
                      ArchiveOpener open_file, void *data, GError **error)
{
    g_autofree char *key = g_strconcat(id, ".pack", NULL);
    g_auto(Writer) writer = {bucket, json_pack("[s]", id),
                             g_tree_new_full(compare_hashes, NULL, g_free, NULL),
                             upload_new(bucket, key)};
    for (size_t i = 0; i < json_array_size(parents); i++)
        learn_parent(&writer, json_string_value(json_array_get(parents, i)));
    auto_json json_t *listed = json_deep_copy(files);
    for (size_t i = 0; i < json_array_size(listed); i++) {
        auto_fd int fd = open_file(json_array_get(listed, i), data, error);
        if (fd < 0 || !store_file(&writer, json_array_get(listed, i), fd, error))
            return -1;
    }
    auto_json json_t *index =
        json_pack("{s:i, s:O, s:O}", "format", FORMAT, "packs", writer.packs, "files", listed);
    return upload_finish(writer.upload, error) && write_index(bucket, id, index, error)
               ? (int64_t)writer.size
               : -1;
}

typedef struct {
    Bucket *bucket;
    const json_t *packs;
    int fd;
    Chunk *chunks; /* those that the file has already get a size of 0 */
    size_t count;
} Reader;

static int compare_numbers(const void *left, const void *right)
{
    const Chunk *one = left, *other = right;
    return (one->number > other->number) - (one->number < other->number);
}

static int compare_places(const void *left, const void *right)
{
    const Chunk *one = left, *other = right;
    if (one->pack != other->pack)
        return one->pack > other->pack ? 1 : -1;
    return (one->offset > other->offset) - (one->offset < other->offset);
}

static bool keep_if_right(Chunk *present, G_GNUC_UNUSED const uint8_t *bytes,
                          G_GNUC_UNUSED size_t size, void *data, GError **error)
{
    const Reader *reader = data;
    Chunk *wanted = bsearch(present, reader->chunks, reader->count, sizeof(Chunk), compare_numbers);
    if (wanted && compare_hashes(wanted, present, NULL) == 0)
        wanted->size = 0;
    return wanted ||
           fallocate(reader->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     (off_t)present->number * CHUNK_SIZE, CHUNK_SIZE) == 0 ||
           fail_errno(error, "cannot clear a part of a file");
}

static bool fetch_range(const Reader *reader, const Chunk *first, const Chunk *last, GError **error)
{
    g_autofree char *key =
        g_strconcat(json_string_value(json_array_get(reader->packs, first->pack)), ".pack", NULL);
    g_autoptr(GByteArray) range = bucket_get(reader->bucket, key, first->offset,
                                             last->offset + last->size - first->offset, error);
    for (const Chunk *chunk = first; range && chunk <= last; chunk++) {
        if (chunk->offset - first->offset + chunk->size > range->len)
            return fail(error, ERROR_PRECONDITION, "chunks overlap in %s", key);
        g_autoptr(GBytes) label = g_bytes_new_static(chunk->hash, sizeof chunk->hash);
        g_autoptr(GByteArray) bytes =
            cipher_open(bucket_data_key(reader->bucket), label,
                        range->data + (chunk->offset - first->offset), chunk->size, error);
        if (!bytes)
            return false;
        errno = ENOSPC; /* what a short write means */
        if (pwrite(reader->fd, bytes->data, bytes->len, (off_t)chunk->number * CHUNK_SIZE) !=
            (ssize_t)bytes->len)
            return fail_errno(error, "cannot write a file");
    }
    return range != NULL;
}

static bool goes_with(const Chunk *first, const Chunk *last, const Chunk *next)
{
    return next->pack == first->pack && next->offset <= last->offset + last->size + GAP_MAX &&
           next->offset - first->offset < RANGE_MAX;
}

static bool fetch_file(Reader *reader, const json_t *file, GError **error)
{
    g_autofree Chunk *chunks = reader->chunks = chunks_of(file, &reader->count);
    if (ftruncate(reader->fd, json_get_int(file, "size")) < 0)
        return fail_errno(error, "cannot size a file");
    if (!scan(reader->fd, keep_if_right, reader, error))
        return false;
    size_t missing = 0;
    for (size_t i = 0; i < reader->count; i++)
        if (chunks[i].size > 0)
            chunks[missing++] = chunks[i];
    qsort(chunks, missing, sizeof(Chunk), compare_places);
    for (size_t first = 0, last = 0; first < missing; first = ++last) {
        while (last + 1 < missing && goes_with(&chunks[first], &chunks[last], &chunks[last + 1]))
            last++;
        if (!fetch_range(reader, &chunks[first], &chunks[last], error))
            return false;
    }
    return true;
}

bool archive_read(Bucket *bucket, const char *id, ArchiveOpener open_file, void *data,
                  GError **error)
{
    auto_json json_t *index = read_index(bucket, id, error);
    const json_t *files = json_object_get(index, "files");
    for (size_t i = 0; i < json_array_size(files); i++) {
        json_t *file = json_array_get(files, i);
        auto_fd int fd = open_file(file, data, error);
        if (fd < 0 ||
            !fetch_file(&(Reader){bucket, json_object_get(index, "packs"), fd}, file, error))
            return false;
    }
    return index != NULL;
}

bool archive_delete(Bucket *bucket, const char *id, GError **error)
{
    g_autofree char *index = g_strconcat(id, ".index", NULL);
    g_autofree char *pack = g_strconcat(id, ".pack", NULL);
    return bucket_delete(bucket, index, error) && bucket_delete(bucket, pack, error);
}
