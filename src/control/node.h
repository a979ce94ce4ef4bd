/* The workers. Every call to one goes through here. */
#pragma once

#include "rpc/rpc.h"
#include "rpc/worker_methods.h"

typedef struct {
    /* Gets node.info each time that a worker is reached, before anything is asked of it. */
    bool (*on_connect)(const json_t *info, GError **error);
    /* Gets each event of node.watch. The node is ready once the first has been handled. */
    void (*on_event)(const char *node_id, const json_t *event);
} NodeWatcher;

/* Watches the worker at `socket_path` from now on, through its restarts. */
bool node_start(const char *socket_path, const NodeWatcher *watcher, GError **error);
/* Waits until it is being watched and can take calls. A NULL id stands for any node. */
bool node_wait_ready(const char *node_id, Deadline deadline, GError **error);
/* The id of the node for a new sandbox. */
char *node_choose(GError **error);

/* For a call that uses the connection itself. A node that is no longer ours is ERROR_NOT_FOUND. */
Stream *node_connect(const char *node_id, GError **error);
/* rpc_call, on a connection that is kept for the next. */
json_t *node_request(const char *node_id, const RpcRequest *request, GError **error);
/* The usual case. It takes `params`, and gives up only on a worker that hangs. */
json_t *node_call(const char *node_id, const char *method, json_t *params, GError **error);
