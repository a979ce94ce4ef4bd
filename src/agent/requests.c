#include "agent/requests.h"

#include "agent/build_mounts.h"
#include "agent/connection.h"
#include "agent/dial.h"
#include "agent/environment/published.h"
#include "agent/files/requests.h"
#include "agent/mount/mounts.h"
#include "agent/process/requests.h"
#include "agent/process/services.h"
#include "agent/sockets.h"
#include "agent/system.h"
#include "agent/trust/trust.h"
#include "wire/files.h"
#include "wire/share.h"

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

static void serve_metrics(Connection *connection, Frame *request)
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

static const struct {
    uint32_t type;
    RequestHandler handle;
} handlers[] = {
    {REQUEST_SPAWN, serve_spawn},         {REQUEST_ATTACH, serve_attach},
    {REQUEST_INPUT, serve_input},         {REQUEST_SIGNAL, serve_signal},
    {REQUEST_RESIZE, serve_resize},       {REQUEST_PROCESS, serve_process},
    {REQUEST_PROCESSES, serve_processes}, {REQUEST_ACTIVITY, serve_activity},
    {REQUEST_TETHER, serve_tether},       {REQUEST_DIAL, serve_dial},
    {REQUEST_CONNECT, serve_connect},     {REQUEST_LISTEN, serve_listen},
    {REQUEST_ACCEPT, serve_accept},       {REQUEST_METRICS, serve_metrics},
    {REQUEST_TRUST, serve_trust},         {REQUEST_VARIABLES, serve_variables},
    {REQUEST_STAT, serve_stat},           {REQUEST_LIST, serve_list},
    {REQUEST_READ, serve_read},           {REQUEST_WRITE, serve_write},
    {REQUEST_MKDIR, serve_mkdir},         {REQUEST_REMOVE, serve_remove},
    {REQUEST_RENAME, serve_rename},       {REQUEST_READ_TREE, serve_read_tree},
    {REQUEST_WATCH, serve_watch},         {REQUEST_KEPT_WATCH, serve_kept_watch},
    {REQUEST_TRACK, serve_track},         {REQUEST_CHANGES, serve_changes},
    {REQUEST_MOUNT, serve_mount},         {REQUEST_BUILD_MOUNT, serve_build_mount},
    {REQUEST_SERVICE, serve_service},     {REQUEST_SERVICE_ORDER, serve_service_order},
    {REQUEST_SERVICES, serve_services},   {REQUEST_WRITE_NEW, serve_write},
};

static void dispatch(Connection *connection, Frame *request)
{
    /* The client may just have changed a file, in another sandbox or with none. */
    if (request->type == REQUEST_SPAWN || request->type == REQUEST_SERVICE ||
        request->type == REQUEST_WRITE_NEW ||
        (request->type >= REQUEST_STAT && request->type <= REQUEST_READ_TREE))
        mounts_catch_up();
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (handlers[i].type == request->type) {
            handlers[i].handle(connection, request);
            return;
        }
    }
    reply_error(connection, ENOSYS, "unknown request %#x", request->type);
}

static void serve_long(Connection *connection, Frame *request)
{
    uint32_t type = frame_get_u32(request);
    if (!request_is_sound(connection, request))
        return;
    reply_ok(connection);
    __attribute__((cleanup(frame_writer_done))) FrameWriter whole = {.is_long = true};
    frame_begin(&whole, type);
    Frame part = {0};
    while (connection_receive(connection, &part) && part.type == FRAME_DATA)
        frame_put_rest(&whole, part.unread, part.unread_size);
    part.is_bad = part.type != FRAME_END || whole.is_bad;
    if (request_is_sound(connection, &part))
        dispatch(connection,
                 &(Frame){type, whole.data + FRAME_HEADER_SIZE, whole.size - FRAME_HEADER_SIZE});
}

void requests_serve(int fd)
{
    Connection connection = {.fd = fd};
    Frame request;
    if (connection_receive(&connection, &request))
        (request.type == REQUEST_LONG ? serve_long : dispatch)(&connection, &request);
    connection_done(&connection);
}
