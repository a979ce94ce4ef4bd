#include "control/node/roster.h"

#include "base/cleanup.h"
#include "cluster/settings.h"
#include "control/node/node.h"
#include "model/host_kind.h"
#include "store/store.h"

#define FINALISTS 4
#define DEFAULT_MEMORY_MIB 1024
/* Below these a worker is likely to refuse. */
#define LOW_MEMORY_MIB 1024
#define LOW_DISK_MIB 2048
/* A score is minus the worker's load: its guests' memory as a share of its own. Then: */
#define WARM_BONUS 0.5
#define CACHED_BONUS 0.25
#define LOW_PENALTY 100.0
#define RUNTIME_PENALTY 1000.0

typedef struct {
    const char *id; /* interned, as are the next three */
    const char *machine, *runtime, *storage;
    int64_t beat, protocol;
    Deadline heard_at;
    bool is_draining, is_low, is_removed, is_lost;
    int64_t total_mib, committed_mib; /* the latter with what we have placed since its last beat */
    double load;
    json_t *warm;
} Member;

static GMutex lock;
static GTree *members; /* by id */

static Member *member_for(const char *id)
{
    if (!members)
        members = g_tree_new((GCompareFunc)g_strcmp0);
    Member *member = g_tree_lookup(members, id);
    if (!member) {
        member = g_memdup2(&(Member){g_intern_string(id), .beat = -1}, sizeof *member);
        g_tree_insert(members, (void *)member->id, member);
    }
    return member;
}

static void take_info(Member *member, const json_t *info)
{
    const json_t *memory = json_object_get(info, "memory");
    member->machine = g_intern_string(host_kind_get(info));
    member->runtime = g_intern_string(json_get_string(info, "runtime"));
    member->storage = g_intern_string(json_get_string(info, "volume_storage"));
    member->protocol = json_get_int(info, "protocol");
    member->total_mib = MAX(json_get_int(memory, "total_mib"), 1);
    member->committed_mib = json_get_int(memory, "committed_mib");
    member->is_low = json_get_int(memory, "available_mib") < LOW_MEMORY_MIB ||
                     json_get_int(json_object_get(info, "disk"), "free_mib") < LOW_DISK_MIB;
    int64_t limit_mib = json_get_int(memory, "limit_mib") ?: INT64_MAX;
    member->load =
        MAX(1 - (double)json_get_int(memory, "available_mib") / (double)member->total_mib,
            (double)member->committed_mib / (double)limit_mib);
    json_decref(member->warm);
    member->warm = json_deep_copy(json_object_get(info, "warm"));
}

/* Returns when it was last heard of. */
static Deadline take_row(const json_t *row, bool is_after_gap)
{
    SCOPE_LOCK(&lock);
    Member *member = member_for(json_get_string(row, "id"));
    bool has_beaten = member->beat != json_get_int(row, "beat");
    member->beat = json_get_int(row, "beat");
    member->is_draining = json_get_int(row, "is_draining") || json_get_int(row, "is_leaving");
    member->is_removed = json_get_int(row, "is_removed");
    member->is_lost = json_get_int(row, "is_lost");
    if (has_beaten)
        take_info(member, json_object_get(row, "info_json"));
    if (has_beaten || is_after_gap)
        member->heard_at = deadline_in(0);
    return member->heard_at;
}

json_t *roster_refresh(int64_t silence, GError **error)
{
    static GMutex reading; /* so that an older reading never replaces a newer one */
    static Deadline last_read_at;
    SCOPE_LOCK(&reading);
    auto_json json_t *rows = store_rows(SQL("SELECT * FROM nodes"), error);
    Deadline now = deadline_in(0);
    bool is_after_gap = now - last_read_at > silence / 2;
    last_read_at = rows ? now : 0;
    json_t *silent = rows ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        NodeContact contact = {json_get_string(row, "address"), json_get_string(row, "fingerprint"),
                               json_get_int(row, "generation"), json_get_int(row, "is_lost")};
        if (now - take_row(row, is_after_gap) > silence && !contact.is_lost)
            json_array_append(silent, row);
        /* One that has only just joined is not lost, but awaited. */
        if (contact.address)
            node_update(json_get_string(row, "id"), &contact);
    }
    return silent;
}

