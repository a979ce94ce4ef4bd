#include "control/network/networks.h"

#include "base/id.h"
#include "control/node/node.h"
#include "model/network/host_name.h"
#include "rpc/egress_methods.h"
#include "store/store.h"

#include <string.h>

#define NETWORKS_MAX 1000 /* of an organization */
#define MEMBERS_MAX 1000
#define MEMBERSHIPS_MAX 16
#define ALIASES_MAX 16

#define LIVE_MEMBERS                                                                               \
    " FROM network_members m JOIN sandboxes s ON s.id = m.sandbox_id AND s.deleted_at IS NULL"
/* An implicit network with no member is as good as gone; its row goes when the next one is made. */
#define IS_ABANDONED                                                                               \
    "(is_implicit = 1 AND NOT EXISTS (SELECT 1" LIVE_MEMBERS " WHERE m.network_id = networks.id))"
#define SELECT_NETWORKS "SELECT * FROM networks WHERE organization_id = $1 AND NOT " IS_ABANDONED

static const Codec network_codec =
    CODEC(Network, FIELD(Network, id), FIELD(Network, organization_id), FIELD(Network, name),
          FIELD_AS(Network, metadata, "metadata_json"), FIELD(Network, created_at));
static const Codec peer_codec =
    CODEC(Peer, FIELD(Peer, sandbox_id), FIELD(Peer, network_id), FIELD(Peer, network_name));

char *network_member_key(const char *network_id, const char *sandbox_id)
{
    return g_strjoin(" ", network_id, sandbox_id, NULL);
}

static Network *find(const char *organization_id, const char *id_or_name, GError **error)
{
    g_autofree char *noun = g_strdup_printf("network: %.128s", id_or_name);
    return codec_new(&network_codec,
                     store_find(noun,
                                SQL(SELECT_NETWORKS " AND (id = $2 OR name = $2)",
                                    SQL_TEXT(organization_id), SQL_TEXT(id_or_name)),
                                error));
}

Network *networks_get(const Caller *caller, const char *id_or_name, GError **error)
{
    return find(caller->organization_id, id_or_name, error);
}

