#include "control/audit/chain.h"

#include "base/clock.h"
#include "control/seal/seal.h"
#include "store/store.h"

#define FORMAT_VERSION 1
#define HASH_SIZE 65
#define FAULT_SIZE 160
#define BATCH 500

/* A place in the chain: just after the record with this number and hash. */
typedef struct {
    int64_t sequence;
    char hash[HASH_SIZE];
    /* Of the records up to here that are not surplus: how many, and the last one's hash. */
    int64_t regular_count;
    char regular_hash[HASH_SIZE];
} Link;

typedef struct {
    const char *organization_id;
    Link base, head; /* before the oldest record, and after the newest */
    Link thinned;    /* before it, surplus records are gone; never before `base` */
    char fault[FAULT_SIZE];
} Chain;

typedef struct {
    Chain chain;
    Link place;
    ChainAnchor anchor;
    bool has_met_anchor;
} Verification;

static void set_fault(Chain *chain, const char *what, int64_t sequence)
{
    if (!chain->fault[0])
        g_snprintf(chain->fault, sizeof chain->fault, "record %" PRId64 " %s", sequence, what);
}

static void copy_hash(char hash[HASH_SIZE], const json_t *object, const char *key)
{
    const char *text = json_get_string(object, key);
    g_strlcpy(hash, text ? text : "", HASH_SIZE);
}

static void link_advance(Link *link, const json_t *row)
{
    link->sequence = json_get_int(row, "sequence");
    copy_hash(link->hash, row, "hash");
    if (json_get_int(row, "is_surplus"))
        return;
    link->regular_count++;
    copy_hash(link->regular_hash, row, "hash");
}

static int64_t surplus_count(const Link *link)
{
    return link->sequence - link->regular_count;
}

static Link link_from_json(const json_t *json)
{
    Link link = {json_get_int(json, "sequence"),
                 .regular_count = json_get_int(json, "regular_count")};
    copy_hash(link.hash, json, "hash");
    copy_hash(link.regular_hash, json, "regular_hash");
    return link;
}

static json_t *link_to_json(const Link *link)
{
    return json_pack("{s:I, s:o, s:I, s:o}", "sequence", (json_int_t)link->sequence, "hash",
                     json_text(link->hash), "regular_count", (json_int_t)link->regular_count,
                     "regular_hash", json_text(link->regular_hash));
}

