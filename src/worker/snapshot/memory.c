#include "worker/snapshot/memory.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "worker/snapshot/storage.h"

#include <fcntl.h>
#include <string.h>

#define BLOCK (256 * MEMORY_PAGE)
#define RELEASE_STEP (32 * BLOCK)

MemoryWriter *memory_writer_new(const char *path, const char *parent_path, int64_t size,
                                GError **error)
{
    g_autoptr(MemoryWriter) writer = g_new(MemoryWriter, 1);
    *writer = (MemoryWriter){-1, -1, size, g_malloc0(2 * BLOCK)};
    if (parent_path) {
        writer->parent_fd = file_open(parent_path, O_RDONLY, 0, error);
        if (writer->parent_fd < 0 || !storage_clone(parent_path, path, 0444, error))
            return NULL;
        posix_fadvise(writer->parent_fd, 0, 0, POSIX_FADV_RANDOM);
    }
    writer->fd = file_open(path, O_WRONLY | O_CREAT, 0444, error);
    if (writer->fd < 0)
        return NULL;
    if (ftruncate(writer->fd, size) < 0) {
        error_set_errno(error, "cannot size the memory file");
        return NULL;
    }
    return g_steal_pointer(&writer);
}

void memory_writer_free(MemoryWriter *writer)
{
    if (!writer)
        return;
    fd_clear(&writer->fd);
    fd_clear(&writer->parent_fd);
    g_free(writer->buffers);
    g_free(writer);
}

/* A VMM may report more than has changed. Writing only the difference keeps the rest shared. */
static bool write_difference(const MemoryWriter *writer, int64_t offset, int64_t length,
                             GError **error)
{
    const char *fresh = writer->buffers;
    char *old = writer->buffers + BLOCK;
    if (writer->parent_fd >= 0 && pread(writer->parent_fd, old, (size_t)length, offset) != length)
        return fail(error, ERROR_INTERNAL, "cannot read the earlier snapshot's memory");
    for (int64_t at = 0, end = 0; at < length; at = end + MEMORY_PAGE) {
        for (end = at; end < length && memcmp(fresh + end, old + end, MEMORY_PAGE) != 0;)
            end += MEMORY_PAGE;
        if (end > at && (lseek(writer->fd, offset + at, SEEK_SET) < 0 ||
                         !file_write_all(writer->fd, fresh + at, (size_t)(end - at), error)))
            return false;
    }
    return true;
}

bool memory_writer_take(MemoryWriter *writer, int64_t offset, int64_t length, int source,
                        int64_t source_offset, GError **error)
{
    if (offset % MEMORY_PAGE || length % MEMORY_PAGE || length > writer->size - offset)
        return fail(error, ERROR_PROTOCOL, "the VMM gave memory that the guest does not have");
    for (int64_t done = 0; done < length; done += BLOCK) {
        int64_t count = MIN(BLOCK, length - done);
        if (pread(source, writer->buffers, (size_t)count, source_offset + done) != count)
            return fail(error, ERROR_INTERNAL, "cannot read the guest's memory");
        if (!write_difference(writer, offset + done, count, error))
            return false;
    }
    return true;
}

bool memory_writer_take_dump(MemoryWriter *writer, int dump, GError **error)
{
    /* To XFS, a hole with room set aside for it becomes data once readahead has been there. */
    posix_fadvise(dump, 0, 0, POSIX_FADV_RANDOM);
    int64_t unreleased = 0;
    for (off_t start, end = 0; (start = lseek(dump, end, SEEK_DATA)) >= 0;) {
        off_t hole = lseek(dump, start, SEEK_HOLE);
        if (hole <= start)
            return fail(error, ERROR_PROTOCOL, "the VMM changed its memory dump");
        end = MIN(hole, start + RELEASE_STEP);
        if (!memory_writer_take(writer, start, end - start, dump, start, error))
            return false;
        unreleased += end - start;
        if (unreleased >= RELEASE_STEP &&
            fallocate(dump, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, end) == 0)
            unreleased = 0;
    }
    return errno == ENXIO || fail_errno(error, "cannot read the memory dump");
}
