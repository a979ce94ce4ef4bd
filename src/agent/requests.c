#include "agent/requests.h"

#include "agent/connection.h"
#include "agent/dial.h"
#include "agent/files/requests.h"
#include "agent/metrics.h"
#include "agent/process/requests.h"
#include "agent/system.h"
#include "agent/trust/trust.h"

static const struct {
    uint32_t type;
    RequestHandler handle;
} handlers[] = {
    {REQUEST_SPAWN, serve_spawn},
    {REQUEST_ATTACH, serve_attach},
    {REQUEST_INPUT, serve_input},
    {REQUEST_SIGNAL, serve_signal},
    {REQUEST_RESIZE, serve_resize},
    {REQUEST_PROCESS, serve_process},
    {REQUEST_PROCESSES, serve_processes},
    {REQUEST_ACTIVITY, serve_activity},
    {REQUEST_DIAL, serve_dial},
    {REQUEST_METRICS, serve_metrics},
    {REQUEST_TRUST, serve_trust},
    {REQUEST_STAT, serve_stat},
    {REQUEST_LIST, serve_list},
    {REQUEST_READ, serve_read},
    {REQUEST_WRITE, serve_write},
    {REQUEST_MKDIR, serve_mkdir},
    {REQUEST_REMOVE, serve_remove},
    {REQUEST_RENAME, serve_rename},
    {REQUEST_READ_TREE, serve_read_tree},
    {REQUEST_WATCH, serve_watch},
    {REQUEST_KEPT_WATCH, serve_kept_watch},
    {REQUEST_TRACK, serve_track},
    {REQUEST_CHANGES, serve_changes},
};

static void dispatch(Connection *connection, Frame *request)
{
    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (handlers[i].type == request->type) {
            handlers[i].handle(connection, request);
            return;
        }
    }
    reply_error(connection, ENOSYS, "unknown request %#x", request->type);
}

void requests_serve(int fd)
{
    Connection connection = {.fd = fd};
    Frame request;
    if (connection_receive(&connection, &request))
        dispatch(&connection, &request);
    connection_done(&connection);
}