static char *hash_row(const Chain *chain, const Link *before, const json_t *row)
{
    auto_json json_t *parts =
        json_pack("[i, s, s, s, I]", FORMAT_VERSION, before->hash, before->regular_hash,
                  chain->organization_id, (json_int_t)before->sequence + 1);
    static const char *const columns[] = {"record_id", "sandbox_id", "kind",        "recorded_at",
                                          "body",      "is_surplus", "surplus_hash"};
    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        json_array_append(parts, json_object_get(row, columns[i]));
    g_autofree char *text = json_format(parts);
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

/* `newest` is the newest row from before `stored`, the chain's row, was read. */
static Chain chain_from_rows(const char *organization_id, const json_t *stored,
                             const json_t *newest)
{
    const char *sealed = json_get_string(stored, "ends_sealed");
    auto_json json_t *ends = sealed ? unseal_json(sealed, organization_id, NULL) : NULL;
    Chain chain = {organization_id, link_from_json(json_object_get(ends, "base")),
                   link_from_json(json_object_get(ends, "head")),
                   link_from_json(json_object_get(ends, "thinned"))};
    if (json_get_string(ends, "fault"))
        g_strlcpy(chain.fault, json_get_string(ends, "fault"), sizeof chain.fault);
    if (!ends && (sealed || json_object_size(newest) > 0))
        g_strlcpy(chain.fault, "the chain's seal was changed or removed", sizeof chain.fault);
    if (json_get_int(newest, "sequence") > chain.head.sequence) {
        set_fault(&chain, "was added from outside", chain.head.sequence + 1);
        link_advance(&chain.head, newest);
    }
    return chain;
}

static json_t *find_newest(const char *organization_id, GError **error)
{
    return store_row(SQL("SELECT sequence, hash, is_surplus FROM audit_records"
                         " WHERE organization_id = $1 ORDER BY sequence DESC LIMIT 1",
                         SQL_TEXT(organization_id)),
                     error);
}

static bool chain_read(const char *organization_id, Chain *ret, GError **error)
{
    auto_json json_t *newest = find_newest(organization_id, error);
    auto_json json_t *stored =
        newest ? store_row(SQL("SELECT ends_sealed FROM audit_chains WHERE id = $1",
                               SQL_TEXT(organization_id)),
                           error)
               : NULL;
    if (stored)
        *ret = chain_from_rows(organization_id, stored, newest);
    return stored != NULL;
}

Transaction *chain_begin(const char *organization_id, StoreDurability durability, GError **error)
{
    g_autofree char *scope = g_strconcat("audit of ", organization_id, NULL);
    return store_begin_in(scope, durability, error);
}

static bool chain_lock(const char *organization_id, Chain *ret, GError **error)
{
    return store_run(SQL("INSERT INTO audit_chains (id) VALUES ($1)"
                         " ON CONFLICT (id) DO UPDATE SET ends_sealed = audit_chains.ends_sealed",
                         SQL_TEXT(organization_id)),
                     error) &&
           chain_read(organization_id, ret, error);
}

static bool chain_save(const Chain *chain, GError **error)
{
    auto_json json_t *ends = json_pack("{s:o, s:o, s:o, s:s}", "base", link_to_json(&chain->base),
                                       "head", link_to_json(&chain->head), "thinned",
                                       link_to_json(&chain->thinned), "fault", chain->fault);
    g_autofree char *sealed = seal_json(ends, chain->organization_id, error);
    return sealed && store_run(SQL("UPDATE audit_chains SET ends_sealed = $2 WHERE id = $1",
                                   SQL_TEXT(chain->organization_id), SQL_TEXT(sealed)),
                               error);
}

static bool append_one(Chain *chain, const json_t *record, bool is_surplus, GError **error)
{
    Link *head = &chain->head;
    const char *record_id = json_get_string(record, "record_id");
    const char *sandbox_id = json_get_string(record, "sandbox_id");
    const char *kind = json_get_string(record, "kind");
    const char *surplus_hash =
        is_surplus || g_str_equal(head->hash, head->regular_hash) ? "" : head->hash;
    int64_t now = clock_now();
    g_autofree char *body = json_format(record);
    auto_json json_t *row =
        json_pack("{s:s, s:s, s:s, s:I, s:s, s:i, s:s}", "record_id", record_id, "sandbox_id",
                  sandbox_id ? sandbox_id : "", "kind", kind, "recorded_at", (json_int_t)now,
                  "body", body, "is_surplus", is_surplus, "surplus_hash", surplus_hash);
    g_autofree char *hash = hash_row(chain, head, row);
    auto_json json_t *added = store_row(
        SQL("INSERT INTO audit_records (organization_id, sequence, record_id, sandbox_id, kind,"
            " recorded_at, body, is_surplus, surplus_hash, hash)"
            " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
            " ON CONFLICT (record_id) DO NOTHING RETURNING sequence, hash, is_surplus",
            SQL_TEXT(chain->organization_id), SQL_INT(head->sequence + 1), SQL_TEXT(record_id),
            SQL_TEXT(json_get_string(row, "sandbox_id")), SQL_TEXT(kind), SQL_INT(now),
            SQL_TEXT(body), SQL_INT(is_surplus), SQL_TEXT(surplus_hash), SQL_TEXT(hash)),
        error);
    if (json_object_size(added) > 0)
        link_advance(head, added);
    return added != NULL;
}

bool chain_append(const char *organization_id, const json_t *records, size_t regular_count,
                  GError **error)
{
    Chain chain = {0};
    if (!chain_lock(organization_id, &chain, error))
        return false;
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!append_one(&chain, json_array_get(records, i), i >= regular_count, error))
            return false;
    store_notify(TOPIC_AUDIT, organization_id);
    return chain_save(&chain, error);
}

