#include "agent/shutdown.h"

#include "agent/system.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>

#include <linux/fs.h>

/* Unlike a read-only remount, freezing works while files are still open for writing. */
bool shutdown_guest(void)
{
    kill(-1, SIGKILL);
    sync();
    auto_fd int root = open("/", O_RDONLY | O_CLOEXEC);
    return root >= 0 && (ioctl(root, FIFREEZE, 0) == 0 || errno == EBUSY);
}
