#include "control/audit/audit.h"

#include "base/cleanup.h"
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "control/idle/uptime.h"
#include "control/node/node.h"
#include "control/sandbox/sandbox.h"
#include "control/seal/seal.h"
#include "rpc/egress_methods.h"
#include "store/replica.h"
#include "store/store.h"

#define GATHERING MILLISECONDS(20)
#define WAITING_MAX 20000
#define CATCH_UP_TIMEOUT SECONDS(5)
/* In the time that records are kept, one sandbox can fill one of this many parts of the log. */
#define SHARES 10

static int64_t audit_days = 90;
static int64_t audit_max_records = 5000000;

const Setting audit_settings[] = {
    {"audit-days", SETTING_INT, &audit_days, "For how long audit records are kept", 1, 36500},
    {"audit-max-records", SETTING_INT, &audit_max_records,
     "How many audit records are kept for an organization, and again of its busiest sandboxes", 10,
     INT64_MAX},
    {0},
};

static GMutex lock, flush_lock;
static GCond has_waiting;
static json_t *waiting; /* calls not yet written, as {organization_id, record} */

char *audit_call_id_new(void)
{
    return id_new("call_");
}

static json_t *entry_of(const AuditCall *call)
{
    const Caller *caller = call->caller;
    json_t *record = json_pack("{s:s, s:I, s:s, s:s, s:s}", "record_id", call->id, "time",
                               (json_int_t)clock_now(), "kind", "call", "user_id", caller->user_id,
                               "key_id", caller->key_id);
    json_object_update_new(record, json_deep_copy(call->facts));
    return json_pack("{s:s, s:o}", "organization_id", caller->organization_id, "record", record);
}

/* Sealed, or a row put there from outside would join the chain. */
bool audit_save_call(const AuditCall *call, GError **error)
{
    auto_json json_t *entry = entry_of(call);
    g_autofree char *sealed = seal_json(entry, call->id, error);
    g_autoptr(Transaction) own = NULL;
    if (!sealed || (!store_is_in_transaction() &&
                    !(own = store_begin_in(call->caller->organization_id, STORE_DURABLE, error))))
        return false;
    return store_run(
               SQL("INSERT INTO pending_calls (id, replica_id, call_sealed) VALUES ($1, $2, $3)",
                   SQL_TEXT(call->id), SQL_TEXT(replica_id()), SQL_TEXT(sealed)),
               error) &&
           (!own || store_commit(own, error));
}

/* Takes the entry, which shares no value with the caller: the writer's thread frees it. */
static void enqueue(json_t *entry)
{
    SCOPE_LOCK(&lock);
    if (json_array_size(waiting) >= WAITING_MAX) {
        g_autofree char *text = json_format(entry);
        log_error("the audit log is behind, and lacks this call: %s", text);
        json_decref(entry);
        return;
    }
    json_array_append_new(waiting, entry);
    g_cond_signal(&has_waiting);
}

void audit_note_call(const AuditCall *call)
{
    enqueue(entry_of(call));
}

static bool forget_pending(const char *id, GError **error)
{
    return store_run(SQL("DELETE FROM pending_calls WHERE id = $1", SQL_TEXT(id)), error);
}

/* Those of a process that died. Several replicas may take one up; the chain skips the repeats. */
static bool recover_calls(GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT id, call_sealed FROM pending_calls"
                       " WHERE replica_id NOT IN (SELECT id FROM replicas) ORDER BY id"),
                   error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *id = json_get_string(row, "id");
        g_autoptr(GError) cause = NULL;
        json_t *entry = unseal_json(json_get_string(row, "call_sealed"), id, &cause);
        if (entry) {
            enqueue(entry);
            continue;
        }
        log_error("the audit log lacks %s, whose record is damaged: %s", id, cause->message);
        if (!forget_pending(id, error))
            return false;
    }
    return rows != NULL;
}

static void add_to_group(json_t *groups, const char *key, json_t *record)
{
    if (!json_object_get(groups, key))
        json_object_set_new(groups, key, json_array());
    json_array_append(json_object_get(groups, key), record);
}

/* A transaction for each chain, so that two writers never wait for each other's. It needs no sync:
 * a power cut that undoes it brings the pending rows back. */
static bool append_calls(const char *organization_id, const json_t *records, GError **error)
{
    g_autoptr(Transaction) transaction = chain_begin(organization_id, STORE_LAZY, error);
    if (!transaction || !chain_append(organization_id, records, SIZE_MAX, error))
        return false;
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!forget_pending(json_get_string(json_array_get(records, i), "record_id"), error))
            return false;
    return store_commit(transaction, error);
}

