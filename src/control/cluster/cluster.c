#include "control/cluster/cluster.h"
#include "control/egress/authority.h"

#include "base/id.h"
#include "base/log.h"
#include "cluster/bucket.h"
#include "cluster/peer.h"
#include "cluster/role_keys.h"
#include "cluster/settings.h"
#include "control/node/archives.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "rpc/cluster_methods.h"
#include "rpc/rpc.h"
#include "store/replica.h"
#include "store/store.h"

#include <netdb.h>
#include <string.h>

#define KEYS_ID "cluster"
#define ADDRESS_LENGTH_MAX 300
/* All that a stranger may send, and for how long it may take. */
#define JOIN_BYTES_MAX 1024
#define JOIN_TIMEOUT SECONDS(10)

#define INFO_TIMEOUT SECONDS(10)
#define COUNT_ON_NODE                                                                              \
    "SELECT count(*) AS sandbox_count FROM sandboxes WHERE deleted_at IS NULL"                     \
    " AND state <> 'failed' AND node_id ="
#define SELECT_NODES                                                                               \
    "SELECT *, (" COUNT_ON_NODE " nodes.id) AS sandbox_count FROM nodes"                           \
    " WHERE is_removed = 0"

static GRegex *digest_pattern;

static void configure_bucket(const char *data_key)
{
    const ClusterSettings *settings = &cluster_settings;
    auto_json json_t *bucket =
        json_pack("{s:s, s:s, s:s*, s:s*, s:s}", "url", settings->s3_url, "region",
                  settings->s3_region, "access_key", settings->s3_access_key, "secret_key",
                  settings->s3_secret_key, "data_key", data_key);
    bucket_configure(bucket);
}

/* Every replica has the same: of those that start at once, one wins. */
static bool load_keys(GError **error)
{
    g_autofree char *identity = peer_make_identity(error);
    if (!identity)
        return false;
    g_autofree char *fresh_key = random_hex(DATA_KEY_SIZE);
    auto_json json_t *fresh = json_pack("{s:s, s:s}", "identity", identity, "data_key", fresh_key);
    auto_json json_t *keys = authority_keep_keys(KEYS_ID, fresh, error);
    if (keys)
        configure_bucket(json_get_string(keys, "data_key"));
    return keys && peer_use_identity(json_get_string(keys, "identity"), error);
}

static bool fail_removed(GError **error)
{
    return fail(error, ERROR_FORBIDDEN,
                "this worker was removed from the cluster; `space reset` lets it join anew");
}

static bool admit(const char *node_id, const char *fingerprint, GError **error)
{
    if (!id_is_valid(node_id, "node_"))
        return fail(error, ERROR_INVALID, "`node_id` is malformed");
    auto_json json_t *row =
        store_row(SQL("INSERT INTO nodes (id, fingerprint, created_at) VALUES ($1, $2, $3)"
                      " ON CONFLICT (id) DO UPDATE SET beat = nodes.beat"
                      " RETURNING fingerprint, is_removed",
                      SQL_TEXT(node_id), SQL_TEXT(fingerprint), SQL_INT(clock_now())),
                  error);
    if (row && !g_str_equal(json_get_string(row, "fingerprint"), fingerprint))
        return fail(error, ERROR_FORBIDDEN, "a worker with another key has joined as %s", node_id);
    return row && (!json_get_int(row, "is_removed") || fail_removed(error));
}

static json_t *join(RpcCall *call, GError **error)
{
    const char *fingerprint = call->context;
    if (!peer_check_proof(json_get_string(call->params, "proof"), "worker", fingerprint, error) ||
        !admit(json_get_string(call->params, "node_id"), fingerprint, error))
        return NULL;
    g_autofree char *proof = peer_proof("api", fingerprint);
    return json_pack("{s:s}", "proof", proof);
}

static char *address_of(const RpcCall *call)
{
    const char *given = json_get_string(call->params, "address");
    if (given)
        return g_strndup(given, ADDRESS_LENGTH_MAX);
    const char *port = json_get_string(call->params, "port");
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    char host[NI_MAXHOST] = "";
    getpeername(stream_fd(call->connection), (struct sockaddr *)&peer, &size);
    getnameinfo((struct sockaddr *)&peer, size, host, sizeof host, NULL, 0, NI_NUMERICHOST);
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%.5s" : "%s:%.5s", host, port ? port : "");
}

