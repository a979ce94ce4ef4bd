#include "agent/warm_up.h"

#include "agent/environment/published.h"
#include "agent/process/requests.h"
#include "agent/process/table.h"
#include "agent/system.h"

#include <fcntl.h>

#define WARM_UP_ID "warm-up"
#define WARM_UP_TIMEOUT_MS 30000

static void run_command(int fd, const char *user)
{
    __attribute__((cleanup(frame_writer_done))) FrameWriter fields = {0};
    frame_begin(&fields, REQUEST_SPAWN);
    spawn_spec_put(&fields,
                   &(SpawnSpec){.id = WARM_UP_ID,
                                .flags = SPAWN_SERVICE,
                                .timeout_ms = WARM_UP_TIMEOUT_MS,
                                .user = user,
                                .arguments = (const char *[]){"sh", "-c", "echo warm", NULL}});
    frame_put_u64(&fields, 0);
    if (fields.is_bad)
        return;

    Connection connection = {.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)};
    serve_spawn(&connection, &(Frame){.type = REQUEST_SPAWN,
                                      .unread = fields.data + FRAME_HEADER_SIZE,
                                      .unread_size = fields.size - FRAME_HEADER_SIZE});
    connection_done(&connection);

    SCOPE_TABLE_LOCK;
    Process *process = table_find((ProcessSelector){WARM_UP_ID});
    if (process && process->doorbell < 0)
        table_remove(process);
}

void warm_up(int fd)
{
    published_warm_up();
    run_command(fd, "root");
    run_command(fd, "");
}