static size_t group_waiting(json_t *groups)
{
    SCOPE_LOCK(&lock);
    for (size_t i = 0; i < json_array_size(waiting); i++) {
        const json_t *entry = json_array_get(waiting, i);
        add_to_group(groups, json_get_string(entry, "organization_id"),
                     json_object_get(entry, "record"));
    }
    return json_array_size(waiting);
}

bool audit_flush(GError **error)
{
    SCOPE_LOCK(&flush_lock);
    auto_json json_t *groups = json_object();
    size_t count = group_waiting(groups);
    const char *organization_id = NULL;
    json_t *records = NULL;
    json_object_foreach (groups, organization_id, records)
        if (!append_calls(organization_id, records, error))
            return false;
    SCOPE_LOCK(&lock);
    while (count > 0)
        json_array_remove(waiting, --count);
    return true;
}

static void await_calls(void)
{
    SCOPE_LOCK(&lock);
    while (json_array_size(waiting) == 0)
        g_cond_wait(&has_waiting, &lock);
}

static void *write_forever(G_GNUC_UNUSED void *data)
{
    for (;;) {
        await_calls();
        g_usleep(GATHERING);
        g_autoptr(GError) error = NULL;
        if (!audit_flush(&error)) {
            log_error("cannot write the audit log: %s", error->message);
            g_usleep(SECONDS(1));
        }
    }
    return NULL;
}

bool audit_start(GError **error)
{
    waiting = json_array();
    return recover_calls(error) && replica_repeat(recover_calls, error) &&
           thread_start("audit", write_forever, NULL, error);
}

/* The records of a sandbox that the store does not know go to the first organization. */
static json_t *find_home(const char *sandbox_id, GError **error)
{
    auto_json json_t *sandbox = store_row(
        SQL("SELECT organization_id, node_id FROM sandboxes WHERE id = $1", SQL_TEXT(sandbox_id)),
        error);
    if (!sandbox || json_object_size(sandbox) > 0)
        return g_steal_pointer(&sandbox);
    return store_find("user", SQL("SELECT organization_id FROM users ORDER BY id LIMIT 1"), error);
}

static bool is_egress_record(const json_t *record)
{
    const char *kind = json_get_string(record, "kind");
    return json_get_string(record, "record_id") && kind && !g_str_equal(kind, "call") &&
           json_get_string(record, "sandbox_id");
}

/* How many of `count` new records are within the sandbox's daily share: a record is, unless the one
 * a share before it is less than a day old. */
static bool count_regular(const char *organization_id, const char *sandbox_id, size_t count,
                          size_t *ret, GError **error)
{
    int64_t share = MAX(audit_max_records / audit_days / SHARES, 1);
    int64_t wanted = MIN((int64_t)count, share);
    auto_json json_t *rows =
        store_rows(SQL("SELECT recorded_at FROM audit_records WHERE organization_id = $1"
                       " AND sandbox_id = $2 ORDER BY sequence DESC LIMIT $3 OFFSET $4",
                       SQL_TEXT(organization_id), SQL_TEXT(sandbox_id), SQL_INT(wanted),
                       SQL_INT(share - wanted)),
                   error);
    *ret = (size_t)wanted;
    for (size_t i = 0; i < json_array_size(rows); i++)
        *ret -= json_get_int(json_array_get(rows, i), "recorded_at") > clock_now() - HOURS(24);
    return rows != NULL;
}

static bool store_for_sandbox(const char *node_id, const char *sandbox_id, const json_t *records,
                              GError **error)
{
    auto_json json_t *home = find_home(sandbox_id, error);
    const char *organization_id = json_get_string(home, "organization_id");
    const char *home_node_id = json_get_string(home, "node_id");
    /* The sandbox may have moved since. The mark shows whose word the record is. */
    bool has_moved = home_node_id && !g_str_equal(home_node_id, node_id);
    for (size_t i = 0; has_moved && i < json_array_size(records); i++)
        json_object_set_new(json_array_get(records, i), "former_node_id", json_string(node_id));
    for (size_t i = 0; !home_node_id && i < json_array_size(records); i++)
        json_object_set_new(json_array_get(records, i), "has_no_owner", json_true());
    size_t regular_count = 0;
    if (!home || !count_regular(organization_id, sandbox_id, json_array_size(records),
                                &regular_count, error))
        return false;
    g_autoptr(Transaction) transaction = chain_begin(organization_id, STORE_DURABLE, error);
    return transaction && chain_append(organization_id, records, regular_count, error) &&
           store_commit(transaction, error);
}