/* Those that have gone to another worker, or were deleted, while this one was away. */
static json_t *find_stale(const char *node_id, const json_t *ids, GError **error)
{
    auto_json json_t *stale = json_array();
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        auto_json json_t *row =
            store_row(SQL("SELECT id, generation, deleted_at FROM sandboxes WHERE id = $1"
                          " AND (node_id <> $2 OR deleted_at IS NOT NULL)",
                          SQL_TEXT(id), SQL_TEXT(node_id)),
                      error);
        if (!row)
            return NULL;
        json_int_t generation =
            json_get_int(row, "deleted_at") ? INT32_MAX : json_get_int(row, "generation");
        if (json_object_size(row) > 0)
            json_array_append_new(
                stale, sandbox_call_encode(&(SandboxCall){id, .generation = generation}));
    }
    return g_steal_pointer(&stale);
}

static json_t *note_beat(const RpcCall *call, GError **error)
{
    const json_t *info = json_object_get(call->params, "info");
    const char *seed = json_get_string(info, "seed_image");
    if (seed && !g_regex_match(digest_pattern, seed, 0, NULL))
        seed = NULL;
    auto_json json_t *row = store_find(
        "worker",
        SQL("UPDATE nodes SET beat = beat + 1, seen_at = $2, info_json = $3,"
            " seed_image = $4 WHERE fingerprint = $1"
            " RETURNING id, address, seed_image, is_lost, is_leaving, is_removed",
            SQL_TEXT(call->context), SQL_INT(clock_now()), SQL_JSON(info), SQL_TEXT(seed)),
        error);
    if (json_get_int(row, "is_removed"))
        fail_removed(error);
    else if (json_get_int(row, "is_lost") && !json_object_get(call->params, "sandboxes"))
        error_set(error, ERROR_CONFLICT, "the lease has ended");
    else
        return g_steal_pointer(&row);
    return NULL;
}

static bool note_contact(const json_t *row, const char *address, bool is_leaving, GError **error)
{
    if (!json_get_int(row, "is_lost") && json_get_int(row, "is_leaving") == is_leaving &&
        g_strcmp0(json_get_string(row, "address"), address) == 0)
        return true;
    const char *id = json_get_string(row, "id");
    log_info("the worker %s is at %s%s", id, address, is_leaving ? ", and is leaving" : "");
    store_notify(TOPIC_NODES, "");
    return store_run(
        SQL("UPDATE nodes SET is_lost = 0, address = $2, is_leaving = $3 WHERE id = $1",
            SQL_TEXT(id), SQL_TEXT(address), SQL_INT(is_leaving)),
        error);
}

static bool note_seed(const json_t *row, GError **error)
{
    g_autofree char *name = archives_name(NULL, json_get_string(row, "seed_image"));
    return !name || archives_note_copy(json_get_string(row, "id"), name, error);
}

/* Only if it has still not been heard of. */
static bool declare_lost(const json_t *node, GError **error)
{
    const char *id = json_get_string(node, "id");
    auto_json json_t *row =
        store_row(SQL("UPDATE nodes SET is_lost = 1, generation = generation + 1"
                      " WHERE id = $1 AND beat = $2 AND is_lost = 0 RETURNING id",
                      SQL_TEXT(id), SQL_INT(json_get_int(node, "beat"))),
                  error);
    if (json_object_size(row) > 0) {
        log_warning("the worker %s is lost", id);
        store_notify(TOPIC_NODES, "");
    }
    return row != NULL;
}

/* Half a lease more than the worker has gives it time to pause its guests. */
bool cluster_find_lost(GError **error)
{
    auto_json json_t *silent = roster_refresh(cluster_lease() * 3 / 2, error);
    for (size_t i = 0; i < json_array_size(silent); i++)
        if (!declare_lost(json_array_get(silent, i), error))
            return false;
    return silent != NULL;
}

bool cluster_set_draining(const char *node_id, bool is_draining, GError **error)
{
    auto_json json_t *row = store_find(
        "node",
        SQL("UPDATE nodes SET is_draining = $2 WHERE id = $1 AND is_removed = 0 RETURNING id",
            SQL_TEXT(node_id), SQL_INT(is_draining)),
        error);
    store_notify(TOPIC_NODES, "");
    /* The caller's next create must not get ahead of that news. */
    if (row)
        cluster_find_lost(NULL);
    return row != NULL;
}

/* One that has not failed, or an empty object. */
static json_t *find_sandbox_on(const char *node_id, GError **error)
{
    return store_row(SQL("SELECT id FROM sandboxes WHERE node_id = $1 AND deleted_at IS NULL"
                         " AND state <> 'failed' LIMIT 1",
                         SQL_TEXT(node_id)),
                     error);
}

bool cluster_remove(const char *node_id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *row =
        transaction ? store_find("node",
                                 SQL("UPDATE nodes SET is_removed = 1, is_draining = 1"
                                     " WHERE id = $1 AND is_removed = 0 RETURNING is_lost",
                                     SQL_TEXT(node_id)),
                                 error)
                    : NULL;
    auto_json json_t *left = row ? find_sandbox_on(node_id, error) : NULL;
    if (json_object_size(left) > 0 && !json_get_int(row, "is_lost"))
        return fail(error, ERROR_CONFLICT, "the node still has sandboxes; drain it first");
    store_notify(TOPIC_NODES, "");
    return left && store_commit(transaction, error);
}

