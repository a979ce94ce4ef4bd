#include "worker/runtime/private_pages.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <string.h>

#define MAPS_MAX ((size_t)16 << 20)
#define ENTRIES_AT_ONCE 16384

#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_OF_FILE (UINT64_C(1) << 61)

/* A line of the maps is "START-END RIGHTS OFFSET DEVICE INODE PATH". One mapping can take several
 * lines; the first has offset 0. If the daemon runs in a chroot, PATH starts with that of its root.
 */
static bool find_mapping(pid_t pid, const char *slot, int64_t *ret_start, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *maps = file_read(path, MAPS_MAX, NULL, error);
    if (!maps)
        return false;
    g_autofree char *pattern =
        g_strdup_printf("^([0-9a-f]+)-[0-9a-f]+ rw-p 0+ \\S+ \\d+ .*/%s( \\(deleted\\))?$", slot);
    g_autoptr(GRegex) line = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(line, maps, 0, &match))
        return fail(error, ERROR_INTERNAL, "the VMM has not mapped its memory file");
    g_autofree char *start = g_match_info_fetch(match, 1);
    *ret_start = g_ascii_strtoll(start, NULL, 16);
    return true;
}

static bool is_private(uint64_t entry)
{
    return entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED) && !(entry & PAGE_IS_OF_FILE);
}

static int open_in_proc(pid_t pid, const char *name, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    return file_open(path, O_RDONLY, 0, error);
}

bool private_pages_copy(const Jail *jail, const char *slot, bool takes_all, MemoryWriter *memory,
                        GError **error)
{
    int64_t start = 0;
    if (!find_mapping(jail->pid, slot, &start, error))
        return false;
    auto_fd int table = open_in_proc(jail->pid, "pagemap", error);
    auto_fd int contents = table < 0 ? -1 : open_in_proc(jail->pid, "mem", error);
    if (contents < 0)
        return false;
    if (jail_has_ended(jail))
        return fail(error, ERROR_INTERNAL, "the VMM has ended");
    if (takes_all)
        return memory_writer_take(memory, 0, memory->size, contents, start, error);

    g_autofree uint64_t *entries = g_new(uint64_t, ENTRIES_AT_ONCE);
    int64_t page_count = memory->size / MEMORY_PAGE;
    for (int64_t first = 0; first < page_count; first += ENTRIES_AT_ONCE) {
        int64_t count = MIN(ENTRIES_AT_ONCE, page_count - first);
        if (pread(table, entries, (size_t)count * 8, (start / MEMORY_PAGE + first) * 8) !=
            count * 8)
            return fail(error, ERROR_INTERNAL, "cannot read the VMM's page table");
        for (int64_t at = 0, end = 0; at < count; at = end + 1) {
            for (end = at; end < count && is_private(entries[end]);)
                end++;
            int64_t offset = (first + at) * MEMORY_PAGE;
            if (end > at && !memory_writer_take(memory, offset, (end - at) * MEMORY_PAGE, contents,
                                                start + offset, error))
                return false;
        }
    }
    return true;
}
