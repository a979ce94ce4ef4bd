#include "control/tenancy/removal.h"

#include "base/log.h"
#include "base/thread.h"
#include "control/builds/build.h"
#include "control/builds/cache.h"
#include "control/egress/credential.h"
#include "control/network/networks.h"
#include "control/operation/lifecycle.h"
#include "control/sandbox/snapshot.h"
#include "control/template/catalog.h"
#include "control/tenancy/organization.h"
#include "control/volume/volume.h"
#include "control/workspace/workspace.h"
#include "store/bus.h"
#include "store/claim.h"
#include "store/store.h"

#define TOPIC_REMOVAL "removal" /* with an empty key */
#define PERIOD MINUTES(1)
#define RETRY_PAUSE_MIN MILLISECONDS(100)
#define ROW_LIFETIME HOURS(1) /* once it is empty */

static bool cancel_build(const Caller *owner, const json_t *row, GError **error)
{
    return build_cancel(owner, json_get_string(row, "id"), error);
}

static bool close_workspace(const Caller *owner, const json_t *row, GError **error)
{
    Caller holder = *owner;
    g_strlcpy(holder.key_id, json_get_string(row, "key_id"), ID_SIZE);
    return workspace_close((Workspace){&holder, json_get_string(row, "id")}, error);
}

static bool delete_sandbox(const Caller *owner, const json_t *row, GError **error)
{
    if (json_get_int(row, "deletes") > 0)
        return true;
    g_autoptr(Sandbox) sandbox = sandbox_get(owner, json_get_string(row, "id"), error);
    g_autoptr(Operation) operation = sandbox ? lifecycle_act(sandbox, VERB_DELETE, error) : NULL;
    return operation != NULL;
}

static bool delete_checkpoint(const Caller *owner, const json_t *row, GError **error)
{
    return snapshot_delete(owner, json_get_string(row, "id"), error);
}

static bool delete_volume(const Caller *owner, const json_t *row, GError **error)
{
    g_autoptr(Volume) volume = volume_get(owner, json_get_string(row, "id"), error);
    return volume && volume_delete(volume, error);
}

static bool delete_template(const Caller *owner, const json_t *row, GError **error)
{
    return catalog_delete(owner, json_get_string(row, "name"), error);
}

static bool delete_secret(const Caller *owner, const json_t *row, GError **error)
{
    return credential_delete(owner, json_get_string(row, "id"), error);
}

static bool delete_network(const Caller *owner, const json_t *row, GError **error)
{
    g_autoptr(Network) network = networks_get(owner, json_get_string(row, "id"), error);
    return network && networks_delete(network, error);
}

static bool prune_cache(const Caller *owner, G_GNUC_UNUSED const json_t *row, GError **error)
{
    return cache_prune(owner->organization_id, &(int64_t){0}, error);
}

typedef struct {
    const char *noun; /* NULL if no user would miss it */
    Sql query;
    /* It may only begin the removal. A conflict is tried again in the next round. */
    bool (*remove)(const Caller *owner, const json_t *row, GError **error);
} Kind;

typedef bool (*KindVisitor)(const Kind *kind, const json_t *rows, void *data, GError **error);

#define OWNED(text) SQL(text " organization_id = $1", SQL_TEXT(organization_id))

/* Calls `visit` for each kind of thing that the organization has. */
static bool visit_belongings(const char *organization_id, KindVisitor visit, void *data,
                             GError **error)
{
    const Kind kinds[] = {
        {NULL,
         OWNED("SELECT b.id FROM builds b JOIN templates t ON t.id = b.template_id"
               " WHERE b.completed_at IS NULL AND b.is_canceled = 0 AND"),
         cancel_build},
        {"sandboxes",
         OWNED("SELECT id, (SELECT count(*) FROM operations o WHERE o.sandbox_id = s.id"
               " AND o.completed_at IS NULL AND o.verb = 'delete') AS deletes"
               " FROM sandboxes s WHERE deleted_at IS NULL AND"),
         delete_sandbox},
        {NULL, OWNED("SELECT id, key_id FROM workspaces WHERE"), close_workspace},
        {"checkpoints", OWNED("SELECT id FROM snapshots WHERE state <> 'unused' AND"),
         delete_checkpoint},
        {"secrets", OWNED("SELECT id FROM credentials WHERE"), delete_secret},
        {"volumes", OWNED("SELECT id FROM volumes WHERE"), delete_volume},
        {NULL, OWNED("SELECT id FROM networks WHERE"), delete_network},
        {"templates", OWNED("SELECT name FROM templates WHERE"), delete_template},
        {NULL, OWNED("SELECT DISTINCT organization_id FROM build_files WHERE"), prune_cache},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        auto_json json_t *rows = store_rows(kinds[i].query, error);
        if (!rows || (json_array_size(rows) > 0 && !visit(&kinds[i], rows, data, error)))
            return false;
    }
    return true;
}