GPtrArray *networks_list(const Caller *caller, const char *before_id, int64_t limit, GError **error)
{
    return codec_list(
        &network_codec,
        store_rows(SQL(SELECT_NETWORKS " AND id < $2 ORDER BY id DESC LIMIT $3",
                       SQL_TEXT(caller->organization_id),
                       SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                   error));
}

static bool check_room(const char *organization_id, const char *name, GError **error)
{
    if (!g_regex_match_simple("^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}\\z", name, 0, 0) ||
        id_is_valid(name, NETWORK_PREFIX))
        return fail_field(error, "name",
                          "a network's name has up to 128 letters, digits, -, _ and dots, starts "
                          "with a letter or digit, and is not an id");
    auto_json json_t *held =
        store_run(SQL("DELETE FROM networks WHERE organization_id = $1 AND " IS_ABANDONED,
                      SQL_TEXT(organization_id)),
                  error)
            ? store_row(SQL("SELECT count(*) AS count, count(CASE WHEN name = $2 THEN 1 END)"
                            " AS namesakes FROM networks WHERE organization_id = $1",
                            SQL_TEXT(organization_id), SQL_TEXT(name)),
                        error)
            : NULL;
    if (json_get_int(held, "namesakes") > 0)
        return fail(error, ERROR_CONFLICT, "there is a network named %s already", name);
    return held &&
           (json_get_int(held, "count") < NETWORKS_MAX ||
            fail(error, ERROR_QUOTA, "the organization may have %d networks", NETWORKS_MAX));
}

/* Inside a transaction. */
static Network *insert(const char *organization_id, const char *name, const json_t *metadata,
                       bool is_implicit, GError **error)
{
    if (!check_room(organization_id, name, error))
        return NULL;
    g_autofree char *id = id_new(NETWORK_PREFIX);
    return codec_new(
        &network_codec,
        store_row(SQL("INSERT INTO networks (id, organization_id, name, metadata_json, is_implicit,"
                      " created_at) VALUES ($1, $2, $3, coalesce($4, '{}'), $5, $6) RETURNING *",
                      SQL_TEXT(id), SQL_TEXT(organization_id), SQL_TEXT(name), SQL_JSON(metadata),
                      SQL_INT(is_implicit), SQL_INT(clock_now())),
                  error));
}

Network *networks_create(const Caller *caller, const char *name, const json_t *metadata,
                         GError **error)
{
    g_autoptr(Transaction) transaction =
        fields_check_metadata(metadata, error)
            ? store_begin_in(caller->organization_id, STORE_DURABLE, error)
            : NULL;
    g_autoptr(Network) network =
        transaction ? insert(caller->organization_id, name, metadata, false, error) : NULL;
    return network && store_commit(transaction, error) ? g_steal_pointer(&network) : NULL;
}

json_t *network_members(const Network *network, GError **error)
{
    return store_rows(SQL("SELECT m.sandbox_id, s.name, m.aliases_json" LIVE_MEMBERS
                          " WHERE m.network_id = $1 ORDER BY m.sandbox_id",
                          SQL_TEXT(network->id)),
                      error);
}

bool networks_delete(const Network *network, GError **error)
{
    g_autoptr(Transaction) transaction =
        store_begin_in(network->organization_id, STORE_DURABLE, error);
    auto_json json_t *members = transaction ? network_members(network, error) : NULL;
    if (json_array_size(members) > 0)
        return fail(error, ERROR_CONFLICT, "the network %s still has %s%s", network->name,
                    json_get_string(json_array_get(members, 0), "sandbox_id"),
                    json_array_size(members) > 1 ? " and others" : "");
    return members &&
           store_run(SQL("DELETE FROM networks WHERE id = $1", SQL_TEXT(network->id)), error) &&
           store_commit(transaction, error);
}

json_t *networks_of(const Sandbox *sandbox, GError **error)
{
    return store_rows(SQL("SELECT n.id, n.name, m.aliases_json FROM network_members m"
                          " JOIN networks n ON n.id = m.network_id WHERE m.sandbox_id = $1"
                          " ORDER BY n.name",
                          SQL_TEXT(sandbox->id)),
                      error);
}

/* In the spelling that a look-up has. */
static json_t *read_aliases(const json_t *aliases, GError **error)
{
    auto_json json_t *names = json_array();
    if (json_array_size(aliases) > ALIASES_MAX) {
        (void)fail_field(error, "aliases", "a member may have %d aliases", ALIASES_MAX);
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(aliases); i++) {
        const char *text = json_string_value(json_array_get(aliases, i));
        g_autofree char *name = text ? peer_name_normalize(text, strlen(text)) : NULL;
        if (!name) {
            (void)fail_field(error, "aliases",
                             "each alias must have 1 to 63 letters, digits, - and _, and no dot");
            return NULL;
        }
        json_array_add_once(names, json_string(name));
    }
    return g_steal_pointer(&names);
}

static bool forget_member(const char *network_id, const char *sandbox_id, GError **error)
{
    return store_run(SQL("DELETE FROM network_members WHERE network_id = $1 AND sandbox_id = $2",
                         SQL_TEXT(network_id), SQL_TEXT(sandbox_id)),
                     error) &&
           store_run(SQL("DELETE FROM network_names WHERE network_id = $1 AND sandbox_id = $2",
                         SQL_TEXT(network_id), SQL_TEXT(sandbox_id)),
                     error);
}

static bool check_may_join(const Network *network, const char *sandbox_id, GError **error)
{
    auto_json json_t *counts = store_find(
        "network",
        SQL("SELECT (SELECT count(*)" LIVE_MEMBERS " WHERE m.network_id = $1) AS members,"
            " (SELECT count(*) FROM network_members WHERE sandbox_id = $2) AS memberships"
            " FROM networks WHERE id = $1",
            SQL_TEXT(network->id), SQL_TEXT(sandbox_id)),
        error);
    if (json_get_int(counts, "members") >= MEMBERS_MAX)
        return fail(error, ERROR_QUOTA, "a network may have %d members", MEMBERS_MAX);
    return counts && (json_get_int(counts, "memberships") < MEMBERSHIPS_MAX ||
                      fail(error, ERROR_QUOTA, "a sandbox may be on %d networks", MEMBERSHIPS_MAX));
}

/* Inside a transaction. */
static bool join(const Network *network, const Sandbox *sandbox, const json_t *given,
                 GError **error)
{
    auto_json json_t *aliases = read_aliases(given, error);
    if (!aliases || !forget_member(network->id, sandbox->id, error) ||
        !check_may_join(network, sandbox->id, error) ||
        !store_run(SQL("INSERT INTO network_members (network_id, sandbox_id, aliases_json)"
                       " VALUES ($1, $2, $3)",
                       SQL_TEXT(network->id), SQL_TEXT(sandbox->id), SQL_JSON(aliases)),
                   error))
        return false;
    auto_json json_t *names = json_copy(aliases);
    const char *own = sandbox->spec.name;
    g_autofree char *label = own ? peer_name_normalize(own, strlen(own)) : NULL;
    json_array_add_once(names, json_string(sandbox->id));
    if (label)
        json_array_add_once(names, json_string(label));
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!store_run(SQL("INSERT INTO network_names (network_id, name, sandbox_id)"
                           " VALUES ($1, $2, $3)",
                           SQL_TEXT(network->id),
                           SQL_TEXT(json_string_value(json_array_get(names, i))),
                           SQL_TEXT(sandbox->id)),
                       error))
            return false;
    return true;
}