static json_t *read_batch(const Chain *chain, const Link *after, GError **error)
{
    return store_rows(SQL("SELECT * FROM audit_records WHERE organization_id = $1"
                          " AND sequence > $2 AND sequence <= $3 ORDER BY sequence LIMIT $4",
                          SQL_TEXT(chain->organization_id), SQL_INT(after->sequence),
                          SQL_INT(chain->head.sequence), SQL_INT(BATCH)),
                      error);
}

/* Moves *place over the surplus records that retention has taken from before `row`. */
static void skip_thinned(Chain *chain, Link *place, const json_t *row)
{
    int64_t sequence = json_get_int(row, "sequence");
    if (sequence > chain->thinned.sequence) {
        if (!g_str_equal(place->regular_hash, chain->thinned.regular_hash))
            set_fault(chain, "or one after it was removed", place->sequence + 1);
        *place = chain->thinned;
    } else if (json_get_int(row, "is_surplus")) {
        set_fault(chain, "was added from outside", sequence);
    } else if (json_string_length(json_object_get(row, "surplus_hash")) > 0) {
        place->sequence = sequence - 1;
        copy_hash(place->hash, row, "surplus_hash");
    }
}

/* Checks that `row` comes next after *place, and moves that past it. */
static void step(Chain *chain, Link *place, const json_t *row)
{
    bool is_thinned = place->sequence < chain->thinned.sequence;
    if (is_thinned)
        skip_thinned(chain, place, row);
    int64_t expected = place->sequence + 1;
    g_autofree char *hash = hash_row(chain, place, row);
    link_advance(place, row);
    if (place->sequence != expected)
        set_fault(chain, "was removed", expected);
    else if (!g_str_equal(hash, place->hash))
        set_fault(chain, is_thinned ? "was changed, or one before it removed" : "was changed",
                  expected);
    else if (expected == chain->head.sequence && !g_str_equal(hash, chain->head.hash))
        set_fault(chain, "or one before it was changed", expected);
}

static void check_anchor(Verification *walk)
{
    if (walk->anchor.sequence == 0 || walk->anchor.sequence != walk->place.sequence)
        return;
    walk->has_met_anchor = true;
    if (!g_str_equal(walk->anchor.hash, walk->place.hash))
        set_fault(&walk->chain, "is not the one that the anchor names", walk->anchor.sequence);
}

/* Retention may have passed the place, so each batch is judged by the ends as they are afterwards.
 */
static bool verify_batch(Verification *walk, GError **error)
{
    Chain later = {0};
    Chain *chain = &walk->chain;
    auto_json json_t *rows = read_batch(chain, &walk->place, error);
    if (!rows || !chain_read(chain->organization_id, &later, error))
        return false;
    bool is_overtaken = later.base.sequence > walk->place.sequence;
    if (is_overtaken ||
        later.thinned.sequence > MAX(chain->thinned.sequence, walk->place.sequence)) {
        *chain = later;
        walk->place = is_overtaken ? later.base : walk->place;
        check_anchor(walk);
        return true;
    }
    if (json_array_size(rows) == 0)
        set_fault(chain, "was removed", walk->place.sequence + 1);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        step(chain, &walk->place, json_array_get(rows, i));
        check_anchor(walk);
    }
    return true;
}

static bool check_nothing_before(Chain *chain, GError **error)
{
    auto_json json_t *early =
        store_row(SQL("SELECT sequence FROM audit_records"
                      " WHERE organization_id = $1 AND sequence <= $2 LIMIT 1",
                      SQL_TEXT(chain->organization_id), SQL_INT(chain->base.sequence)),
                  error);
    if (json_object_size(early) > 0)
        set_fault(chain, "was added from outside", json_get_int(early, "sequence"));
    return early != NULL;
}

