/* The host's side of the agent's protocol: each request, answered with the input. */
#include "fuzz.h"

#include "base/tar.h"
#include "control/files/tar.h"
#include "control/files/watch.h"
#include "control/guest/process.h"
#include "wire/service.h"

#include <sys/stat.h>

#define READ_LENGTH 1000

struct Guest {
    Stream *stream;
};

static FuzzInput replies;
static const FilePlace place = {"sandbox", "user", "/path"};

FUZZ_REPLACE(guest_open);
Guest *replaced_guest_open(G_GNUC_UNUSED const char *sandbox_id, G_GNUC_UNUSED GuestUse use,
                           G_GNUC_UNUSED GError **error)
{
    return g_memdup2(&(Guest){fuzz_stream(replies, NULL)}, sizeof(Guest));
}

FUZZ_REPLACE(guest_close);
void replaced_guest_close(Guest *guest)
{
    stream_free(guest->stream);
    g_free(guest);
}

FUZZ_REPLACE(guest_stream);
Stream *replaced_guest_stream(const Guest *guest)
{
    return guest->stream;
}

FUZZ_REPLACE(guest_explain);
bool replaced_guest_explain(G_GNUC_UNUSED const Guest *guest, G_GNUC_UNUSED GError **error)
{
    return false;
}

/* Each must be fit for a JSON reply. */
static void log_text(const char *text, GString *log)
{
    g_assert_true(!text || g_utf8_validate(text, -1, NULL));
    g_string_append_printf(log, "%s\n", text ? text : "");
}

static void log_time(int64_t time, GString *log)
{
    g_autofree char *text = clock_format(time);
    g_assert_cmpuint(strlen(text), ==, strlen("2000-01-01T00:00:00.000000Z"));
    g_string_append(log, text);
}

static void log_exit(const ProcessExit *exit, GString *log)
{
    g_assert_true(exit->code >= 0 && exit->code <= 255 && exit->ending <= ENDING_TIMED_OUT);
    log_time(exit->ended_at, log);
}

static void log_file(const FileInfo *info, GString *log)
{
    g_assert_true(info->size >= 0 && info->name[0] && g_strv_length(info->metadata) % 2 == 0);
    g_string_append_printf(log, "%s %s %s\n", info->path, info->owner, info->group);
    log_time(info->modified_at, log);
}

static bool attach(GString *log, GError **error)
{
    g_autoptr(ProcessStream) stream =
        process_attach(place.sandbox_id, (ProcessSelector){"id"}, 0, ATTACH_NO_FOLLOW, error);
    if (!stream)
        return false;
    log_text(stream->id, log);
    for (ProcessEvent event; process_next(stream, &(AgentWait){DEADLINE_NEVER}, &event, error);) {
        g_assert_cmpuint(stream->offset, <, PROCESS_OFFSET_MAX);
        g_string_append_len(log, event.bytes, (gssize)event.size);
        log_exit(&event.exit, log);
        if (event.type != PROCESS_OUTPUT)
            return true;
    }
    return false;
}

static bool list_processes(GString *log, GError **error)
{
    g_autoptr(GPtrArray) infos = process_list(place.sandbox_id, true, error);
    for (size_t i = 0; infos && i < infos->len; i++) {
        const ProcessInfo *info = infos->pdata[i];
        g_assert_cmpuint(json_array_size(info->arguments), >, 0);
        log_text(info->id, log);
        log_text(info->user, log);
        log_text(info->cwd, log);
        log_text(info->tag, log);
        log_time(info->started_at, log);
        log_exit(&info->exit, log);
    }
    return infos;
}

static bool measure(GString *log, GError **error)
{
    GuestMetrics metrics;
    int64_t active_at = 0;
    if (!agent_metrics(place.sandbox_id, &metrics, error) ||
        !process_last_activity(place.sandbox_id, &active_at, error))
        return false;
    g_assert_true(active_at >= 0 && active_at <= clock_now());
    g_assert_true(metrics.cpu_busy_ms + metrics.cpu_idle_ms >= 0 && metrics.disk_used >= 0);
    g_string_append_len(log, (const char *)&metrics, sizeof metrics);
    return true;
}

static ssize_t read_port(void *buffer, size_t size, void *guest, GError **error)
{
    return stream_read(replaced_guest_stream(guest), buffer, size, DEADLINE_NEVER, error);
}

static bool dial(GString *log, GError **error)
{
    Guest *guest = agent_dial_port(place.sandbox_id, 80, error);
    if (!guest)
        return false;
    fuzz_drain(read_port, guest, log);
    replaced_guest_close(guest);
    return true;
}

