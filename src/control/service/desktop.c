#include "control/service/desktop.h"

#include "base/tool.h"
#include "control/service/keeper.h"

#include <string.h>

#define START_PATIENCE SECONDS(50)
#define START_WAITS 6
#define TOOL_TIMEOUT MINUTES(5)
#define OUTPUT_MAX ((size_t)16 << 20)
#define COMPLAINT_MAX ((size_t)500)
#define EXIT_NO_DESKTOP 69
#define PNG_SIGNATURE "\x89PNG\r\n\x1a\n"

/* xdotool only complains of a key that it does not know, so any output of its counts as failure. */
static const char prelude[] =
    "[ -n \"$DISPLAY\" ] && command -v scrot >/dev/null && command -v xdotool >/dev/null ||"
    " exit " G_STRINGIFY(EXIT_NO_DESKTOP) "\n"
                                          "x() { said=$(xdotool \"$@\" 2>&1) && [ -z \"$said\" ] "
                                          "|| { echo \"$said\" >&2; exit 1; }; }\n";

typedef struct {
    GByteArray *bytes;
    GString *complaint;
} Output;

static bool keep(OutputChannel channel, const void *bytes, size_t size, void *data, GError **error)
{
    Output *output = data;
    if (size == 0)
        return true;
    if (channel == OUTPUT_STDERR)
        g_string_append_len(output->complaint, bytes,
                            (gssize)MIN(size, COMPLAINT_MAX - output->complaint->len));
    else
        g_byte_array_append(output->bytes, bytes, (guint)size);
    return output->bytes->len <= OUTPUT_MAX ||
           fail(error, ERROR_TOO_LARGE, "the screenshot is over %zu MiB", OUTPUT_MAX >> 20);
}

void desktop_await_service(const char *sandbox_id, const char *name)
{
    g_autoptr(Guest) awake = guest_open(sandbox_id, GUEST_USE_ACCESS, NULL);
    for (int i = 0; awake && i < START_WAITS; i++) {
        Deadline deadline = deadline_in(START_PATIENCE);
        g_autoptr(GArray) statuses = keeper_statuses(sandbox_id, name, START_PATIENCE, NULL);
        const ServiceStatus *status = keeper_find_status(statuses, name);
        if (!status || status->is_ready || status->restarts > 0 ||
            deadline_poll_ms(deadline - SECONDS(1)) > 0)
            return;
    }
}

static bool fail_no_desktop(GError **error)
{
    g_clear_error(error);
    error_set(error, ERROR_CONFLICT,
              "the sandbox has no desktop; make it from the template that `space template desktop` "
              "builds");
    error_add_detail(error, "reason", "no_desktop");
    return false;
}

static bool run(const char *sandbox_id, const char *script, GByteArray *bytes, GError **error)
{
    desktop_await_service(sandbox_id, "desktop");
    g_autofree char *whole = g_strconcat(prelude, script, NULL);
    Command command = {.arguments = ARGV("/bin/sh", "-c", whole),
                       .cwd = "/",
                       .tag = "desktop",
                       .timeout = TOOL_TIMEOUT};
    g_autoptr(GString) complaint = g_string_new(NULL);
    ProcessExit exit = {0};
    if (!command_run(sandbox_id, &command, keep, &(Output){bytes, complaint}, &exit, error))
        return g_strcmp0(error_detail(*error, "errno"), "ENOENT") == 0 && fail_no_desktop(error);
    if (exit.code == EXIT_NO_DESKTOP)
        return fail_no_desktop(error);
    g_autofree char *text = g_utf8_make_valid(complaint->str, (gssize)complaint->len);
    return exit.code == 0 || fail(error, ERROR_CONFLICT, "the desktop's tool exited with %d: %s",
                                  exit.code, g_strchomp(text));
}

GBytes *desktop_screenshot(const char *sandbox_id, GError **error)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    if (!run(sandbox_id, "exec scrot --pointer --silent --overwrite -", bytes, error))
        return NULL;
    size_t size = strlen(PNG_SIGNATURE);
    if (bytes->len > size && memcmp(bytes->data, PNG_SIGNATURE, size) == 0)
        return g_byte_array_free_to_bytes(g_steal_pointer(&bytes));
    error_set(error, ERROR_CONFLICT, "the sandbox's scrot gave no PNG");
    return NULL;
}

/* For a character that the keyboard lacks, xdotool changes a key's meaning, presses it and changes
 * it back. A program that looks the key up too late gets nothing, so those are typed slowly. */
static void append_typing(GString *script, const char *text)
{
    while (text && *text) {
        bool is_ascii = (guchar)*text < 0x80;
        size_t length = 1;
        while (text[length] && ((guchar)text[length] < 0x80) == is_ascii)
            length++;
        g_autofree char *run = g_strndup(text, length);
        g_autofree char *quoted = g_shell_quote(run);
        g_string_append_printf(script, is_ascii ? "x type -- %s\n" : "x type --delay 400 -- %s\n",
                               quoted);
        text += length;
    }
}

static void append_action(GString *script, const DesktopAction *action)
{
    if (action->x >= 0)
        g_string_append_printf(script, "x mousemove %d %d\n", (int)action->x, (int)action->y);
    switch (action->type) {
    case DESKTOP_CLICK:
    case DESKTOP_SCROLL:
        g_string_append_printf(script, "x click --repeat %d --delay 20 %d\n", (int)action->count,
                               action->button);
        break;
    case DESKTOP_DRAG: /* programs take a drag to begin only after a first, small move */
        g_string_append_printf(script,
                               "x mousedown %d sleep 0.1 mousemove_relative 1 1 sleep 0.1 "
                               "mousemove %d %d sleep 0.1 mouseup %d\n",
                               action->button, (int)action->to_x, (int)action->to_y,
                               action->button);
        break;
    case DESKTOP_TYPE:
        append_typing(script, action->text);
        break;
    case DESKTOP_KEY: {
        g_autofree char *keys = g_shell_quote(action->text);
        g_string_append_printf(script, "x key --repeat %d -- %s\n", (int)action->count, keys);
        break;
    }
    case DESKTOP_MOVE:
        break;
    }
}

bool desktop_act(const char *sandbox_id, const GArray *actions, GError **error)
{
    g_autoptr(GString) script = g_string_new(NULL);
    for (guint i = 0; i < actions->len; i++)
        append_action(script, &g_array_index(actions, DesktopAction, i));
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    return run(sandbox_id, script->str, bytes, error);
}
