#include "cli/common/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

static struct termios original;
static int is_raw;

void terminal_make_raw(void)
{
    if (tcgetattr(STDIN_FILENO, &original) < 0)
        return;
    struct termios raw = original;
    cfmakeraw(&raw);
    g_atomic_int_set(&is_raw, true);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

bool terminal_is_raw(void)
{
    return g_atomic_int_get(&is_raw);
}

void terminal_restore(void)
{
    if (g_atomic_int_compare_and_exchange(&is_raw, true, false))
        tcsetattr(STDIN_FILENO, TCSADRAIN, &original);
}

json_t *terminal_size(void)
{
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
    return json_pack("{si,si}", "cols", size.ws_col ? size.ws_col : 80, "rows",
                     size.ws_row ? size.ws_row : 24);
}

int terminal_watch_size(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGWINCH);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

char *terminal_read_secret(const char *noun, size_t max_size, GError **error)
{
    size_t room = 2 * max_size; /* with white space */
    g_autofree char *text = g_malloc0(room + 1);
    size_t size = 0;
    if (isatty(STDIN_FILENO)) {
        g_autofree char *prompt = g_strdup_printf("%c%s: ", g_ascii_toupper(*noun), noun + 1);
        size = g_strlcpy(text, getpass(prompt) ?: "", room);
    } else {
        size = fread(text, 1, room, stdin);
    }
    if (size >= room) {
        error_set(error, ERROR_INVALID, "the %s is over %zu bytes", noun, max_size);
        return NULL;
    }
    if (!g_utf8_validate_len(text, size, NULL)) {
        error_set(error, ERROR_INVALID, "the %s is not UTF-8 text", noun);
        return NULL;
    }
    const char *value = g_strstrip(g_utf8_get_char(text) == 0xfeff ? g_utf8_next_char(text) : text);
    if (!*value)
        error_set(error, ERROR_INVALID, "there is no %s on the standard input", noun);
    return *value ? g_strdup(value) : NULL;
}
