/* The workers. Every call to one goes through here. */
#pragma once

#include "rpc/file_calls.h"
#include "rpc/node_protocol.h"
#include "rpc/rpc.h"
#include "rpc/sandbox_call.h"
#include "rpc/worker_methods.h"

typedef struct {
    /* Gets node.info each time that a worker is reached, before anything is asked of it. */
    bool (*on_connect)(const json_t *info, GError **error);
    /* Gets each event of node.watch. The node is ready once the first has been handled. */
    void (*on_event)(const char *node_id, const json_t *event);
} NodeWatcher;

/* Watches the worker at `socket_path` from now on, through its restarts. */
bool node_start(const char *socket_path, const NodeWatcher *watcher, GError **error);
/* In its place in a cluster, where the workers come by node_update. Before any other thread. */
void node_expect_remote(const NodeWatcher *watcher);
/* False on one host. */
bool nodes_are_remote(void);

typedef struct {
    const char *address, *fingerprint;
    int64_t generation;
    bool is_lost;
} NodeContact;
/* Watches that worker of the cluster while it is not lost, and anew after any change. */
void node_update(const char *node_id, const NodeContact *contact);
bool node_is_lost(const char *node_id);

/* Waits until it is being watched and can take calls, and fails at once if it is lost. A NULL id
 * stands for any node. */
bool node_wait_ready(const char *node_id, Deadline deadline, GError **error);
/* In a cluster, waits until each worker that is known is ready or has been found out of reach. */
void node_wait_first_contacts(Deadline deadline);
/* The ids of those that are ready, in order. */
json_t *node_list_ready(void);
/* On one host, once its worker has been reached. */
char *node_local_id(GError **error);
/* All zeros until it has been reached. */
Shape node_default_shape(const char *node_id);
/* Its WorkerProtocol, once it is ready. The second is ERROR_PRECONDITION, and names the feature. */
int64_t node_protocol(const char *node_id);
bool node_require_protocol(const char *node_id, int64_t protocol, const char *feature,
                           GError **error);

/* For a call that uses the connection itself. A node that is no longer ours is ERROR_NOT_FOUND. */
Stream *node_connect(const char *node_id, GError **error);
/* rpc_call, on a connection that is kept for the next. */
json_t *node_request(const char *node_id, const RpcRequest *request, GError **error);
/* The usual case. It takes `params`, and gives up only on a worker that hangs. */
json_t *node_call(const char *node_id, const char *method, json_t *params, GError **error);
/* The same with a call's struct. The second is for a result that is not needed. */
json_t *node_ask(const char *node_id, const char *method, const SandboxCall *call, GError **error);
bool node_tell(const char *node_id, const char *method, const SandboxCall *call, GError **error);
json_t *node_ask_image(const char *node_id, const char *method, const ImageCall *call,
                       GError **error);