static bool refuse(const Kind *kind, const json_t *rows, G_GNUC_UNUSED void *data, GError **error)
{
    return !kind->noun ||
           fail(error, ERROR_CONFLICT,
                "the organization still has %s (%zu); `force` (--force) deletes all that it has",
                kind->noun, json_array_size(rows));
}

bool removal_begin(const Caller *caller, const char *organization_id, bool is_forced,
                   GError **error)
{
    if (g_str_equal(organization_id, caller->organization_id))
        return fail(error, ERROR_CONFLICT, "a key cannot delete its own organization");
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    if (!transaction || !organization_close(organization_id, error) ||
        !(is_forced || visit_belongings(organization_id, refuse, NULL, error)) ||
        !auth_revoke_all(organization_id, error))
        return false;
    store_notify(TOPIC_REMOVAL, "");
    return store_commit(transaction, error);
}

typedef struct {
    Caller owner;
    bool has_found_any;
} Sweep;

/* One thing that cannot go now must not hold up the rest. */
static bool remove_all(const Kind *kind, const json_t *rows, void *data,
                       G_GNUC_UNUSED GError **error)
{
    Sweep *sweep = data;
    sweep->has_found_any = true;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        g_autoptr(GError) cause = NULL;
        if (!kind->remove(&sweep->owner, json_array_get(rows, i), &cause) &&
            !error_is(cause, ERROR_CONFLICT) && !error_is(cause, ERROR_NOT_FOUND))
            log_warning("cannot empty %s yet: %s", sweep->owner.organization_id, cause->message);
    }
    return true;
}

static bool sweep_one(const json_t *row, bool *ret_has_more, GError **error)
{
    const char *id = json_get_string(row, "id");
    g_autoptr(Claim) claim = claim_take(id, 0, NULL);
    Sweep sweep = {{.role = ROLE_ADMIN}, .has_found_any = !claim};
    g_strlcpy(sweep.owner.organization_id, id, ID_SIZE);
    if (claim && !visit_belongings(id, remove_all, &sweep, error))
        return false;
    *ret_has_more |= sweep.has_found_any;
    if (sweep.has_found_any)
        return true;
    int64_t emptied_at = json_get_int(row, "emptied_at");
    if (emptied_at && emptied_at > clock_now() - ROW_LIFETIME)
        return true;
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && auth_revoke_all(id, error) &&
           (emptied_at ? organization_forget : organization_set_emptied)(id, error) &&
           store_commit(transaction, error);
}

static bool sweep_all(bool *ret_has_more, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT id, emptied_at FROM organizations WHERE state <> 'active'"), error);
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!sweep_one(json_array_get(rows, i), ret_has_more, error))
            return false;
    return rows != NULL;
}

/* It waits for operations, builds and workers at once, so it looks again at growing intervals. */
static void *sweep_forever(void *requests)
{
    for (int64_t pause = RETRY_PAUSE_MIN;;) {
        bool has_more = false;
        g_autoptr(GError) error = NULL;
        if (!sweep_all(&has_more, &error))
            log_warning("cannot empty deleted organizations: %s", error->message);
        bool is_asked = subscription_wait(requests, deadline_in(has_more ? pause : PERIOD));
        pause = is_asked || !has_more ? RETRY_PAUSE_MIN : MIN(pause * 3 / 2, PERIOD);
    }
    return NULL;
}

bool removal_start(GError **error)
{
    Subscription *requests = bus_subscribe(TOPIC_REMOVAL, "", error);
    return requests && thread_start("removal", sweep_forever, requests, error);
}
