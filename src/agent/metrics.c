#include "agent/metrics.h"

#include "agent/system.h"

#include <fcntl.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

#define MS_PER_TICK 10

/* The first line is "cpu", then ticks: user, nice, system, idle, iowait, irq, softirq, steal. */
static void put_cpu_times(FrameWriter *reply, char *statistics)
{
    uint64_t busy = 0;
    uint64_t idle = 0;
    char *rest = strchrnul(statistics, ' ');
    for (int column = 0; column < 8; column++)
        *(column == 3 || column == 4 ? &idle : &busy) += strtoull(rest, &rest, 10);
    frame_put_u64(reply, busy * MS_PER_TICK);
    frame_put_u64(reply, idle * MS_PER_TICK);
}

void serve_metrics(Connection *connection, Frame *request)
{
    (void)request;
    auto_free char *statistics = read_text(AT_FDCWD, "/proc/stat");
    auto_free char *memory = read_text(AT_FDCWD, "/proc/meminfo");
    struct statfs disk;
    if (!statistics || !memory || statfs("/", &disk) < 0) {
        reply_errno(connection, "cannot measure the guest");
        return;
    }
    FrameWriter *reply = reply_ok(connection);
    frame_put_u32(reply, (uint32_t)get_nprocs());
    put_cpu_times(reply, statistics);
    frame_put_u64(reply, find_counter(memory, "MemTotal:") * 1024);
    frame_put_u64(reply, find_counter(memory, "MemAvailable:") * 1024);
    frame_put_u64(reply, find_counter(memory, "Cached:") * 1024);
    frame_put_u64(reply, disk.f_blocks * (uint64_t)disk.f_bsize);
    frame_put_u64(reply, (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize);
}
