#include "cli/common/terminal.h"

#include <signal.h>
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
