#include "control/audit/chain.h"

#include "base/clock.h"
#include "control/seal.h"
#include "store/store.h"

#define FORMAT_VERSION 1
#define HASH_SIZE 65
#define FAULT_SIZE 160
#define BATCH 500

/* A place in the chain: just after the record with this number and hash. */
typedef struct {
    int64_t sequence;
    char hash[HASH_SIZE];
} Link;

typedef struct {
    const char *organization_id;
    Link base, head; /* before the oldest record, and after the newest */
    char fault[FAULT_SIZE];
} Chain;

static void set_fault(Chain *chain, const char *what, int64_t sequence)
{
    if (!chain->fault[0])
        g_snprintf(chain->fault, sizeof chain->fault, "record %" PRId64 " %s", sequence, what);
}

static Link link_new(int64_t sequence, const char *hash)
{
    Link link = {sequence};
    g_strlcpy(link.hash, hash ? hash : "", sizeof link.hash);
    return link;
}

static Link link_after(const json_t *row)
{
    return link_new(json_get_int(row, "sequence"), json_get_string(row, "hash"));
}

static char *hash_row(const Chain *chain, const Link *before, const json_t *row)
{
    auto_json json_t *parts = json_pack("[i, s, s, I]", FORMAT_VERSION, before->hash,
                                        chain->organization_id, (json_int_t)before->sequence + 1);
    static const char *const columns[] = {"record_id", "sandbox_id", "kind", "recorded_at", "body"};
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
    Chain chain = {organization_id, link_after(json_object_get(ends, "base")),
                   link_after(json_object_get(ends, "head"))};
    if (json_get_string(ends, "fault"))
        g_strlcpy(chain.fault, json_get_string(ends, "fault"), sizeof chain.fault);
    if (!ends && (sealed || json_object_size(newest) > 0))
        g_strlcpy(chain.fault, "the chain's seal was changed or removed", sizeof chain.fault);
    if (json_get_int(newest, "sequence") > chain.head.sequence) {
        set_fault(&chain, "was added from outside", chain.head.sequence + 1);
        chain.head = link_after(newest);
    }
    return chain;
}

