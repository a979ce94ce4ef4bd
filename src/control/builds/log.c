#include "control/builds/log.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "control/builds/build.h"
#include "store/store.h"

#include <string.h>

#define SECRET_PART_MAX 256 /* well within a line */
#define SECRET_LINE_MIN 4   /* of a secret with several; a shorter one is such as `}` */
#define LINE_BYTES_MAX 2000
#define OUTPUT_LINES_MAX 20000
#define TAIL_LINES 20

struct BuildLog {
    GMutex lock;
    char *build_id;
    int64_t position;
    GString *line; /* not yet ended */
    GQueue waiting;
    int64_t dropped_count;
    GPtrArray *hidden; /* the parts of secrets */
};

BuildLog *build_log_new(const char *build_id)
{
    BuildLog *log = g_new(BuildLog, 1);
    *log = (BuildLog){.build_id = g_strdup(build_id),
                      .line = g_string_new(NULL),
                      .hidden = g_ptr_array_new_with_free_func(g_free)};
    g_mutex_init(&log->lock);
    return log;
}

void build_log_free(BuildLog *log)
{
    if (!log)
        return;
    g_mutex_clear(&log->lock);
    g_free(log->build_id);
    g_string_free(log->line, TRUE);
    g_queue_clear_full(&log->waiting, g_free);
    g_ptr_array_unref(log->hidden);
    g_free(log);
}

static void hide_line(BuildLog *log, const char *line)
{
    size_t length = strlen(line);
    size_t count = (length + SECRET_PART_MAX - 1) / SECRET_PART_MAX;
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(log->hidden, g_strndup(line + length * i / count,
                                               length * (i + 1) / count - length * i / count));
}

void build_log_hide(BuildLog *log, const char *secret_base64)
{
    size_t size = 0;
    g_autofree guchar *bytes = g_base64_decode(secret_base64, &size);
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < size; i++)
        if (bytes[i])
            g_string_append_c(text, (char)bytes[i]);
    g_auto(GStrv) lines = g_strsplit_set(g_strstrip(text->str), "\r\n", 0);
    for (char **line = lines; *line; line++)
        if (strlen(g_strstrip(*line)) >= SECRET_LINE_MIN || !lines[1])
            hide_line(log, *line);
    hide_line(log, secret_base64);
}

/* Searches the line as it was, so that parts which overlap are all found. */
static void mask_line(BuildLog *log)
{
    g_autofree char *plain = g_strdup(log->line->str);
    for (size_t i = 0; i < log->hidden->len; i++) {
        const char *part = log->hidden->pdata[i];
        for (const char *at = plain; (at = strstr(at, part)); at++)
            memset(log->line->str + (at - plain), '*', strlen(part));
    }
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

/* Of a line that is cut for its length, the end may be the start of a secret, and goes to the next.
 */
static void end_line(BuildLog *log, bool is_cut)
{
    mask_line(log);
    size_t length = log->line->len;
    if (is_cut && log->hidden->len > 0) {
        const char *start = log->line->str + length - SECRET_PART_MAX;
        length = (size_t)((g_utf8_find_prev_char(start - 4, start) ?: start) - log->line->str);
    }
    g_queue_push_tail(&log->waiting, g_strndup(log->line->str, length));
    g_string_erase(log->line, 0, (gssize)length);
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
    SCOPE_LOCK(&log->lock);
    for (const char *at = bytes, *end = at + size; at < end; at++) {
        bool is_break = *at == '\n' || *at == '\r';
        bool starts_character = (*at & 0xc0) != 0x80 || log->line->len > LINE_BYTES_MAX + 2;
        if (log->line->len > 0 &&
            (is_break || (log->line->len >= LINE_BYTES_MAX && starts_character)))
            end_line(log, !is_break);
        if (!is_break && *at)
            g_string_append_c(log->line, *at);
    }
    if (!is_full(log))
        store_waiting(log, "output");
}

/* Takes `message`. */
static void add(BuildLog *log, const char *kind, char *message)
{
    SCOPE_LOCK(&log->lock);
    if (log->line->len > 0)
        end_line(log, false);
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