/* It may never come back, so all that it has must be in the bucket, and what can move must have. */
static bool may_leave(const char *node_id)
{
    auto_json json_t *left = store_row(
        SQL("SELECT id FROM sandboxes s WHERE node_id = $1 AND deleted_at IS NULL"
            " AND state <> 'failed' AND (is_archived = 0 OR EXISTS (SELECT 1 FROM operations"
            " WHERE sandbox_id = s.id AND completed_at IS NULL) OR ($2 = 1 AND NOT EXISTS"
            " (SELECT 1 FROM volume_mounts WHERE sandbox_id = s.id))) LIMIT 1",
            SQL_TEXT(node_id),
            SQL_INT(roster_could_place(
                &(Demand){.not_on = node_id, .protocol = node_protocol(node_id)}))),
        NULL);
    return left && json_object_size(left) == 0;
}

static json_t *heartbeat(RpcCall *call, GError **error)
{
    const json_t *ids = json_object_get(call->params, "sandboxes");
    bool is_leaving = json_get_bool(call->params, "is_leaving");
    g_autofree char *address = address_of(call);
    /* If a power cut undid a return, its sandboxes could be started elsewhere as they run. Any
     * other beat touches only the worker's own row. */
    g_autoptr(Transaction) transaction =
        ids ? store_begin(STORE_DURABLE, error) : store_begin_in(replica_id(), STORE_LAZY, error);
    auto_json json_t *row = transaction ? note_beat(call, error) : NULL;
    const char *id = json_get_string(row, "id");
    auto_json json_t *stale = row ? find_stale(id, ids, error) : NULL;
    if (!stale || (ids && !note_seed(row, error)) ||
        !note_contact(row, address, is_leaving, error) || !store_commit(transaction, error))
        return NULL;
    /* Not at the first asking, since a sandbox may be placed there until the news has spread. */
    return json_pack("{s:I, s:o, s:O, s:b}", "lease_ms",
                     (json_int_t)(cluster_lease() / MILLISECONDS(1)), "bucket", bucket_settings(),
                     "stale", stale, "may_leave",
                     is_leaving && json_get_int(row, "is_leaving") && may_leave(id));
}

static bool is_member(const char *fingerprint)
{
    auto_json json_t *row =
        store_row(SQL("SELECT id FROM nodes WHERE fingerprint = $1", SQL_TEXT(fingerprint)), NULL);
    return json_object_size(row) > 0;
}

/* A stranger gets one small call. */
static void serve_worker(Stream *connection, const char *fingerprint)
{
    static const RpcMethod methods[] = {
        {API_NODE_JOIN, join}, {API_NODE_HEARTBEAT, heartbeat}, {0}};
    const RpcMethod *const tables[] = {methods, NULL};
    if (!is_member(fingerprint)) {
        rpc_serve_call(connection, tables, (void *)fingerprint,
                       (RpcLimit){JOIN_BYTES_MAX, deadline_in(JOIN_TIMEOUT)});
        if (!is_member(fingerprint))
            return;
    }
    rpc_serve_connection(connection, tables, (void *)fingerprint);
}

bool cluster_start(int listener, GError **error)
{
    digest_pattern = g_regex_new("^sha256:[0-9a-f]{64}\\z", 0, 0, NULL);
    return load_keys(error) && role_keys_start(error) && archives_start_collecting(error) &&
           peer_serve(listener, serve_worker, error);
}

/* One host has no row, so this makes up the same. */
static json_t *describe_local(GError **error)
{
    g_autofree char *id = roster_choose_first(error);
    json_t *row = id ? store_row(SQL(COUNT_ON_NODE " $1", SQL_TEXT(id)), error) : NULL;
    if (!row)
        return NULL;
    RpcRequest ask = {WORKER_NODE_INFO, NULL, deadline_in(INFO_TIMEOUT)};
    json_object_set_new(row, "id", json_string(id));
    json_object_set_new(row, "info_json", node_request(id, &ask, NULL));
    return json_pack("[o]", row);
}

json_t *cluster_list_nodes(const char *after_id, int64_t limit, GError **error)
{
    if (!nodes_are_remote())
        return describe_local(error);
    return store_rows(SQL(SELECT_NODES " AND id > $1 ORDER BY id LIMIT $2",
                          SQL_TEXT(after_id ? after_id : ""), SQL_INT(limit)),
                      error);
}

json_t *cluster_get_node(const char *node_id, GError **error)
{
    return store_find("node", SQL(SELECT_NODES " AND id = $1", SQL_TEXT(node_id)), error);
}
