#include "base/crash_point.h"

#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <unistd.h>

static int crash_file = -1;

void crash_point_init(void)
{
    const char *path = g_getenv("SPACE_CRASH_FILE");
    if (path)
        crash_file = open(path, O_RDWR | O_CLOEXEC);
}

void crash_point(const char *name)
{
    char wanted[64] = "";
    if (crash_file >= 0 && pread(crash_file, wanted, sizeof wanted - 1, 0) > 0 &&
        g_str_equal(wanted, name) && ftruncate(crash_file, 0) == 0)
        kill(getpid(), SIGKILL);
}
