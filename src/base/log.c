#include "base/log.h"

#include "base/clock.h"

#include <stdbool.h>
#include <stdio.h>

static const char *log_process_name = "space";
static bool log_shows_debug;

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

void log_write(LogLevel level, const char *format, ...)
{
    static const char *const level_names[] = {"debug", "info", "warning", "error"};
    if (level == LOG_LEVEL_DEBUG && !log_shows_debug)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *escaped = log_escape(message);
    g_autofree char *time = clock_format(clock_now());
    (void)fprintf(stderr, "%s %s %s: %s\n", time, log_process_name, level_names[level], escaped);
}
