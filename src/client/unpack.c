#include "base/cleanup.h"
#include "base/file.h"
#include "base/id.h"
#include "client/copy.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define PIECE_SIZE ((size_t)256 << 10)
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* The directories from the top down to the one being filled. Members come depth first. */
typedef struct {
    int fd;
    char *name; /* from the top */
    bool is_new;
    mode_t mode;
    time_t modified_at;
} Level;

typedef struct {
    Copy *copy;
    TarReader *reader;
    GArray *levels;
    mode_t allowed;
    char piece[PIECE_SIZE];
} Unpacker;

/* Where a signal's handler can find the file that is not whole yet. */
static volatile sig_atomic_t draft_directory = -1;
static char draft_name[32];

static void drop_draft(void)
{
    if (draft_directory >= 0)
        unlinkat(draft_directory, draft_name, 0);
    draft_directory = -1;
}

static void end_by_signal(int number)
{
    drop_draft();
    (void)raise(number);
}

static void prepare_drafts(void)
{
    g_autofree char *random = random_hex(8);
    g_snprintf(draft_name, sizeof draft_name, ".space-%s", random);
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction action = {.sa_handler = end_by_signal, .sa_flags = SA_RESETHAND};
        struct sigaction old;
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
}

/* A new directory gets its permissions and time last, since filling it needs and changes them. */
static void leave_level(void *data)
{
    Level *level = data;
    if (level->is_new) {
        fchmod(level->fd, level->mode);
        futimens(level->fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {level->modified_at}});
    }
    fd_clear(&level->fd);
    g_free(level->name);
}

static void unpacker_free(Unpacker *unpacker)
{
    while (unpacker->levels->len > 0)
        g_array_set_size(unpacker->levels, unpacker->levels->len - 1);
    g_array_unref(unpacker->levels);
    g_free(unpacker);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Unpacker, unpacker_free)

static bool enter_directory(Unpacker *unpacker, ArchiveEntry *entry, int parent, const char *leaf,
                            GError **error)
{
    bool is_new = mkdirat(parent, leaf, S_IRWXU) == 0;
    int fd = is_new || errno == EEXIST ? openat(parent, leaf, DIRECTORY_FLAGS | O_NOFOLLOW) : -1;
    if (fd < 0)
        return fail_errno(error, "cannot make a directory");
    Level level = {fd, tar_clean_name(archive_entry_pathname(entry)), is_new,
                   archive_entry_perm(entry) & unpacker->allowed, archive_entry_mtime(entry)};
    g_array_append_val(unpacker->levels, level);
    return true;
}

static bool write_draft(Unpacker *unpacker, ArchiveEntry *entry, int parent, GError **error)
{
    auto_fd int fd = openat(parent, draft_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                            archive_entry_perm(entry) & unpacker->allowed);
    if (fd < 0)
        return fail_errno(error, "cannot make a file");
    for (ssize_t count = 0;
         (count = tar_reader_read(unpacker->reader, unpacker->piece, PIECE_SIZE, error));) {
        if (count < 0 || !file_write_all(fd, unpacker->piece, (size_t)count, error))
            return false;
        copy_advance(unpacker->copy, count);
    }
    return close(g_steal_fd(&fd)) == 0 || fail_errno(error, "cannot write");
}

static bool place_draft(ArchiveEntry *entry, int parent, const char *leaf, GError **error)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {archive_entry_mtime(entry)}};
    utimensat(parent, draft_name, times, AT_SYMLINK_NOFOLLOW);
    if (renameat(parent, draft_name, parent, leaf) < 0)
        return fail_errno(error, "cannot replace what is there");
    draft_directory = -1;
    return true;
}