/* A gateway lives as long as its VMM, so it may be of a release that knows of no peers. */
static bool check_gateway(const Sandbox *sandbox, GError **error)
{
    if (!node_require_protocol(sandbox->node_id, PROTOCOL_0_2, "networks", error))
        return false;
    auto_json json_t *stats = state_has_vmm(sandbox->state)
                                  ? node_ask(sandbox->node_id, WORKER_SANDBOX_NETWORK_STATS,
                                             &(SandboxCall){sandbox->id}, NULL)
                                  : NULL;
    return !json_get_bool(stats, "net_gateway_reachable") || json_get_bool(stats, "knows_peers") ||
           fail(error, ERROR_PRECONDITION,
                "the sandbox's gateway is too old for networks; suspend and wake it");
}

bool network_connect(const Network *network, const Sandbox *sandbox, const json_t *aliases,
                     GError **error)
{
    /* An operator also sees sandboxes that are not the organization's. */
    if (!g_str_equal(network->organization_id, sandbox->organization_id))
        return fail(error, ERROR_FORBIDDEN, "the sandbox belongs to another organization");
    g_autoptr(Transaction) transaction =
        check_gateway(sandbox, error)
            ? store_begin_in(network->organization_id, STORE_DURABLE, error)
            : NULL;
    return transaction && join(network, sandbox, aliases, error) &&
           store_commit(transaction, error);
}

bool network_disconnect(const Network *network, const char *sandbox_id, GError **error)
{
    g_autoptr(Transaction) transaction =
        store_begin_in(network->organization_id, STORE_DURABLE, error);
    auto_json json_t *member = transaction
                                   ? store_find("member of this network",
                                                SQL("SELECT sandbox_id FROM network_members"
                                                    " WHERE network_id = $1 AND sandbox_id = $2",
                                                    SQL_TEXT(network->id), SQL_TEXT(sandbox_id)),
                                                error)
                                   : NULL;
    if (!member || !forget_member(network->id, sandbox_id, error))
        return false;
    g_autofree char *key = network_member_key(network->id, sandbox_id);
    store_notify(TOPIC_NETWORK_MEMBER, key);
    return store_commit(transaction, error);
}

static bool join_as_asked(const Sandbox *draft, const json_t *asked, GError **error)
{
    const char *name = NULL;
    json_t *aliases = NULL;
    if (!json_read_string(asked, "name", JSON_REQUIRED, &name, error) ||
        !json_read_array(asked, "aliases", JSON_OPTIONAL, &aliases, error))
        return false;
    g_autoptr(GError) miss = NULL;
    g_autoptr(Network) network = find(draft->organization_id, name, &miss);
    if (error_is(miss, ERROR_NOT_FOUND) && !id_is_valid(name, NETWORK_PREFIX))
        network = insert(draft->organization_id, name, NULL, true, error);
    else if (miss)
        g_propagate_error(error, g_steal_pointer(&miss));
    return network && join(network, draft, aliases, error);
}

bool networks_join_at_create(const Sandbox *draft, GError **error)
{
    const json_t *asked = draft->spec.networks;
    if (json_array_size(asked) > MEMBERSHIPS_MAX)
        return fail_field(error, "networks", "a sandbox may be on %d networks", MEMBERSHIPS_MAX);
    for (size_t i = 0; i < json_array_size(asked); i++)
        if (!join_as_asked(draft, json_array_get(asked, i), error))
            return fail_prefix(error, "`networks[%zu]`", i);
    return true;
}

Peer *network_find_peer(const char *asking_id, const char *name, GError **error)
{
    return codec_new(
        &peer_codec,
        store_find("peer",
                   SQL("SELECT a.sandbox_id, n.id AS network_id, n.name AS network_name"
                       " FROM network_members m JOIN networks n ON n.id = m.network_id"
                       " JOIN network_names a ON a.network_id = m.network_id AND a.name = $2"
                       " JOIN sandboxes s ON s.id = a.sandbox_id AND s.deleted_at IS NULL"
                       " WHERE m.sandbox_id = $1 ORDER BY s.state = 'running' DESC,"
                       " s.state = 'stopped', random() LIMIT 1",
                       SQL_TEXT(asking_id), SQL_TEXT(name)),
                   error));
}

bool network_check_peer(const char *asking_id, const Peer *peer, GError **error)
{
    auto_json json_t *both =
        store_find("peer",
                   SQL("SELECT m.network_id FROM network_members m JOIN network_members p"
                       " ON p.network_id = m.network_id"
                       " WHERE m.network_id = $1 AND m.sandbox_id = $2 AND p.sandbox_id = $3",
                       SQL_TEXT(peer->network_id), SQL_TEXT(asking_id), SQL_TEXT(peer->sandbox_id)),
                   error);
    return both != NULL;
}
