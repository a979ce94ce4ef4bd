#include "base/log.h"

#include "base/clock.h"
#include "base/json.h"

#include <stdbool.h>
#include <stdio.h>

static const char *log_process_name = "space";
static bool log_shows_debug, log_is_json;
static _Thread_local const char *log_request;

const Setting log_settings[] = {
    {"log-json", SETTING_BOOL, &log_is_json, "Write each line of the log as a JSON object"},
    {0},
};

void log_set_request_id(const char *id)
{
    log_request = id;
}

const char *log_request_id(void)
{
    return log_request;
}

void log_init(const char *process_name)
{
    log_process_name = process_name;
    log_shows_debug = g_getenv("SPACE_DEBUG") != NULL;
}

char *log_escape(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *escaped = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (g_unichar_iscntrl(character))
            g_string_append_printf(escaped, "\\x%02x", character);
        else
            g_string_append_unichar(escaped, character);
    }
    return g_string_free(escaped, FALSE);
}

static char *format_line(const char *level, const char *message, json_t *fields)
{
    g_autofree char *time = clock_format(clock_now());
    if (log_is_json) {
        auto_json json_t *line =
            json_pack("{s:s, s:s, s:s, s:o, s:s*}", "time", time, "level", level, "process",
                      log_process_name, "message", json_text(message), "request_id", log_request);
        json_object_update(line, fields);
        return json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
    }
    g_autofree char *details = fields ? json_format(fields) : NULL;
    g_autofree char *whole = g_strjoin(" ", message, details, NULL);
    g_autofree char *escaped = log_escape(whole);
    return g_strdup_printf("%s %s %s: %s%s%s", time, log_process_name, level,
                           log_request ? log_request : "", log_request ? ": " : "", escaped);
}

void log_event(LogLevel level, const char *message, json_t *fields)
{
    static const char *const level_names[] = {"debug", "info", "warning", "error"};
    g_autofree char *line = format_line(level_names[level], message, fields);
    (void)fprintf(stderr, "%s\n", line);
    json_decref(fields);
}

void log_write(LogLevel level, const char *format, ...)
{
    if (level == LOG_LEVEL_DEBUG && !log_shows_debug)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    log_event(level, message, NULL);
}