bool audit_store_egress(const char *node_id, const json_t *records, GError **error)
{
    auto_json json_t *groups = json_object();
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *record = json_array_get(records, i);
        if (is_egress_record(record)) {
            add_to_group(groups, json_get_string(record, "sandbox_id"), record);
        } else {
            g_autofree char *text = json_format(record);
            log_warning("%s sent an audit record that is not its to send: %s", node_id, text);
        }
    }
    const char *sandbox_id = NULL;
    json_t *group = NULL;
    json_object_foreach (groups, sandbox_id, group)
        if (!store_for_sandbox(node_id, sandbox_id, group, error))
            return false;
    return true;
}

bool audit_catch_up(const Caller *caller, const char *sandbox_id, GError **error)
{
    g_autoptr(Sandbox) sandbox = sandbox_id ? sandbox_load(sandbox_id, NULL) : NULL;
    if (sandbox && g_str_equal(sandbox->organization_id, caller->organization_id)) {
        auto_json json_t *params = json_pack("{s:s}", "sandbox_id", sandbox_id);
        RpcRequest request = {WORKER_EGRESS_FLUSH_AUDIT, params, deadline_in(CATCH_UP_TIMEOUT)};
        json_decref(node_request(sandbox->node_id, &request, NULL));
    }
    return audit_flush(error);
}

/* A damaged body must not hide the records around it. One with no known owner may be another
 * organization's, so only operators see what it says. */
static json_t *record_from_row(const Caller *caller, const json_t *row)
{
    const json_t *body = json_object_get(row, "body");
    auto_json json_t *parsed = json_parse(json_string_value(body), json_string_length(body), NULL);
    json_t *record =
        json_pack("{s:I, s:s, s:s}", "sequence", (json_int_t)json_get_int(row, "sequence"), "kind",
                  json_get_string(row, "kind"), "hash", json_get_string(row, "hash"));
    if (json_get_bool(parsed, "has_no_owner") && caller->role < ROLE_OPERATOR)
        json_object_update_new(record,
                               json_pack("{s:O*, s:b}", "time", json_object_get(parsed, "time"),
                                         "has_no_owner", true));
    else
        json_object_update_missing(record, parsed);
    return record;
}

/* Several texts, since an index serves only a plain comparison and a fixed order. */
#define SELECT_RECORDS(test, direction, order)                                                     \
    SQL("SELECT sequence, kind, body, hash FROM audit_records WHERE organization_id = $1"          \
        " AND " test " AND sequence " direction " $4"                                              \
        " AND ($6 = '' OR body LIKE $6) ORDER BY sequence " order " LIMIT $5",                     \
        SQL_TEXT(caller->organization_id), SQL_TEXT(query->sandbox_id ? query->sandbox_id : ""),   \
        SQL_TEXT(query->kind), SQL_INT(position), SQL_INT(query->limit), SQL_TEXT(pattern))
#define SELECT_BOTH_WAYS(test) {SELECT_RECORDS(test, ">", "ASC"), SELECT_RECORDS(test, "<", "DESC")}

json_t *audit_list(const Caller *caller, const AuditQuery *query, GError **error)
{
    int64_t position = query->is_newest_first && !query->position ? INT64_MAX : query->position;
    /* No text of a guest's can match this, since its quotes are escaped. */
    g_autofree char *pattern =
        query->credential_id
            ? g_strdup_printf("%%\"credential_reference_id\":\"%s\"%%", query->credential_id)
            : g_strdup("");
    const Sql selections[][2] = {
        SELECT_BOTH_WAYS("sandbox_id = $2 AND kind = coalesce($3, kind)"),
        SELECT_BOTH_WAYS("$2 = '' AND kind = $3"),
        SELECT_BOTH_WAYS("$2 = '' AND $3 IS NULL"),
    };
    size_t by_kind = query->kind ? 1 : 2;
    json_t *rows =
        store_rows(selections[query->sandbox_id ? 0 : by_kind][query->is_newest_first], error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_set_new(rows, i, record_from_row(caller, json_array_get(rows, i)));
    return rows;
}

bool audit_prune(GError **error)
{
    ChainLimits limits = {uptime_ago(audit_days * HOURS(24)), audit_max_records};
    auto_json json_t *chains = store_rows(SQL("SELECT id FROM audit_chains"), error);
    for (size_t i = 0; i < json_array_size(chains); i++)
        if (!chain_prune(json_get_string(json_array_get(chains, i), "id"), limits, error))
            return false;
    return chains != NULL;
}