const char *const node_state_names[] = {[NODE_READY] = "ready",
                                        [NODE_DRAINING] = "draining",
                                        [NODE_UNREACHABLE] = "unreachable",
                                        [NODE_LOST] = "lost"};

NodeState node_state(const char *node_id, bool is_lost, bool is_draining)
{
    if (is_lost)
        return NODE_LOST;
    if (!node_wait_ready(node_id, 0, NULL))
        return NODE_UNREACHABLE;
    return is_draining ? NODE_DRAINING : NODE_READY;
}

int64_t roster_size(void)
{
    SCOPE_LOCK(&lock);
    return members ? g_tree_nnodes(members) : 0;
}

RosterSummary roster_summarize(void)
{
    RosterSummary summary = {0};
    SCOPE_LOCK(&lock);
    for (GTreeNode *entry = members ? g_tree_node_first(members) : NULL; entry;
         entry = g_tree_node_next(entry)) {
        const Member *member = g_tree_node_value(entry);
        if (member->is_removed)
            continue;
        summary.counts[node_state(member->id, member->is_lost, member->is_draining)]++;
        summary.load += member->is_lost ? 0 : member->load;
    }
    return summary;
}

bool roster_is_draining(const char *node_id)
{
    SCOPE_LOCK(&lock);
    const Member *member = members ? g_tree_lookup(members, node_id) : NULL;
    return member && member->is_draining;
}

/* A 0.1 worker cannot sign with keys that expire. */
static int64_t least_protocol(const Demand *demand)
{
    return MAX(demand->protocol, cluster_settings.s3_credentials ? PROTOCOL_0_2 : PROTOCOL_0_1);
}

static bool is_eligible(const Member *member, const Demand *demand)
{
    return !member->is_draining && g_strcmp0(member->id, demand->not_on) != 0 &&
           (!demand->machine || host_kind_fits(demand->machine, member->machine)) &&
           (!demand->storage || g_strcmp0(demand->storage, member->storage) == 0) &&
           member->protocol >= least_protocol(demand) && node_wait_ready(member->id, 0, NULL);
}

static double score_of(const Member *member, const Demand *demand)
{
    bool is_warm = demand->name && json_get_int(member->warm, demand->name) > 0;
    bool may_lack_runtime = demand->runtime && g_strcmp0(demand->runtime, member->runtime) != 0;
    return is_warm * WARM_BONUS - member->is_low * LOW_PENALTY -
           may_lack_runtime * RUNTIME_PENALTY -
           (double)member->committed_mib / (double)member->total_mib;
}

typedef struct {
    const char *id; /* NULL for an empty place */
    double score;
} Finalist;

/* Best first; of equals, the older. */
static void find_finalists(const Demand *demand, Finalist best[FINALISTS])
{
    SCOPE_LOCK(&lock);
    for (GTreeNode *entry = members ? g_tree_node_first(members) : NULL; entry;
         entry = g_tree_node_next(entry)) {
        const Member *member = g_tree_node_value(entry);
        Finalist next = {member->id, score_of(member, demand)};
        const Finalist *worst = &best[FINALISTS - 1];
        if ((worst->id && next.score <= worst->score) || !is_eligible(member, demand))
            continue;
        size_t place = FINALISTS - 1;
        for (; place > 0 && (!best[place - 1].id || best[place - 1].score < next.score); place--)
            best[place] = best[place - 1];
        best[place] = next;
    }
}

#define HAS_COPY(node) "(SELECT node_id FROM copies WHERE name = $1 AND node_id = " node ")"

