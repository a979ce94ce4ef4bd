/* The file server of volumes and folders, on real files in a scratch folder. Beside the shared
 * directory lies another, which must not change, and whose contents must be in no reply.
 *
 * Most modes take a script, a line for each request: the last hex digit pair of its type, and its
 * fields. "n7" is a u32, "N7" a u64, "sTEXT" a string, "rTEXT" the rest, "t7,PATH" the target with
 * that node, and "S7" a ShareStat whose numbers are all 7. */
#include "fuzz.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/id.h"
#include "share/server.h"
#include "wire/share.h"

#include <fcntl.h>
#include <sys/stat.h>

#define VOLUME_LIMIT (256 << 10)
#define REQUESTS_MAX 64

/* A folder has no limit, and this one is in memory. */
FUZZ_REPLACE(fallocate64);
int replaced_fallocate64(G_GNUC_UNUSED int fd, G_GNUC_UNUSED int mode, G_GNUC_UNUSED off64_t offset,
                         G_GNUC_UNUSED off64_t length)
{
    return 0;
}

/* Were the server to follow a path out, it would be one within the scratch folder. */
static char *disarm(const char *text)
{
    g_autoptr(GString) path = g_string_new(text + strspn(text, "/"));
    const char *first = strstr(path->str, "..");
    for (char *dots = first ? strstr(first + 2, "..") : NULL; dots; dots = strstr(dots, ".."))
        *dots = '_';
    return g_strdup(path->str);
}

static void put_field(FrameWriter *writer, const char *word)
{
    char *after = NULL;
    uint64_t number = *word ? g_ascii_strtoull(word + 1, &after, 0) : 0;
    g_autofree char *text = disarm(*word == 't' ? after + (*after == ',') : word + (*word != '\0'));
    ShareTime time = {(int64_t)number};
    if (*word == 'n')
        frame_put_u32(writer, (uint32_t)number);
    else if (*word == 'N')
        frame_put_u64(writer, number);
    else if (*word == 's')
        frame_put_string(writer, text);
    else if (*word == 'r')
        frame_put_rest(writer, text, strlen(text));
    else if (*word == 't')
        share_put_target(writer, &(ShareTarget){number, 1, .path = text});
    else if (*word == 'S')
        share_put_stat(
            writer,
            &(ShareStat){{0}, number, 0, time, time, time, (uint32_t)number, getuid(), getgid()});
}

static GString *compile(FuzzInput input)
{
    g_autofree char *script = fuzz_take_text(&input);
    g_auto(GStrv) lines = g_strsplit(script, "\n", -1);
    FrameWriter writer = {0};
    for (size_t i = 0; i < REQUESTS_MAX && lines[i]; i++) {
        g_auto(GStrv) words = g_strsplit(lines[i], " ", -1);
        if (!words[0])
            continue;
        frame_begin(&writer, REQUEST_MOUNT + (uint8_t)g_ascii_strtoull(words[0], NULL, 16));
        for (char **word = words + 1; *word; word++)
            put_field(&writer, *word);
    }
    GString *frames = g_string_new_len((const char *)writer.data, (gssize)writer.size);
    frame_writer_done(&writer);
    return frames;
}

/* Names, modes and change times, which any change to a file or to a directory moves. */
/* NOLINTNEXTLINE(misc-no-recursion): REQUESTS_MAX bounds the depth */
static void describe(const char *path, GString *log)
{
    struct stat status;
    g_assert_no_errno(lstat(path, &status));
    g_string_append_printf(log, "%s %o %ld %lu %ld.%ld\n", path, status.st_mode, status.st_size,
                           status.st_nlink, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    g_auto(GStrv) names = S_ISDIR(status.st_mode) ? directory_list(path) : g_new0(char *, 1);
    for (char **name = names; *name; name++) {
        g_autofree char *inner = path_join(path, *name);
        describe(inner, log);
    }
}

static void serve(FuzzInput frames, bool is_volume, bool is_read_only)
{
    /* New each time, since the fuzzer learns what is compared, and would write it itself. */
    g_autofree char *secret = random_hex(8);
    auto_fd int home = open(".", O_PATH | O_CLOEXEC);
    g_autofree char *scratch = g_mkdtemp(g_strdup("/dev/shm/space-fuzz-XXXXXX"));
    g_assert_no_errno(chdir(scratch));
    g_assert_true(directory_make("root/dir", 0755, NULL) && directory_make("out", 0755, NULL) &&
                  file_write("root/file", "shared", 6, 0644, NULL) &&
                  file_write("out/file", secret, strlen(secret), 0644, NULL) &&
                  symlink("../out", "root/link") == 0);
    auto_fd int root = open("root", O_PATH | O_CLOEXEC);
    auto_fd int ledger_fd = open("ledger", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    Ledger ledger = {ledger_fd, VOLUME_LIMIT, 0, root};
    g_autoptr(GString) before = g_string_new(NULL);
    g_autoptr(GString) after = g_string_new(NULL);
    describe(is_read_only ? "." : "out", before);

    g_autoptr(GString) replies = g_string_new(NULL);
    g_autoptr(Stream) guest = fuzz_stream(frames, replies);
    GError *error = NULL;
    ShareOptions options = {root, is_read_only, is_volume ? &ledger : NULL, -1};
    g_assert_false(fuzz_outcome(share_serve(guest, &options, &error), &error));

    describe(is_read_only ? "." : "out", after);
    g_assert_cmpstr(before->str, ==, after->str);
    g_assert_null(memmem(replies->str, replies->len, secret, strlen(secret)));
    g_auto(GStrv) names = directory_list(".");
    g_assert_cmpint(g_strv_length(names), ==, 3);
    g_assert_cmpint(ledger.counts.used, <=, VOLUME_LIMIT);
    g_assert_cmpint(ledger_read_exact(&ledger), ==, 0);
    g_assert_cmpint(ledger.counts.unnamed, ==, 0);
    g_assert_no_errno(fchdir(home));
    g_assert_true(tree_remove(scratch, NULL));
}

static void run_script(FuzzInput input, bool is_volume, bool is_read_only)
{
    g_autoptr(GString) frames = compile(input);
    serve(fuzz_input_of(frames, input.piece), is_volume, is_read_only);
}

static void fuzz_volume(FuzzInput input)
{
    run_script(input, true, false);
}

static void fuzz_folder(FuzzInput input)
{
    run_script(input, false, false);
}

static void fuzz_read_only(FuzzInput input)
{
    run_script(input, true, true);
}

/* Nothing tames these paths, so nothing may be changed through them. */
static void fuzz_bytes(FuzzInput input)
{
    serve(input, false, true);
}

const FuzzMode fuzz_modes[] = {
    {'v', fuzz_volume}, {'f', fuzz_folder}, {'r', fuzz_read_only}, {'b', fuzz_bytes}, {0}};