static bool make_member(Unpacker *unpacker, ArchiveEntry *entry, int parent, const char *leaf,
                        GError **error)
{
    mode_t type = archive_entry_hardlink(entry) ? 0 : archive_entry_filetype(entry);
    const char *target = archive_entry_symlink(entry);
    if (type == AE_IFDIR)
        return enter_directory(unpacker, entry, parent, leaf, error);
    if (type != AE_IFREG && (type != AE_IFLNK || !target))
        return fail(error, ERROR_PROTOCOL, "it is not a file, a directory or a symbolic link");
    draft_directory = parent;
    bool is_good = type == AE_IFREG ? write_draft(unpacker, entry, parent, error)
                                    : symlinkat(target, parent, draft_name) == 0 ||
                                          fail_errno(error, "cannot make a link");
    is_good = is_good && place_draft(entry, parent, leaf, error);
    drop_draft();
    return is_good;
}

static bool unpack_inner(Unpacker *unpacker, ArchiveEntry *entry, GError **error)
{
    g_autofree char *name = tar_clean_name(archive_entry_pathname(entry));
    const char *slash = name ? strrchr(name, '/') : NULL;
    g_autofree char *parent = slash ? g_strndup(name, (size_t)(slash - name)) : g_strdup("");
    for (GArray *levels = unpacker->levels; name && name[0] && levels->len > 0;
         g_array_set_size(levels, levels->len - 1)) {
        const Level *level = &g_array_index(levels, Level, levels->len - 1);
        if (g_strcmp0(level->name, parent) == 0)
            return make_member(unpacker, entry, level->fd, slash ? slash + 1 : name, error) ||
                   fail_prefix(error, "%s", name);
    }
    return fail(error, ERROR_PROTOCOL, "the sandbox sent a file from outside the source");
}

static bool unpack_top(Unpacker *unpacker, ArchiveEntry *entry, GError **error)
{
    const Copy *copy = unpacker->copy;
    struct stat status;
    PathKind kind = KIND_ABSENT;
    /* Only with a last slash does a link count as its directory: an earlier copy may have made it.
     */
    if (lstat(copy->destination, &status) == 0)
        kind = S_ISDIR(status.st_mode) ? KIND_DIRECTORY : KIND_FILE;
    if (kind == KIND_FILE && S_ISLNK(status.st_mode))
        return fail(error, ERROR_INVALID,
                    "%s is a link; add a / to copy into its directory, or name what it leads to",
                    copy->destination);
    if (kind == KIND_FILE && !S_ISREG(status.st_mode))
        return fail(error, ERROR_INVALID, "%s is not a regular file", copy->destination);

    bool is_directory = archive_entry_filetype(entry) == AE_IFDIR;
    g_autofree char *leaf = NULL;
    g_autofree char *directory =
        copy_choose_place(copy, is_directory ? KIND_DIRECTORY : KIND_FILE, kind, &leaf, error);
    auto_fd int parent = directory ? file_open(directory, O_PATH | O_DIRECTORY, 0, error) : -1;
    return parent >= 0 && (make_member(unpacker, entry, parent, leaf, error) ||
                           fail_prefix(error, "%s/%s", directory, leaf));
}

bool unpack_copy(Copy *copy, TarReader *reader, GError **error)
{
    g_autoptr(Unpacker) unpacker = g_new0(Unpacker, 1);
    unpacker->copy = copy;
    unpacker->reader = reader;
    unpacker->levels = g_array_new(false, false, sizeof(Level));
    g_array_set_clear_func(unpacker->levels, leave_level);
    mode_t mask = umask(S_IRWXG | S_IRWXO);
    umask(mask);
    unpacker->allowed = ACCESSPERMS & ~mask;
    prepare_drafts();

    bool is_first = true;
    for (ArchiveEntry *entry = NULL; tar_reader_next(reader, &entry, error); is_first = false) {
        if (!entry)
            return !is_first || fail(error, ERROR_PROTOCOL, "the sandbox sent nothing");
        if (!(is_first ? unpack_top(unpacker, entry, error) : unpack_inner(unpacker, entry, error)))
            return false;
    }
    return false;
}