/* With IN, PostgreSQL may read the row of every worker that has the name. */
static bool favor_cached(const char *name, Finalist best[FINALISTS], GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT " HAS_COPY("$2") " AS a, " HAS_COPY("$3") " AS b, " HAS_COPY(
                          "$4") " AS c, " HAS_COPY("$5") " AS d",
                      SQL_TEXT(name), SQL_TEXT(best[0].id), SQL_TEXT(best[1].id),
                      SQL_TEXT(best[2].id), SQL_TEXT(best[3].id)),
                  error);
    for (size_t i = 0; i < FINALISTS; i++)
        best[i].score += json_object_get(row, (char[]){(char)('a' + i), '\0'}) ? CACHED_BONUS : 0;
    return row != NULL;
}

static void charge(const char *id, const Demand *demand)
{
    SCOPE_LOCK(&lock);
    Member *member = member_for(id);
    member->committed_mib += demand->memory_mib ? demand->memory_mib : DEFAULT_MEMORY_MIB;
    json_t *ready = demand->name ? json_object_get(member->warm, demand->name) : NULL;
    json_integer_set(ready, json_integer_value(ready) - 1);
}

static void set_none_fits(const Demand *demand, GError **error)
{
    error_set(error, ERROR_CAPACITY, "no worker is ready to take it%s%s%s%s",
              least_protocol(demand) > PROTOCOL_0_1 ? "; it needs one of version 0.2 or later" : "",
              demand->storage ? "; it needs one that has its volumes" : "",
              demand->machine ? "; its memory needs a host of the kind " : "",
              demand->machine ? demand->machine : "");
    error_add_detail(error, "reason", "no_compatible_node");
}

char *roster_place(const Demand *demand, GError **error)
{
    Finalist best[FINALISTS] = {0};
    find_finalists(demand, best);
    if (!best[0].id)
        set_none_fits(demand, error);
    if (!best[0].id || (demand->name && best[1].id && !favor_cached(demand->name, best, error)))
        return NULL;
    const Finalist *winner = best;
    for (size_t i = 1; i < FINALISTS && best[i].id; i++)
        if (best[i].score > winner->score)
            winner = &best[i];
    charge(winner->id, demand);
    return g_strdup(winner->id);
}

bool roster_could_place(const Demand *demand)
{
    Finalist best[FINALISTS] = {0};
    find_finalists(demand, best);
    return best[0].id != NULL;
}

char *roster_find_storage(const char *storage, GError **error)
{
    if (!nodes_are_remote())
        return node_local_id(error);
    SCOPE_LOCK(&lock);
    bool is_expected = !members;
    for (GTreeNode *entry = members ? g_tree_node_first(members) : NULL; entry;
         entry = g_tree_node_next(entry)) {
        const Member *member = g_tree_node_value(entry);
        if (member->is_removed || g_strcmp0(member->storage, storage) != 0)
            continue;
        if (node_wait_ready(member->id, 0, NULL))
            return g_strdup(member->id);
        is_expected = true;
    }
    error_set(error, is_expected ? ERROR_UNAVAILABLE : ERROR_PRECONDITION,
              "no worker that has the volume's files is %s",
              is_expected ? "ready" : "in the cluster");
    if (!is_expected)
        error_add_detail(error, "reason", REASON_STORAGE_GONE);
    return NULL;
}

char *roster_choose_first(GError **error)
{
    if (!nodes_are_remote())
        return node_local_id(error);
    const Demand builder = {.protocol = PROTOCOL_LATEST};
    SCOPE_LOCK(&lock);
    for (GTreeNode *entry = members ? g_tree_node_first(members) : NULL; entry;
         entry = g_tree_node_next(entry))
        if (is_eligible(g_tree_node_value(entry), &builder))
            return g_strdup(g_tree_node_key(entry));
    set_none_fits(&builder, error);
    return NULL;
}
