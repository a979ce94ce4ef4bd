/* The cluster's workers as this replica last read them, and the choice among them. */
#pragma once

#include "base/json.h"

/* On the bus, with an empty key: a worker has come, gone or begun to drain. */
#define TOPIC_NODES "nodes"

/* Reads the nodes, and returns [{id, beat}] of those that have been silent for `silence`. That is
 * measured here, so clocks need not agree, and a time in which the store was down does not count.
 */
json_t *roster_refresh(int64_t silence, GError **error);
int64_t roster_size(void);
bool roster_is_draining(const char *node_id);

typedef enum {
    NODE_READY,
    NODE_DRAINING,
    NODE_UNREACHABLE,
    NODE_LOST,
    NODE_STATE_COUNT
} NodeState;
extern const char *const node_state_names[NODE_STATE_COUNT];
/* As this replica sees it, given what its row says. */
NodeState node_state(const char *node_id, bool is_lost, bool is_draining);

typedef struct {
    int64_t counts[NODE_STATE_COUNT];
    /* In workers: the sum of how full each is, from 0 to 1, of memory or of what it admits. */
    double load;
} RosterSummary;
RosterSummary roster_summarize(void);

typedef struct {
    const char *name;    /* of the image or snapshot that it starts from; or NULL */
    const char *machine; /* the kind of host that its memory needs; or NULL */
    const char *runtime; /* or NULL */
    const char *not_on;  /* a node's id, or NULL */
    int64_t memory_mib;  /* 0 for the default */
    const char *storage; /* of the volumes that it mounts; or NULL */
    int64_t protocol;    /* the least WorkerProtocol */
} Demand;

/* The id of the best worker that is ready and not draining. None is ERROR_CAPACITY. */
char *roster_place(const Demand *demand, GError **error);
bool roster_could_place(const Demand *demand);
/* Any worker that is ready and has this storage of volumes. If all that had it have been removed,
 * the error has this reason. */
#define REASON_STORAGE_GONE "volume_storage_gone"
char *roster_find_storage(const char *storage, GError **error);
/* The one that joined first, of those of this version; on one host, its own. Builds run there. */
char *roster_choose_first(GError **error);
