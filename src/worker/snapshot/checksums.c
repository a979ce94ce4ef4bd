#include "worker/snapshot/checksums.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <xxhash.h>

#define CHUNK UINT64_C(65536)
#define EXTENTS_AT_ONCE 1024

typedef struct {
    uint64_t index, sum;
} Entry;

typedef struct {
    int fd;
    uint64_t count;
    /* A hash of where on the device each chunk lies, or 0 for a hole. Chunks of two files that lie
     * in the same place are the same. */
    uint64_t *places;
    uint64_t *sums;
    char *buffer;
} Chunks;

static void chunks_free(Chunks *chunks)
{
    fd_clear(&chunks->fd);
    g_free(chunks->places);
    g_free(chunks->sums);
    g_free(chunks->buffer);
    g_free(chunks);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Chunks, chunks_free)

static void add_extent(Chunks *chunks, const struct fiemap_extent *extent)
{
    uint64_t end = MIN(extent->fe_logical + extent->fe_length, chunks->count * CHUNK);
    bool has_address = !(extent->fe_flags & (FIEMAP_EXTENT_UNKNOWN | FIEMAP_EXTENT_NOT_ALIGNED));
    /* Compressed bytes do not follow the address: the next extent may lie where they would have. */
    uint64_t packed_at = extent->fe_flags & FIEMAP_EXTENT_ENCODED ? extent->fe_physical : 0;
    for (uint64_t at = extent->fe_logical; at < end; at = (at / CHUNK + 1) * CHUNK) {
        uint64_t piece[] = {at, MIN(end, (at / CHUNK + 1) * CHUNK),
                            extent->fe_physical - extent->fe_logical, packed_at,
                            has_address ? 0 : (uintptr_t)chunks};
        uint64_t *place = &chunks->places[at / CHUNK];
        *place = XXH3_64bits_withSeed(piece, sizeof piece, *place) | 1;
    }
}

static bool find_places(Chunks *chunks, GError **error)
{
    g_autofree struct fiemap *map =
        g_malloc0(sizeof *map + EXTENTS_AT_ONCE * sizeof *map->fm_extents);
    for (uint64_t start = 0; start < chunks->count * CHUNK;) {
        *map = (struct fiemap){.fm_start = start,
                               .fm_length = FIEMAP_MAX_OFFSET - start,
                               .fm_flags = FIEMAP_FLAG_SYNC,
                               .fm_extent_count = EXTENTS_AT_ONCE};
        if (ioctl(chunks->fd, FS_IOC_FIEMAP, map) < 0)
            return fail_errno(error, "cannot map a file's extents");
        for (size_t i = 0; i < map->fm_mapped_extents; i++) {
            add_extent(chunks, &map->fm_extents[i]);
            start = map->fm_extents[i].fe_logical + map->fm_extents[i].fe_length;
        }
        if (map->fm_mapped_extents < EXTENTS_AT_ONCE)
            break;
    }
    return true;
}

static bool read_sums(Chunks *chunks, const char *path, GError **error)
{
    g_autofree char *sums_path = g_strconcat(path, ".sums", NULL);
    size_t size = 0;
    g_autofree Entry *entries =
        (Entry *)file_read(sums_path, chunks->count * sizeof(Entry), &size, error);
    if (!entries)
        return false;
    for (size_t i = 0; i < size / sizeof(Entry); i++) {
        if (entries[i].index >= chunks->count)
            return fail(error, ERROR_PRECONDITION, "it is shorter than its checksums say");
        chunks->sums[entries[i].index] = entries[i].sum;
    }
    return true;
}

static Chunks *chunks_open(const char *path, bool has_sums, GError **error)
{
    g_autoptr(Chunks) chunks = g_new0(Chunks, 1);
    chunks->fd = file_open(path, O_RDONLY, 0, error);
    if (chunks->fd < 0)
        return NULL;
    chunks->count = ((uint64_t)MAX(lseek(chunks->fd, 0, SEEK_END), 1) + CHUNK - 1) / CHUNK;
    chunks->places = g_new0(uint64_t, chunks->count);
    chunks->sums = g_new0(uint64_t, chunks->count);
    chunks->buffer = g_malloc(CHUNK);
    if (!find_places(chunks, error) || (has_sums && !read_sums(chunks, path, error)))
        return NULL;
    return g_steal_pointer(&chunks);
}

static bool sum_chunk(const Chunks *chunks, uint64_t index, uint64_t *ret, GError **error)
{
    ssize_t count = pread(chunks->fd, chunks->buffer, CHUNK, (off_t)(index * CHUNK));
    if (count < 0)
        return fail_errno(error, "cannot read at byte %" G_GUINT64_FORMAT, index * CHUNK);
    bool is_zeros = count == 0 || (chunks->buffer[0] == 0 &&
                                   memcmp(chunks->buffer, chunks->buffer + 1, count - 1) == 0);
    *ret = is_zeros ? 0 : XXH3_64bits(chunks->buffer, (size_t)count);
    return true;
}

bool checksums_write(const char *path, const char *parent_path, int64_t *new_bytes, GError **error)
{
    g_autoptr(Chunks) chunks = chunks_open(path, false, error);
    if (!chunks)
        return false;
    /* A parent that cannot be read only costs time. */
    g_autoptr(Chunks) parent = parent_path ? chunks_open(parent_path, true, NULL) : NULL;
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(Entry));
    for (uint64_t index = 0; index < chunks->count; index++) {
        Entry entry = {index};
        if (chunks->places[index] == 0)
            continue;
        if (parent && index < parent->count && parent->places[index] == chunks->places[index])
            entry.sum = parent->sums[index];
        else if (sum_chunk(chunks, index, &entry.sum, error))
            *new_bytes += (int64_t)CHUNK;
        else
            return false;
        if (entry.sum != 0)
            g_array_append_val(entries, entry);
    }
    g_autofree char *sums_path = g_strconcat(path, ".sums", NULL);
    return file_write(sums_path, entries->data, entries->len * sizeof(Entry), 0400, error);
}

bool checksums_verify(const char *path, GError **error)
{
    g_autoptr(Chunks) chunks = chunks_open(path, true, error);
    for (uint64_t index = 0; chunks && index < chunks->count; index++) {
        uint64_t sum = 0;
        if (chunks->places[index] != 0 && !sum_chunk(chunks, index, &sum, error))
            return false;
        if (sum != chunks->sums[index])
            return fail(error, ERROR_PRECONDITION,
                        "the checksum at byte %" G_GUINT64_FORMAT " does not match", index * CHUNK);
    }
    return chunks != NULL;
}
