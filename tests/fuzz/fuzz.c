#include "fuzz.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define DRAIN_MAX_SIZE 100000
/* In CPU time, which a busy or paused machine does not use up. */
#define INPUT_MAX_SECONDS 5

static void on_endless_input(G_GNUC_UNUSED int number)
{
    abort();
}

/* libFuzzer then prints its figures and ends. */
static void on_cpu_limit(G_GNUC_UNUSED int number)
{
    (void)raise(SIGUSR1);
}

/* GLib's own handler ends the program with SIGTRAP, upon which libFuzzer does not save the input.
 */
static void on_complaint(const char *domain, GLogLevelFlags level, const char *message, void *data)
{
    if (level & (G_LOG_LEVEL_ERROR | G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING)) {
        g_printerr("%s\n", message);
        abort();
    }
    g_log_default_handler(domain, level, message, data);
}

int LLVMFuzzerInitialize(G_GNUC_UNUSED int *argc, G_GNUC_UNUSED char ***argv)
{
    g_log_set_default_handler(on_complaint, NULL);
    (void)signal(SIGPROF, on_endless_input);
    (void)signal(SIGXCPU, on_cpu_limit);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (const FuzzMode *mode = fuzz_modes; size >= 2 && mode->letter; mode++) {
        if (mode->letter != (char)data[0])
            continue;
        size_t piece = (size_t)MAX(g_ascii_xdigit_value((char)data[1]), 1);
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {INPUT_MAX_SECONDS}}, NULL);
        mode->run((FuzzInput){(const char *)data + 2, size - 2, piece});
        setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
        return 0;
    }
    return -1;
}

FuzzInput fuzz_input_of(const GString *bytes, size_t piece)
{
    return (FuzzInput){bytes->str, bytes->len, piece};
}

static FuzzInput take(FuzzInput *input, size_t size)
{
    FuzzInput taken = {input->data, MIN(size, input->size), input->piece};
    input->data += taken.size;
    input->size -= taken.size;
    return taken;
}

static FuzzInput take_part(FuzzInput *input)
{
    const char *end = memchr(input->data, '\f', input->size);
    FuzzInput part = take(input, end ? (size_t)(end - input->data) : SIZE_MAX);
    take(input, 1);
    return part;
}

char *fuzz_take_text(FuzzInput *input)
{
    FuzzInput part = take_part(input);
    return g_strndup(part.data, strnlen(part.data, part.size));
}

json_t *fuzz_take_json(FuzzInput *input)
{
    FuzzInput part = take_part(input);
    g_autoptr(GError) error = NULL;
    json_t *json = json_parse(part.data, part.size, &error);
    fuzz_outcome(json, &error);
    return json;
}

FuzzInput fuzz_take_piece(FuzzInput *input, size_t max_size)
{
    return take(input, MIN(input->piece, max_size));
}

ssize_t fuzz_read(void *buffer, size_t size, void *input, G_GNUC_UNUSED GError **error)
{
    FuzzInput piece = fuzz_take_piece(input, size);
    memcpy(buffer, piece.data, piece.size);
    return (ssize_t)piece.size;
}

typedef struct {
    FuzzInput input;
    GString *written;
} Memory;

static ssize_t memory_read(void *layer, void *buffer, size_t size, G_GNUC_UNUSED short *ret_wait,
                           GError **error)
{
    return fuzz_read(buffer, size, &((Memory *)layer)->input, error);
}

static ssize_t memory_write(void *layer, const void *data, size_t size,
                            G_GNUC_UNUSED short *ret_wait, G_GNUC_UNUSED GError **error)
{
    const Memory *memory = layer;
    if (memory->written)
        g_string_append_len(memory->written, data, (gssize)size);
    return (ssize_t)size;
}

/* The end is something to read too. */
static bool memory_has_pending(G_GNUC_UNUSED void *layer)
{
    return true;
}

static void memory_end_writing(G_GNUC_UNUSED void *layer)
{
}

Stream *fuzz_stream(FuzzInput input, GString *written)
{
    static const StreamLayer memory = {.read = memory_read,
                                       .write = memory_write,
                                       .has_pending = memory_has_pending,
                                       .end_writing = memory_end_writing,
                                       .free = g_free};
    /* Always ready, so that no poll() waits. */
    Stream *stream = stream_new(open("/dev/null", O_RDWR | O_CLOEXEC));
    stream_set_layer(stream, &memory, g_memdup2(&(Memory){input, written}, sizeof(Memory)));
    return stream;
}

bool fuzz_outcome(bool succeeded, GError **error)
{
    if (succeeded)
        g_assert_no_error(*error);
    else
        g_assert_true(*error && (*error)->message[0]);
    g_clear_error(error);
    return succeeded;
}

bool fuzz_drain(FuzzSource source, void *data, GString *log)
{
    size_t start = log->len;
    char buffer[1000];
    ssize_t count = 0;
    do {
        g_autoptr(GError) error = NULL;
        count = source(buffer, sizeof buffer, data, &error);
        if (fuzz_outcome(count >= 0, &error))
            g_string_append_len(log, buffer, count);
    } while (count > 0 && log->len - start <= DRAIN_MAX_SIZE);
    if (count != 0)
        g_string_truncate(log, start);
    return count == 0;
}

void fuzz_compare_splits(FuzzInput input, void (*read)(FuzzInput input, GString *log))
{
    g_autoptr(GString) whole = g_string_new(NULL);
    g_autoptr(GString) in_pieces = g_string_new(NULL);
    read((FuzzInput){input.data, input.size, SIZE_MAX}, whole);
    read(input, in_pieces);
    g_assert_cmpstr(whole->str, ==, in_pieces->str);
    g_assert_true(g_string_equal(whole, in_pieces));
}

void fuzz_assert_in_scratch(const char *scratch, int folder, const char *name)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", folder);
    g_autofree char *path = g_file_read_link(link, NULL);
    g_assert_true(path && g_str_has_prefix(path, scratch) && strchr("/", path[strlen(scratch)]));
    g_assert_true(!strchr(name, '/') && !g_str_equal(name, ".."));
}

const char *fuzz_file_of(FuzzInput input)
{
    static int file;
    static char path[32];
    if (!*path) {
        file = memfd_create("input", MFD_CLOEXEC);
        g_snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    g_assert_cmpint(pwrite(file, input.data, input.size, 0), ==, input.size);
    g_assert_cmpint(ftruncate(file, (off_t)input.size), ==, 0);
    return path;
}

void fuzz_assert_same_json(const json_t *one, const json_t *other)
{
    g_assert_true(one && other);
    if (!json_equal(one, other))
        g_error("%s became %s", json_format(one), json_format(other));
}
