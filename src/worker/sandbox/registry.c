#include "worker/sandbox/registry.h"

#include "base/cleanup.h"
#include "worker/sandbox/events.h"
#include "worker/sandbox/progress.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

typedef struct {
    LocalSandbox *sandbox;
    json_t *status; /* NULL while it is being created */
    int vmm_fd;     /* a pidfd, or -1 */
    pid_t vmm_pid;
    Progress progress;
    bool is_running;
} Entry;

static GMutex lock;
static GHashTable *entries; /* by id */

static void entry_free(void *data)
{
    Entry *entry = data;
    sandbox_unref(entry->sandbox);
    json_decref(entry->status);
    fd_clear(&entry->vmm_fd);
    g_free(entry);
}

static GHashTable *table(void)
{
    if (!entries)
        entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, entry_free);
    return entries;
}

static LocalSandbox *find(const char *id)
{
    SCOPE_LOCK(&lock);
    Entry *entry = g_hash_table_lookup(table(), id);
    return entry ? sandbox_ref(entry->sandbox) : NULL;
}

HeldSandbox *registry_hold(const char *id, GError **error)
{
    LocalSandbox *found = id ? find(id) : NULL;
    g_autoptr(HeldSandbox) sandbox = found ? sandbox_hold(found) : NULL;
    if (sandbox && sandbox->state != STATE_DELETED)
        return g_steal_pointer(&sandbox);
    error_set(error, ERROR_NOT_FOUND, "this node has no sandbox %s", id);
    return NULL;
}

bool registry_add(HeldSandbox *sandbox)
{
    SCOPE_LOCK(&lock);
    if (g_hash_table_contains(table(), sandbox->id))
        return false;
    Entry *entry = g_new0(Entry, 1);
    *entry = (Entry){sandbox_ref(sandbox), .vmm_fd = -1};
    return g_hash_table_insert(table(), g_strdup(sandbox->id), entry);
}

void registry_publish(HeldSandbox *sandbox)
{
    SCOPE_LOCK(&lock);
    Entry *entry = g_hash_table_lookup(table(), sandbox->id);
    if (!entry || entry->sandbox != sandbox)
        return;
    entry->is_running = sandbox->state == STATE_RUNNING;
    fd_clear(&entry->vmm_fd);
    if (sandbox->vm && state_has_vmm(sandbox->state)) {
        entry->vmm_fd = fcntl(sandbox->vm->jail->pid_fd, F_DUPFD_CLOEXEC, 0);
        entry->vmm_pid = sandbox->vm->jail->pid;
    }
    if (entry->status || sandbox->state != STATE_DELETED) {
        json_decref(entry->status);
        entry->status = sandbox_status(sandbox);
        events_publish(json_pack("{s:s, s:O}", "type", "sandbox", "status", entry->status));
    }
    if (sandbox->state == STATE_DELETED)
        g_hash_table_remove(table(), sandbox->id);
}

void registry_kill_vmm(const char *id, bool only_if_stuck)
{
    SCOPE_LOCK(&lock);
    Entry *entry = id ? g_hash_table_lookup(table(), id) : NULL;
    if (entry && entry->vmm_fd >= 0 &&
        (!only_if_stuck ||
         progress_has_stalled(&entry->progress, entry->sandbox->holder, entry->vmm_pid)))
        pidfd_send_signal(entry->vmm_fd, SIGKILL, NULL, 0);
}

json_t *registry_statuses(void)
{
    SCOPE_LOCK(&lock);
    json_t *statuses = json_array();
    g_autoptr(GList) all = g_hash_table_get_values(table());
    for (GList *item = all; item; item = item->next)
        if (((Entry *)item->data)->status)
            json_array_append_new(statuses, json_deep_copy(((Entry *)item->data)->status));
    return statuses;
}

static void run_visit(void *id, void *data)
{
    const Visitor *visitor = data;
    visitor->visit(id);
    SCOPE_LOCK(&lock);
    g_hash_table_remove(visitor->visited, id);
}

void registry_visit(Visitor *visitor)
{
    SCOPE_LOCK(&lock);
    if (!visitor->threads) {
        visitor->threads = g_thread_pool_new(run_visit, visitor, -1, FALSE, NULL);
        visitor->visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    }
    g_autoptr(GList) ids = g_hash_table_get_keys(table());
    for (const GList *item = ids; item; item = item->next) {
        const Entry *entry = g_hash_table_lookup(table(), item->data);
        if (!entry->status || (visitor->only_running && !entry->is_running) ||
            g_hash_table_contains(visitor->visited, item->data))
            continue;
        char *id = g_strdup(item->data);
        g_hash_table_add(visitor->visited, id);
        g_thread_pool_push(visitor->threads, id, NULL);
    }
}

size_t registry_visits_under_way(const Visitor *visitor)
{
    SCOPE_LOCK(&lock);
    return g_hash_table_size(visitor->visited);
}

GPtrArray *registry_list(void)
{
    return codec_list(&sandbox_status_codec, registry_statuses());
}
