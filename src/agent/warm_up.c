#include "agent/warm_up.h"

#include <spawn.h>
#include <stddef.h>
#include <sys/wait.h>

bool warm_up(void)
{
    char *arguments[] = {"sh", "-c", ":", NULL};
    pid_t pid;
    if (posix_spawn(&pid, "/bin/sh", NULL, NULL, arguments, arguments + 3) == 0)
        waitpid(pid, NULL, 0);
    return true;
}
