#include "agent/warm_up.h"

#include "agent/process/table.h"
#include "agent/requests.h"
#include "agent/system.h"

#include <sys/socket.h>

#define WARM_UP_ID "warm-up"
#define WARM_UP_TIMEOUT_MS 30000

/* Goes the whole way of a request. The replies are few, so they can wait in the socket. */
static bool run_command(const char *user)
{
    __attribute__((cleanup(frame_writer_done))) FrameWriter request = {0};
    frame_begin(&request, REQUEST_SPAWN);
    spawn_spec_put(&request, &(SpawnSpec){.id = WARM_UP_ID,
                                          .flags = SPAWN_SERVICE,
                                          .timeout_ms = WARM_UP_TIMEOUT_MS,
                                          .user = user,
                                          .arguments = (const char *[]){"sh", "-c", "echo", NULL}});
    frame_put_u64(&request, 0);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    auto_fd int ours = ends[0];
    auto_fd int theirs = ends[1];
    if (!write_all(ours, request.data, request.size))
        return false;
    requests_serve(take_fd(&theirs));

    SCOPE_TABLE_LOCK;
    Process *process = table_find((ProcessSelector){WARM_UP_ID});
    if (process && process->doorbell < 0)
        table_remove(process);
    return true;
}

bool warm_up(void)
{
    return run_command("root") && run_command("");
}