json_t *chain_verify(const char *organization_id, ChainAnchor anchor, GError **error)
{
    Verification walk = {.anchor = anchor};
    Chain *chain = &walk.chain;
    if (!chain_read(organization_id, chain, error) || !check_nothing_before(chain, error))
        return NULL;
    walk.place = chain->base;
    check_anchor(&walk);
    while (!chain->fault[0] && walk.place.sequence < chain->head.sequence)
        if (!verify_batch(&walk, error))
            return NULL;
    if (anchor.sequence > chain->head.sequence)
        set_fault(chain, "of the anchor is not there: the log was cut back", anchor.sequence);
    if (anchor.sequence > 0 && !walk.has_met_anchor && !chain->fault[0]) {
        error_set(error, ERROR_PRECONDITION, "retention has removed the anchor's record");
        return NULL;
    }
    return json_pack("{s:I, s:I, s:o, s:s*}", "last", (json_int_t)chain->head.sequence, "count",
                     (json_int_t)(chain->head.regular_count - chain->base.regular_count +
                                  surplus_count(&chain->head) - surplus_count(&chain->thinned)),
                     "hash", json_text(chain->head.hash), "fault",
                     chain->fault[0] ? chain->fault : NULL);
}

/* These two remove one batch, and return how many records they have passed, or -1. They check what
 * they remove, or backdating a record would be a way to have it removed. */
typedef ssize_t (*Sweep)(Chain *chain, ChainLimits limits, GError **error);

static ssize_t remove_oldest(Chain *chain, ChainLimits limits, GError **error)
{
    auto_json json_t *rows = read_batch(chain, &chain->base, error);
    size_t count = 0;
    for (; count < json_array_size(rows); count++) {
        const json_t *row = json_array_get(rows, count);
        if (json_get_int(row, "recorded_at") >= limits.horizon &&
            chain->head.regular_count - chain->base.regular_count <= limits.max_count)
            break;
        step(chain, &chain->base, row);
    }
    if (chain->thinned.sequence < chain->base.sequence)
        chain->thinned = chain->base;
    bool is_removed =
        rows && (count == 0 ||
                 store_run(SQL("DELETE FROM audit_records"
                               " WHERE organization_id = $1 AND sequence <= $2",
                               SQL_TEXT(chain->organization_id), SQL_INT(chain->base.sequence)),
                           error));
    return is_removed ? (ssize_t)count : -1;
}

static bool has_excess_surplus(const Chain *chain, ChainLimits limits)
{
    return surplus_count(&chain->head) - surplus_count(&chain->thinned) > limits.max_count;
}

static ssize_t remove_oldest_surplus(Chain *chain, ChainLimits limits, GError **error)
{
    if (!has_excess_surplus(chain, limits))
        return 0;
    int64_t start = chain->thinned.sequence;
    auto_json json_t *rows = read_batch(chain, &chain->thinned, error);
    size_t count = 0;
    for (; count < json_array_size(rows) && has_excess_surplus(chain, limits); count++)
        step(chain, &chain->thinned, json_array_get(rows, count));
    bool is_removed =
        rows && store_run(SQL("DELETE FROM audit_records WHERE organization_id = $1"
                              " AND sequence > $2 AND sequence <= $3 AND is_surplus = 1",
                              SQL_TEXT(chain->organization_id), SQL_INT(start),
                              SQL_INT(chain->thinned.sequence)),
                          error);
    return is_removed ? (ssize_t)count : -1;
}

static ssize_t sweep_batch(const char *organization_id, Sweep sweep, ChainLimits limits,
                           GError **error)
{
    Chain chain = {0};
    g_autoptr(Transaction) transaction = chain_begin(organization_id, STORE_LAZY, error);
    if (!transaction || !chain_lock(organization_id, &chain, error))
        return -1;
    ssize_t count = sweep(&chain, limits, error);
    return count <= 0 || (chain_save(&chain, error) && store_commit(transaction, error)) ? count
                                                                                         : -1;
}

/* The pauses let other writers in. */
static bool sweep_all(const char *organization_id, Sweep sweep, ChainLimits limits, GError **error)
{
    ssize_t count = 0;
    while ((count = sweep_batch(organization_id, sweep, limits, error)) == BATCH)
        g_usleep(MILLISECONDS(10));
    return count >= 0;
}

bool chain_prune(const char *organization_id, ChainLimits limits, GError **error)
{
    return sweep_all(organization_id, remove_oldest, limits, error) &&
           sweep_all(organization_id, remove_oldest_surplus, limits, error);
}
