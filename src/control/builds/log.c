#include "control/builds/log.h"

#include "base/log.h"
#include "control/builds/build.h"
#include "store/store.h"

#define LINE_BYTES_MAX 2000
#define OUTPUT_LINES_MAX 20000
#define TAIL_LINES 20

struct BuildLog {
    char *build_id;
    int64_t position;
    GString *line; /* not yet ended */
    GQueue waiting;
    int64_t dropped_count;
};

BuildLog *build_log_new(const char *build_id)
{
    BuildLog *log = g_new(BuildLog, 1);
    *log = (BuildLog){.build_id = g_strdup(build_id), .line = g_string_new(NULL)};
    return log;
}

void build_log_free(BuildLog *log)
{
    if (!log)
        return;
    g_free(log->build_id);
    g_string_free(log->line, TRUE);
    g_queue_clear_full(&log->waiting, g_free);
    g_free(log);
}

static void store_waiting(BuildLog *log, const char *kind)
{
    if (log->waiting.length == 0)
        return;
    g_autoptr(GError) error = NULL;
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, &error);
    int64_t position = log->position;
    for (const GList *line = log->waiting.head; line && !error; line = line->next) {
        g_autofree char *message = g_utf8_make_valid(line->data, -1);
        store_run(SQL("INSERT INTO build_logs (build_id, position, at, kind, message)"
                      " VALUES ($1, $2, $3, $4, $5)",
                      SQL_TEXT(log->build_id), SQL_INT(position++), SQL_INT(clock_now()),
                      SQL_TEXT(kind), SQL_TEXT(message)),
                  &error);
    }
    g_queue_clear_full(&log->waiting, g_free);
    store_notify(TOPIC_BUILD, log->build_id);
    if (error || !store_commit(transaction, &error))
        log_warning("%s: cannot write the log: %s", log->build_id, error->message);
    else
        log->position = position;
}

static bool is_full(const BuildLog *log)
{
    return log->position >= OUTPUT_LINES_MAX;
}

static void end_line(BuildLog *log)
{
    g_queue_push_tail(&log->waiting, g_strdup(log->line->str));
    g_string_truncate(log->line, 0);
    if (is_full(log) && log->waiting.length > TAIL_LINES) {
        g_free(g_queue_pop_head(&log->waiting));
        log->dropped_count++;
    } else if (!is_full(log) && log->position + log->waiting.length == OUTPUT_LINES_MAX) {
        store_waiting(log, "output");
    }
}

/* A carriage return ends a line too, so that a progress bar does not make one endless line. */
void build_log_output(BuildLog *log, const void *bytes, size_t size)
{
    for (const char *at = bytes, *end = at + size; at < end; at++) {
        bool is_break = *at == '\n' || *at == '\r';
        bool starts_character = (*at & 0xc0) != 0x80 || log->line->len > LINE_BYTES_MAX + 2;
        if (log->line->len > 0 &&
            (is_break || (log->line->len >= LINE_BYTES_MAX && starts_character)))
            end_line(log);
        if (!is_break && *at)
            g_string_append_c(log->line, *at);
    }
    if (!is_full(log))
        store_waiting(log, "output");
}

/* Takes `message`. */
static void add(BuildLog *log, const char *kind, char *message)
{
    if (log->line->len > 0)
        end_line(log);
    if (log->dropped_count > 0)
        g_queue_push_head(&log->waiting,
                          g_strdup_printf("[%" PRId64 " lines left out]", log->dropped_count));
    log->dropped_count = 0;
    store_waiting(log, "output");
    g_queue_push_tail(&log->waiting, message);
    store_waiting(log, kind);
}

void build_log_step(BuildLog *log, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(log, "step", g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

void build_log_error(BuildLog *log, const char *message)
{
    add(log, "error", g_strdup(message));
}