static bool list_files(GString *log, GError **error)
{
    g_autoptr(GPtrArray) infos = files_list(&place, 1, error);
    for (size_t i = 0; infos && i < infos->len; i++)
        log_file(infos->pdata[i], log);
    return infos;
}

static bool read_file(GString *log, GError **error)
{
    g_autoptr(FileReader) reader = file_reader_open(&place, 0, READ_LENGTH, error);
    g_autoptr(GBytes) content = reader ? file_reader_gather(reader, error) : NULL;
    if (!content)
        return false;
    int64_t size = (int64_t)g_bytes_get_size(content);
    g_assert_true(size <= READ_LENGTH && (reader->size == -1 || reader->size == size));
    log_file(reader->info, log);
    g_string_append_len(log, g_bytes_get_data(content, NULL), size);
    return true;
}

static bool write_file(GString *log, GError **error)
{
    g_autoptr(FileWriter) writer = file_writer_open(&place, 0, error);
    g_autofree char *path = file_writer_put(writer, &(FilePut){"file"}, error)
                                ? file_writer_finish(writer, error)
                                : NULL;
    g_string_append(log, path ? path : "");
    return path;
}

static bool append(const void *bytes, size_t size, void *log, G_GNUC_UNUSED GError **error)
{
    g_string_append_len(log, bytes, (gssize)size);
    return true;
}

/* Whatever the guest says, the client gets a whole tar with no way out of its folder. */
static bool read_tree(GString *log, GError **error)
{
    if (!files_read_tar(&place, 0, append, log, error)) {
        /* How much went out before the error depends on when the guest paused. */
        g_string_truncate(log, 0);
        return false;
    }
    FuzzInput tar = fuzz_input_of(log, SIZE_MAX);
    g_autoptr(TarReader) reader = tar_reader_new(fuzz_read, &tar, error);
    for (ArchiveEntry *entry = NULL; reader && tar_reader_next(reader, &entry, error) && entry;) {
        const char *path = archive_entry_pathname(entry);
        g_autofree char *name = tar_clean_name(path);
        g_assert_true(name && path[0] != '/' && !archive_entry_hardlink(entry));
        mode_t mode = archive_entry_mode(entry);
        g_assert_true(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
        g_assert_false(mode & (S_ISUID | S_ISGID));
    }
    g_assert_no_error(*error);
    return true;
}

static bool watch(GString *log, GError **error)
{
    g_autoptr(AgentCall) call = files_watch(&place, FILE_ENTRIES, error);
    while (call) {
        g_auto(WatchEvent) event = {0};
        if (!files_watch_next(call, &(AgentWait){DEADLINE_NEVER}, &event, error))
            break;
        if (event.type != WATCH_CHANGE)
            return true;
        g_assert_cmpuint(event.kind, <, CHANGE_KIND_COUNT);
        g_string_append_printf(log, "%s %s\n", event.path, event.name);
        if (event.info)
            log_file(event.info, log);
    }
    return false;
}

static bool list_changes(GString *log, GError **error)
{
    g_autoptr(Changes) changes = files_changes(&place, 0, error);
    if (!changes)
        return false;
    log_time(changes->cursor, log);
    for (size_t i = 0; i < changes->files->len; i++)
        log_time(((const ChangedFile *)changes->files->pdata[i])->changed_at, log);
    return true;
}

/* A digit that picks the request, and the frames. */
static void log_request(FuzzInput input, GString *log)
{
    static bool (*const requests[])(GString *, GError **) = {
        attach,    list_processes, measure,   dial,  list_files,
        read_file, write_file,     read_tree, watch, list_changes,
    };
    replies = (FuzzInput){input.data + 1, input.size - 1, input.piece};
    g_autoptr(GError) error = NULL;
    bool succeeded = requests[input.data[0] - '0'](log, &error);
    log_text(error ? error->message : NULL, log);
    fuzz_outcome(succeeded, &error);
}

static void fuzz_frames(FuzzInput input)
{
    if (input.size > 0 && g_ascii_isdigit(input.data[0]))
        fuzz_compare_splits(input, log_request);
}

/* The state and the health index tables of names. */
static void fuzz_service_status(FuzzInput input)
{
    Frame frame = {REPLY_SERVICE, (const uint8_t *)input.data, input.size};
    ServiceStatus status;
    service_status_get(&frame, &status);
    g_assert_cmpuint(status.state, <=, SERVICE_EXITED);
    g_assert_cmpuint(status.health.status, <=, HEALTH_UNHEALTHY);
    g_assert_cmpuint(strlen(status.health.output), <=, SERVICE_TEXT_MAX);
    g_assert_cmpint(status.health.checked_at, >=, 0);
}

const FuzzMode fuzz_modes[] = {{'f', fuzz_frames}, {'s', fuzz_service_status}, {0}};
