/* The files and names that a mount knows. A function that returns NULL had no memory. */
#pragma once

#include "agent/mount/mount.h"

/* Makes the root. */
bool nodes_init(Nodes *nodes);
void nodes_done(Nodes *nodes);

/* NULL if there is none. */
Node *node_find(const Nodes *nodes, uint64_t id);
uint64_t node_reserve_id(Nodes *nodes);
/* The node of the file with this status, which it takes on. A new one gets `id`, unless that is 0.
 */
Node *node_for(Nodes *nodes, const ShareStat *status, uint64_t id);
void node_free(Nodes *nodes, Node *node);
/* Returns whether the file has changed since the status that it had. */
bool node_set_status(Node *node, const ShareStat *status);
/* For a directory that was copied, as from a backup, and is to count as the same. */
void node_set_identity(Nodes *nodes, Node *node, ShareIdentity identity);
/* True if a notice will come when the file changes. */
bool node_is_trusted(const Node *node);
/* Adds the node as a TARGET, without its identity if `takes_any_file`. */
void node_put_target(FrameWriter *writer, const Node *node, bool takes_any_file);

/* NULL if nothing is known of it. */
Name *name_find(const Node *directory, const char *text);
/* Notes that the name leads to `node`, or with NULL to nothing. */
Name *name_bind(Nodes *nodes, Node *directory, const char *text, Node *node);
void name_free(Nodes *nodes, Name *name);
