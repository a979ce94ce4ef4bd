/* The disk editor: layers, archives, COPY, and a filesystem that its guest has damaged. The disks
 * are files in memory, and the editor opens no path. */
#include "tar_script.h"

#include "base/tool.h"
#include "worker/template/editor/copy.h"
#include "worker/template/editor/reply.h"
#include "worker/template/editor/survey.h"
#include "worker/template/editor/unpack.h"

#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define DISK_SIZE (2 << 20)
/* The editor's own limit takes minutes to reach. */
#define ENTRIES_MAX 3000

enum {
    SOURCE,
    TARGET,
    DISK_COUNT
};

/* What a refusal leaves open. */
static struct {
    jmp_buf refusal;
    bool must_succeed;
    int entry_count;
    int files[DISK_COUNT];
    Disk *disks[DISK_COUNT];
    GString *tar;
    struct archive *reader;
    json_t *request;
} run;

/* The editor ends at its first refusal, and so frees nothing on the way. */
int leaks_are_expected(void) __asm__("__lsan_is_turned_off");
int leaks_are_expected(void)
{
    return true;
}

void reply_set_subject(const char *path)
{
    g_assert_nonnull(path);
}

void reply_with_error(const char *format, ...)
{
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (run.must_succeed)
        g_error("the editor refuses what it made itself: %s", cause);
    longjmp(run.refusal, 1);
}

FUZZ_REPLACE(disk_count_entry);
__typeof__(disk_count_entry) real_count_entry __asm__("__real_disk_count_entry");
void replaced_disk_count_entry(int depth)
{
    /* A refusal for depth comes only once the deep folders are read. */
    if (++run.entry_count > ENTRIES_MAX || (run.must_succeed && depth > 100))
        longjmp(run.refusal, 1);
    real_count_entry(depth);
}

static void *format_blank(const char *features)
{
    int file = memfd_create("blank", MFD_CLOEXEC);
    g_assert_cmpint(ftruncate(file, DISK_SIZE), ==, 0);
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", getpid(), file);
    g_autoptr(GError) error = NULL;
    tool_run(ARGV("mke2fs", "-q", "-t", "ext4", "-T", "default", "-b", "4096", "-N", "256", "-O",
                  features, "-E", "hash_seed=00000000-0000-4000-8000-000000000001", path),
             NULL, NULL, &error);
    g_assert_no_error(error);
    return mmap(NULL, DISK_SIZE, PROT_READ, MAP_SHARED, file, 0);
}

static void open_disk(int which, bool is_writable)
{
    run.disks[which] = disk_open(dup(run.files[which]), is_writable);
}

static void close_disk(int which)
{
    disk_close(g_steal_pointer(&run.disks[which]));
}

/* A guest can turn checksums off, and with them hardly any damage would get far. */
static void start_disk(int which, bool has_checksums)
{
    static void *blanks[2];
    if (!blanks[has_checksums])
        blanks[has_checksums] =
            format_blank(has_checksums ? "^has_journal" : "^has_journal,^metadata_csum");
    if (!run.files[which])
        run.files[which] = memfd_create("disk", MFD_CLOEXEC);
    g_assert_cmpint(pwrite(run.files[which], blanks[has_checksums], DISK_SIZE, 0), ==, DISK_SIZE);
    open_disk(which, true);
}

static void unpack_next(FuzzInput *input, Unpacking how)
{
    run.tar = tar_script_take(input);
    run.reader = unpack_new_reader();
    if (archive_read_open_memory(run.reader, run.tar->str, run.tar->len) != ARCHIVE_OK)
        reply_with_error("this is not a tar archive");
    unpack(run.reader, &how);
    run.reader = NULL;
    g_string_free(g_steal_pointer(&run.tar), true);
}

static void apply_layer(FuzzInput *input, int which)
{
    unpack_next(input, (Unpacking){run.disks[which], "/", .is_layer = true});
}

/* Counts the names of each file, "." and ".." among them. */
static void count_names(Disk *disk, Inode folder, int *counts, int depth)
{
    disk_count_entry(depth);
    counts[folder]++;
    g_autoptr(GPtrArray) entries = disk_list(disk, folder);
    for (size_t i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        g_assert_cmpuint(disk_lookup(disk, folder, entry->name), ==, entry->inode);
        counts[entry->inode]++;
        if (disk_is_folder(disk, entry->inode)) {
            counts[disk_lookup(disk, entry->inode, "..")]++;
            count_names(disk, entry->inode, counts, depth + 1);
        }
    }
}

/* The room that belongs to no file. */
static int64_t overhead(Disk *disk)
{
    auto_json json_t *size = survey_size(disk);
    return disk_used_bytes(disk) - json_get_int(size, "file_bytes");
}

