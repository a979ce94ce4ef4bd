#include "worker/runtime/private_pages.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>

#define MAPS_MAX ((size_t)16 << 20)
#define ENTRIES_AT_ONCE 16384
#define FEATURE_WP_ASYNC (UINT64_C(1) << 15)
#define CLEAR_SOFT_DIRTY "4"

/* Bits of an entry in /proc/PID/pagemap. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_OF_FILE (UINT64_C(1) << 61)
#define PAGE_IS_PROTECTED (UINT64_C(1) << 57)
#define PAGE_IS_SOFT_DIRTY (UINT64_C(1) << 55)

typedef struct {
    const Vm *vm;
    MemoryWriter *memory;
    int64_t start; /* of the mapping */
    int table, contents;
    /* A private page has changed if these bits of its entry have these values. */
    uint64_t mark_bits, mark_values;
    bool protects;
} Copy;

/* Nothing clears the bits of our own pages, so the stack has its bit if the kernel keeps any. */
static bool has_soft_dirty(void)
{
    uint64_t entry = 0;
    auto_fd int table = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    return pread(table, &entry, 8, (off_t)((uintptr_t)&entry / MEMORY_PAGE * 8)) == 8 &&
           entry & PAGE_IS_SOFT_DIRTY;
}

int private_pages_open_device(void)
{
    return has_soft_dirty() ? -1 : open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
}

/* A line of the maps is "START-END RIGHTS OFFSET DEVICE INODE PATH". One mapping can take several
 * lines; the first has offset 0. If the daemon runs in a chroot, PATH starts with that of its root.
 */
static bool find_mapping(pid_t pid, int64_t *ret_start, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *maps = file_read(path, MAPS_MAX, NULL, error);
    if (!maps)
        return false;
    const char *pattern =
        "^([0-9a-f]+)-[0-9a-f]+ rw-p 0+ \\S+ \\d+ .*/" VM_MEMORY "( \\(deleted\\))?$";
    g_autoptr(GRegex) line = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(line, maps, 0, &match))
        return fail(error, ERROR_INTERNAL, "the VMM has not mapped its memory file");
    g_autofree char *start = g_match_info_fetch(match, 1);
    *ret_start = g_ascii_strtoll(start, NULL, 16);
    return true;
}

static int open_in_proc(pid_t pid, const char *name, int flags, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    return file_open(path, flags, 0, error);
}

/* Not before the first save, since the kernel then maps the file's pages one at a time. */
static bool register_mapping(Vm *vm, int64_t start, int64_t size)
{
    struct uffdio_register range = {{(uint64_t)start, (uint64_t)size}, UFFDIO_REGISTER_MODE_WP};
    if (!vm->is_registered && (ioctl(vm->userfault_fd, UFFDIO_API,
                                     &(struct uffdio_api){UFFD_API, FEATURE_WP_ASYNC}) < 0 ||
                               ioctl(vm->userfault_fd, UFFDIO_REGISTER, &range) < 0))
        fd_clear(&vm->userfault_fd);
    vm->is_registered = vm->userfault_fd >= 0;
    return vm->is_registered;
}

static bool has_changed(const Copy *copy, uint64_t entry)
{
    return entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED) && !(entry & PAGE_IS_OF_FILE) &&
           (entry & copy->mark_bits) == copy->mark_values;
}

/* A page that cannot be protected only counts as changed next time. */
static bool copy_run(const Copy *copy, int64_t offset, int64_t length, GError **error)
{
    struct uffdio_writeprotect run = {{(uint64_t)(copy->start + offset), (uint64_t)length},
                                      UFFDIO_WRITEPROTECT_MODE_WP};
    if (copy->protects)
        ioctl(copy->vm->userfault_fd, UFFDIO_WRITEPROTECT, &run);
    return memory_writer_take(copy->memory, offset, length, copy->contents, copy->start + offset,
                              error);
}

static bool copy_changed(const Copy *copy, GError **error)
{
    g_autofree uint64_t *entries = g_new(uint64_t, ENTRIES_AT_ONCE);
    int64_t page_count = copy->memory->size / MEMORY_PAGE;
    for (int64_t first = 0; first < page_count; first += ENTRIES_AT_ONCE) {
        size_t count = (size_t)MIN(ENTRIES_AT_ONCE, page_count - first);
        if (pread(copy->table, entries, count * 8, (copy->start / MEMORY_PAGE + first) * 8) !=
            (ssize_t)count * 8)
            return fail(error, ERROR_INTERNAL, "cannot read the VMM's page table");
        /* Most of what lies below a ceiling was never touched. */
        if (!has_changed(copy, entries[0]) && memcmp(entries, entries + 1, (count - 1) * 8) == 0)
            continue;
        for (size_t at = 0, end = 0; at < count; at = end + 1) {
            for (end = at; end < count && has_changed(copy, entries[end]);)
                end++;
            if (end > at && !copy_run(copy, (first + (int64_t)at) * MEMORY_PAGE,
                                      (int64_t)(end - at) * MEMORY_PAGE, error))
                return false;
        }
    }
    return true;
}

/* Through the mapping, which has the guest's own page wherever that differs. */
static bool copy_mapped_file(const Copy *copy, GError **error)
{
    g_autofree char *path = jail_path(copy->vm->jail, VM_MEMORY);
    auto_fd int file = file_open(path, O_RDONLY, 0, error);
    if (file < 0)
        return false;
    for (off_t start, end = 0; (start = lseek(file, end, SEEK_DATA)) >= 0;) {
        end = lseek(file, start, SEEK_HOLE);
        if (end < 0)
            return fail_errno(error, "cannot read the memory file");
        if (!memory_writer_take(copy->memory, start, end - start, copy->contents,
                                copy->start + start, error))
            return false;
    }
    return errno == ENXIO || fail_errno(error, "cannot read the memory file");
}

bool private_pages_copy(Vm *vm, bool takes_all, MemoryWriter *memory, GError **error)
{
    pid_t pid = vm->jail->pid;
    bool trusts_marks = vm->has_fresh_marks && !takes_all;
    vm->has_fresh_marks = false;
    Copy copy = {vm, memory};
    if (!find_mapping(pid, &copy.start, error))
        return false;
    auto_fd int table = copy.table = open_in_proc(pid, "pagemap", O_RDONLY, error);
    auto_fd int contents = copy.contents =
        table < 0 ? -1 : open_in_proc(pid, "mem", O_RDONLY, error);
    if (contents < 0)
        return false;
    auto_fd int eraser = has_soft_dirty() ? open_in_proc(pid, "clear_refs", O_WRONLY, NULL) : -1;
    if (jail_has_ended(vm->jail))
        return fail(error, ERROR_INTERNAL, "the VMM has ended");

    copy.protects = register_mapping(vm, copy.start, memory->size);
    if (trusts_marks && eraser >= 0)
        copy.mark_bits = copy.mark_values = PAGE_IS_SOFT_DIRTY;
    else if (trusts_marks && copy.protects)
        copy.mark_bits = PAGE_IS_PROTECTED;
    if ((takes_all && !copy_mapped_file(&copy, error)) || !copy_changed(&copy, error))
        return false;
    /* Bits that stay only make pages count as changed. */
    if (eraser >= 0)
        file_write_all(eraser, CLEAR_SOFT_DIRTY, 1, NULL);
    return true;
}
