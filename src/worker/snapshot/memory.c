#include "worker/snapshot/memory.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "worker/snapshot/storage.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#define BLOCK (256 * MEMORY_PAGE)
/* Below this, a reflink costs more than a copy. */
#define SHARED_RUN_MIN (16 * MEMORY_PAGE)

MemoryWriter *memory_writer_new(const char *path, const char *parent_path, int64_t size,
                                GError **error)
{
    g_autoptr(MemoryWriter) writer = g_new(MemoryWriter, 1);
    *writer = (MemoryWriter){-1, -1, -1, size, g_malloc0(2 * BLOCK)};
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

static bool write_run(const MemoryWriter *writer, int64_t offset, const char *data, int64_t length,
                      GError **error)
{
    struct file_clone_range run = {writer->dump_fd, (uint64_t)offset, (uint64_t)length,
                                   (uint64_t)offset};
    /* Before Linux 5.18, a reflink cannot come from another mount, such as a jail's. */
    if (writer->dump_fd >= 0 && length >= SHARED_RUN_MIN &&
        ioctl(writer->fd, FICLONERANGE, &run) == 0)
        return true;
    return (lseek(writer->fd, offset, SEEK_SET) >= 0 || fail_errno(error, "cannot seek")) &&
           file_write_all(writer->fd, data, (size_t)length, error);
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
        if (end > at && !write_run(writer, offset + at, fresh + at, end - at, error))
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
    writer->dump_fd = dump;
    for (off_t start, end = 0; (start = lseek(dump, end, SEEK_DATA)) >= 0;) {
        end = lseek(dump, start, SEEK_HOLE);
        if (end <= start)
            return fail(error, ERROR_PROTOCOL, "the VMM changed its memory dump");
        if (!memory_writer_take(writer, start, end - start, dump, start, error))
            return false;
    }
    return errno == ENXIO || fail_errno(error, "cannot read the memory dump");
}