/* Read anew, every file has as many names as it says, and no block or inode is lost. */
static void check_disk(int which, int64_t blank_overhead)
{
    close_disk(which);
    run.must_succeed = true;
    open_disk(which, false);
    Disk *disk = run.disks[which];
    disk_check(ext2fs_read_bitmaps(disk));
    g_autofree int *counts = g_new0(int, disk->super->s_inodes_count + 1);
    counts[DISK_ROOT]++;
    count_names(disk, DISK_ROOT, counts, 0);
    for (Inode inode = DISK_ROOT; inode <= disk->super->s_inodes_count;
         inode = MAX(inode + 1, disk->super->s_first_ino)) {
        g_assert_cmpint(counts[inode] > 0, ==,
                        ext2fs_test_inode_bitmap2(disk->inode_map, inode) != 0);
        if (counts[inode])
            g_assert_cmpint(counts[inode], ==, disk_stat(disk, inode).i_links_count);
    }
    g_assert_cmpint(overhead(disk), ==, blank_overhead);
    run.must_succeed = false;
}

static json_t *digest_of(Disk *disk)
{
    auto_json json_t *everything = json_pack("{s:[s]}", "sources", "/");
    return survey_digest(disk, everything);
}

/* Layers, parted by form feeds. A clone of the result is the same. */
static void edit_layers(FuzzInput input)
{
    start_disk(SOURCE, true);
    int64_t blank_overhead = overhead(run.disks[SOURCE]);
    while (input.size > 0)
        apply_layer(&input, SOURCE);
    disk_trim(run.disks[SOURCE]);
    check_disk(SOURCE, blank_overhead);
    start_disk(TARGET, true);
    copy_tree(run.disks[SOURCE], "/", run.disks[TARGET], "/");
    check_disk(TARGET, blank_overhead);
    auto_json json_t *original = digest_of(run.disks[SOURCE]);
    auto_json json_t *clone = digest_of(run.disks[TARGET]);
    fuzz_assert_same_json(original, clone);
}

/* A pattern, a destination, an owner, the target's layer and the source's, parted by form feeds.
 * What follows is an archive for ADD. */
static void edit_copy(FuzzInput input)
{
    g_autofree char *pattern = fuzz_take_text(&input);
    g_autofree char *destination = fuzz_take_text(&input);
    g_autofree char *owner = fuzz_take_text(&input);
    run.request =
        json_pack("{s:[o], s:o, s:o, s:b}", "sources", json_text(pattern), "destination",
                  json_text(destination), "owner", json_text(owner), "extracts", input.piece % 2);
    if (input.piece % 4 >= 2)
        json_object_update_new(run.request,
                               json_pack("{s:b, s:s, s:s}", "keeps_parents", true, "excludes",
                                         "**/b\n!a/b/c", "symbolic_mode", "go=u-w"));
    start_disk(TARGET, true);
    int64_t blank_overhead = overhead(run.disks[TARGET]);
    apply_layer(&input, TARGET);
    start_disk(SOURCE, true);
    apply_layer(&input, SOURCE);
    copy_files(run.disks[SOURCE], run.disks[TARGET], run.request);
    unpack_next(&input, (Unpacking){run.disks[TARGET], destination});
    check_disk(TARGET, blank_overhead);
}

/* A layer, a form feed, and lines of `BLOCK OFFSET BYTE` in hex, which damage its disk. A clone
 * of that is refused or sound. */
static void edit_damaged(FuzzInput input)
{
    start_disk(SOURCE, false);
    apply_layer(&input, SOURCE);
    close_disk(SOURCE);
    g_autofree char *damage = fuzz_take_text(&input);
    for (char *rest = damage; *rest; rest = strchrnul(rest, '\n')) {
        unsigned long offset = strtoul(rest + (*rest == '\n'), &rest, 16) * DISK_BLOCK_SIZE;
        offset += strtoul(rest, &rest, 16);
        unsigned char byte = (unsigned char)strtoul(rest, &rest, 16);
        g_assert_cmpint(pwrite(run.files[SOURCE], &byte, 1, (off_t)(offset % DISK_SIZE)), ==, 1);
    }
    open_disk(SOURCE, false);
    json_decref(survey_size(run.disks[SOURCE]));
    start_disk(TARGET, true);
    int64_t blank_overhead = overhead(run.disks[TARGET]);
    copy_tree(run.disks[SOURCE], "/", run.disks[TARGET], "/");
    check_disk(TARGET, blank_overhead);
}

static void run_editor(void (*edit)(FuzzInput input), FuzzInput input)
{
    run.entry_count = 0;
    run.must_succeed = false;
    if (setjmp(run.refusal) == 0)
        edit(input);
    for (int which = 0; which < DISK_COUNT; which++) {
        if (run.disks[which])
            g_hash_table_unref(run.disks[which]->priv_data);
        g_clear_pointer(&run.disks[which], ext2fs_free);
    }
    g_clear_pointer(&run.reader, archive_read_free);
    g_clear_pointer(&run.request, json_decref);
    if (run.tar)
        g_string_free(g_steal_pointer(&run.tar), true);
}

static void fuzz_layers(FuzzInput input)
{
    run_editor(edit_layers, input);
}

static void fuzz_copy(FuzzInput input)
{
    run_editor(edit_copy, input);
}

static void fuzz_damaged(FuzzInput input)
{
    run_editor(edit_damaged, input);
}

const FuzzMode fuzz_modes[] = {{'l', fuzz_layers}, {'c', fuzz_copy}, {'d', fuzz_damaged}, {0}};
