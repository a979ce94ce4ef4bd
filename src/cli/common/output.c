#include "cli/common/output.h"

#include "base/clock.h"
#include "base/log.h"
#include "cli/common/terminal.h"

#include <stdio.h>
#include <unistd.h>

#define COLUMN_GAP 3
#define MAX_COMMAND_WIDTH 60

void output_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *escaped = log_escape(message);
    (void)fprintf(stderr, terminal_is_raw() ? "\r\nspace: %s\r\n" : "space: %s\n", escaped);
}

int output_error(const GError *error)
{
    const char *route = error_detail(error, "wake");
    const char *verb = route ? strrchr(route, ':') : NULL;
    if (verb)
        output_note("%s (try `space %s`)", error->message, verb + 1);
    else
        output_note("%s", error->message);
    return 1;
}

void output_line(const char *text)
{
    g_autofree char *escaped = text ? log_escape(text) : NULL;
    if (escaped)
        puts(escaped);
    (void)fflush(stdout);
}

void output_json(const json_t *value)
{
    size_t flags = isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0;
    json_dumpf(value, stdout, flags | JSON_INDENT(2) | JSON_ENCODE_ANY);
    putchar('\n');
}

char *cell_age(const json_t *time)
{
    static const struct {
        int64_t length;
        char letter;
    } units[] = {{HOURS(24), 'd'}, {HOURS(1), 'h'}, {MINUTES(1), 'm'}, {SECONDS(1), 's'}};
    const char *text = json_string_value(time);
    g_autoptr(GDateTime) then = text ? g_date_time_new_from_iso8601(text, NULL) : NULL;
    int64_t age = then ? clock_now() - SECONDS(g_date_time_to_unix(then)) : 0;
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
        if (age >= 2 * units[i].length)
            return g_strdup_printf("%" PRId64 "%c ago", age / units[i].length, units[i].letter);
    return g_strdup(then ? "just now" : "-");
}

static char *format_size(double size)
{
    const char *unit = "KMGT";
    for (size /= 1024; size >= 1024 && unit[1]; unit++)
        size /= 1024;
    return g_strdup_printf("%.4g%ciB", size, *unit);
}

char *cell_bytes(const json_t *count)
{
    json_int_t size = json_integer_value(count);
    return size < 1024 ? g_strdup_printf("%dB", (int)size) : format_size((double)size);
}

char *cell_mebibytes(const json_t *count)
{
    return format_size(json_number_value(count) * (1 << 20));
}

char *cell_command(const json_t *words)
{
    g_autoptr(GString) line = g_string_new(NULL);
    size_t index = 0;
    json_t *word = NULL;
    json_array_foreach (words, index, word)
        if (json_is_string(word))
            g_string_append_printf(line, index ? " %s" : "%s", json_string_value(word));
    if (g_utf8_strlen(line->str, -1) > MAX_COMMAND_WIDTH) {
        g_string_truncate(line, g_utf8_offset_to_pointer(line->str, MAX_COMMAND_WIDTH) - line->str);
        g_string_append(line, "...");
    }
    return g_strdup(line->str);
}

static char *make_cell(const Column *column, const json_t *item)
{
    g_auto(GStrv) keys = g_strsplit(column->member, ".", -1);
    for (char **key = keys; *key; key++)
        item = json_object_get(item, *key);
    if (!item || json_is_null(item))
        return g_strdup("-");
    if (!column->format && json_is_string(item))
        return log_escape(json_string_value(item));
    g_autofree char *text = column->format ? column->format(item) : json_format(item);
    return log_escape(text);
}

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);
        width += g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
    }
    return width;
}

static void print_table(const Column *columns, const json_t *items)
{
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    size_t count = 0;
    do
        g_ptr_array_add(cells, g_strdup(columns[count].title));
    while (columns[++count].title);
    for (size_t i = 0; i < json_array_size(items) * count; i++)
        g_ptr_array_add(cells, make_cell(&columns[i % count], json_array_get(items, i / count)));
    g_autofree size_t *widths = g_new0(size_t, count);
    for (size_t i = 0; i < cells->len; i++)
        widths[i % count] = MAX(widths[i % count], width_of(cells->pdata[i]));
    for (size_t i = 0; i < cells->len; i++) {
        const char *cell = cells->pdata[i];
        if (i % count == count - 1)
            puts(cell);
        else
            printf("%s%*s", cell, (int)(widths[i % count] - width_of(cell) + COLUMN_GAP), "");
    }
}

void output_listing(const ListingStyle *style, const Column *columns, const json_t *items)
{
    if (style->as_json) {
        output_json(items);
    } else if (style->is_quiet) {
        for (size_t i = 0; i < json_array_size(items); i++) {
            g_autofree char *cell = make_cell(columns, json_array_get(items, i));
            puts(cell);
        }
    } else {
        print_table(columns, items);
    }
}

char *cell_count(const json_t *array)
{
    return g_strdup_printf("%zu", json_array_size(array));
}
