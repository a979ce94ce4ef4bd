/* Networks between sandboxes. A network is a name within an organization, and its members reach
 * each other's TCP ports by name. Only the store knows who they are: a gateway asks about each
 * look-up and each connection, so joining changes nothing on a worker. peer_flow.h carries the
 * connections. */
#pragma once

#include "control/sandbox/sandbox.h"

#define NETWORK_PREFIX "net_"

/* On the bus, by network_member_key: that sandbox has left that network. */
#define TOPIC_NETWORK_MEMBER "network-member"
char *network_member_key(const char *network_id, const char *sandbox_id);

typedef struct {
    json_t *row; /* owns what the members point to */
    const char *id, *organization_id, *name;
    json_t *metadata;
    int64_t created_at;
} Network;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Network, codec_free)

/* `metadata` may be NULL. A name that is taken is ERROR_CONFLICT. */
Network *networks_create(const Caller *caller, const char *name, const json_t *metadata,
                         GError **error);
Network *networks_get(const Caller *caller, const char *id_or_name, GError **error);
/* Of Network, newest first. `before_id` is NULL for the start. */
GPtrArray *networks_list(const Caller *caller, const char *before_id, int64_t limit,
                         GError **error);
/* ERROR_CONFLICT while it has members. */
bool networks_delete(const Network *network, GError **error);

/* An array of {sandbox_id, [name], aliases_json}. */
json_t *network_members(const Network *network, GError **error);
/* An array of {id, name, aliases_json}. */
json_t *networks_of(const Sandbox *sandbox, GError **error);

/* `aliases` is a client's array, or NULL. For a member, it replaces those that it had. */
bool network_connect(const Network *network, const Sandbox *sandbox, const json_t *aliases,
                     GError **error);
/* Closes the sandbox's connections through it. */
bool network_disconnect(const Network *network, const char *sandbox_id, GError **error);
/* Inside the transaction of a create: joins spec.networks, and makes those that do not exist. */
bool networks_join_at_create(const Sandbox *draft, GError **error);

typedef struct {
    json_t *row; /* owns what the members point to */
    const char *sandbox_id, *network_id, *network_name;
} Peer;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Peer, codec_free)

/* A sandbox that answers to `name` on a network of the asking one; or ERROR_NOT_FOUND. Of several,
 * it is any that runs. */
Peer *network_find_peer(const char *asking_id, const char *name, GError **error);
/* ERROR_NOT_FOUND unless both are still members. */
bool network_check_peer(const char *asking_id, const Peer *peer, GError **error);