static json_t *find_newest(const char *organization_id, GError **error)
{
    return store_row(SQL("SELECT sequence, hash FROM audit_records WHERE organization_id = $1"
                         " ORDER BY sequence DESC LIMIT 1",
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

static bool chain_lock(const char *organization_id, Chain *ret, GError **error)
{
    return store_run(SQL("INSERT INTO audit_chains (id) VALUES ($1)"
                         " ON CONFLICT (id) DO UPDATE SET ends_sealed = audit_chains.ends_sealed",
                         SQL_TEXT(organization_id)),
                     error) &&
           chain_read(organization_id, ret, error);
}

static json_t *link_to_json(const Link *link)
{
    return json_pack("{s:I, s:o}", "sequence", (json_int_t)link->sequence, "hash",
                     json_text(link->hash));
}

static bool chain_save(const Chain *chain, GError **error)
{
    auto_json json_t *ends = json_pack("{s:o, s:o, s:s}", "base", link_to_json(&chain->base),
                                       "head", link_to_json(&chain->head), "fault", chain->fault);
    g_autofree char *sealed = seal_json(ends, chain->organization_id, error);
    return sealed && store_run(SQL("UPDATE audit_chains SET ends_sealed = $2 WHERE id = $1",
                                   SQL_TEXT(chain->organization_id), SQL_TEXT(sealed)),
                               error);
}

static bool append_one(Chain *chain, const json_t *record, GError **error)
{
    const char *record_id = json_get_string(record, "record_id");
    const char *sandbox_id = json_get_string(record, "sandbox_id");
    const char *kind = json_get_string(record, "kind");
    int64_t now = clock_now();
    g_autofree char *body = json_format(record);
    auto_json json_t *row = json_pack("{s:s, s:s, s:s, s:I, s:s}", "record_id", record_id,
                                      "sandbox_id", sandbox_id ? sandbox_id : "", "kind", kind,
                                      "recorded_at", (json_int_t)now, "body", body);
    g_autofree char *hash = hash_row(chain, &chain->head, row);
    auto_json json_t *added = store_row(
        SQL("INSERT INTO audit_records (organization_id, sequence, record_id, sandbox_id, kind,"
            " recorded_at, body, hash) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"
            " ON CONFLICT (record_id) DO NOTHING RETURNING sequence, hash",
            SQL_TEXT(chain->organization_id), SQL_INT(chain->head.sequence + 1),
            SQL_TEXT(record_id), SQL_TEXT(json_get_string(row, "sandbox_id")), SQL_TEXT(kind),
            SQL_INT(now), SQL_TEXT(body), SQL_TEXT(hash)),
        error);
    if (json_object_size(added) > 0)
        chain->head = link_after(added);
    return added != NULL;
}

bool chain_append(const char *organization_id, const json_t *records, GError **error)
{
    Chain chain = {0};
    if (!chain_lock(organization_id, &chain, error))
        return false;
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!append_one(&chain, json_array_get(records, i), error))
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

/* Checks that `row` comes next after *place, and moves that past it. */
static void step(Chain *chain, Link *place, const json_t *row)
{
    Link next = link_after(row);
    g_autofree char *hash = hash_row(chain, place, row);
    if (next.sequence != place->sequence + 1)
        set_fault(chain, "was removed", place->sequence + 1);
    else if (!g_str_equal(hash, next.hash))
        set_fault(chain, "was changed", next.sequence);
    else if (next.sequence == chain->head.sequence && !g_str_equal(hash, chain->head.hash))
        set_fault(chain, "or one before it was changed", next.sequence);
    *place = next;
}

static void check_anchor(Chain *chain, const Link *place, ChainAnchor anchor)
{
    if (anchor.sequence > 0 && anchor.sequence == place->sequence &&
        !g_str_equal(anchor.hash, place->hash))
        set_fault(chain, "is not the one that the anchor names", anchor.sequence);
}

/* Retention may have passed *place, so each batch is judged by the base as it is afterwards. */
static bool verify_batch(Chain *chain, Link *place, ChainAnchor anchor, GError **error)
{
    Chain later = {0};
    auto_json json_t *rows = read_batch(chain, place, error);
    if (!rows || !chain_read(chain->organization_id, &later, error))
        return false;
    if (later.base.sequence > place->sequence) {
        *place = chain->base = later.base;
        return true;
    }
    if (json_array_size(rows) == 0)
        set_fault(chain, "was removed", place->sequence + 1);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        step(chain, place, json_array_get(rows, i));
        check_anchor(chain, place, anchor);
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
    Chain chain = {0};
    if (!chain_read(organization_id, &chain, error) || !check_nothing_before(&chain, error))
        return NULL;
    check_anchor(&chain, &chain.base, anchor);
    for (Link place = chain.base; !chain.fault[0] && place.sequence < chain.head.sequence;)
        if (!verify_batch(&chain, &place, anchor, error))
            return NULL;
    if (anchor.sequence > chain.head.sequence)
        set_fault(&chain, "of the anchor is not there: the log was cut back", anchor.sequence);
    if (anchor.sequence > 0 && anchor.sequence < chain.base.sequence && !chain.fault[0]) {
        error_set(error, ERROR_PRECONDITION, "retention has removed the anchor's record");
        return NULL;
    }
    return json_pack("{s:I, s:I, s:o, s:s*}", "first", (json_int_t)chain.base.sequence + 1, "last",
                     (json_int_t)chain.head.sequence, "hash", json_text(chain.head.hash), "fault",
                     chain.fault[0] ? chain.fault : NULL);
}

/* It checks what it removes, or backdating a record would be a way to have it removed. */
static bool prune_batch(const char *organization_id, int64_t horizon, int64_t max_count,
                        bool *ret_has_more, GError **error)
{
    Chain chain = {0};
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    auto_json json_t *rows = transaction && chain_lock(organization_id, &chain, error)
                                 ? read_batch(&chain, &chain.base, error)
                                 : NULL;
    size_t count = 0;
    for (; count < json_array_size(rows); count++) {
        const json_t *row = json_array_get(rows, count);
        if (json_get_int(row, "recorded_at") >= horizon &&
            json_get_int(row, "sequence") > chain.head.sequence - max_count)
            break;
        step(&chain, &chain.base, row);
    }
    *ret_has_more = count == BATCH;
    if (count == 0)
        return rows != NULL;
    return store_run(SQL("DELETE FROM audit_records WHERE organization_id = $1 AND sequence <= $2",
                         SQL_TEXT(organization_id), SQL_INT(chain.base.sequence)),
                     error) &&
           chain_save(&chain, error) && store_commit(transaction, error);
}

bool chain_prune(const char *organization_id, int64_t horizon, int64_t max_count, GError **error)
{
    for (bool has_more = true; has_more; g_usleep(MILLISECONDS(10)))
        if (!prune_batch(organization_id, horizon, max_count, &has_more, error))
            return false;
    return true;
}
