#include "control/guest/connection.h"

#include "base/cleanup.h"
#include "control/sandbox/clocks.h"
#include "store/store.h"

struct Guest {
    char *sandbox_id;
    GuestUse use;
    int64_t opened_at;
    Stream *stream; /* NULL until it is connected */
    int64_t epoch;
    int64_t ended_epoch; /* the latest that is known to be over; -1 for none */
    SandboxState ended_as;
    const char *ended_reason; /* interned, or NULL */
};

typedef struct {
    GList *guests;
    Activity closed; /* of those that have been closed, until it is stored */
    int64_t announced_access_at, announced_command_at;
} Usage;

static int64_t max_activity_seconds = (int64_t)24 * 3600;

const Setting activity_settings[] = {
    {"max-activity-seconds", SETTING_INT, &max_activity_seconds,
     "For how long one command or connection keeps a sandbox from being idle", 1, INT32_MAX},
    {0},
};

static GMutex lock;
static GHashTable *usages; /* by sandbox id */

int64_t activity_cap(void)
{
    return SECONDS(max_activity_seconds);
}

static Usage *find_usage(const char *sandbox_id)
{
    if (!usages)
        usages = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return g_hash_table_lookup(usages, sandbox_id);
}

static Guest *add_guest(const char *sandbox_id, GuestUse use)
{
    Guest *guest = g_new(Guest, 1);
    *guest = (Guest){g_strdup(sandbox_id), use, clock_now(), .ended_epoch = -1};
    SCOPE_LOCK(&lock);
    Usage *usage = find_usage(sandbox_id);
    if (!usage) {
        usage = g_new0(Usage, 1);
        g_hash_table_insert(usages, g_strdup(sandbox_id), usage);
    }
    usage->guests = g_list_prepend(usage->guests, guest);
    return guest;
}

static bool is_news(const Guest *guest)
{
    SCOPE_LOCK(&lock);
    Usage *usage = find_usage(guest->sandbox_id);
    int64_t last =
        guest->use == GUEST_USE_COMMAND ? usage->announced_command_at : usage->announced_access_at;
    return guest->use != GUEST_USE_PROBE && guest->opened_at > last + ACTIVITY_STORE_PERIOD;
}

/* Another replica's idle action sees only the store, so the start of a use goes there at once. */
static void announce(const Guest *guest)
{
    int64_t command_at = guest->use == GUEST_USE_COMMAND ? guest->opened_at : 0;
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, NULL);
    if (!transaction ||
        !clocks_advance_if_running(guest->sandbox_id, guest->opened_at, command_at, NULL) ||
        !store_commit(transaction, NULL))
        return;
    SCOPE_LOCK(&lock);
    Usage *usage = find_usage(guest->sandbox_id);
    usage->announced_access_at = guest->opened_at;
    usage->announced_command_at = MAX(usage->announced_command_at, command_at);
}

Guest *connection_begin(const char *sandbox_id, GuestUse use)
{
    Guest *guest = add_guest(sandbox_id, use);
    if (store_is_shared() && is_news(guest))
        announce(guest);
    return guest;
}

static bool has_ended(const Guest *guest)
{
    return guest->stream && guest->epoch <= guest->ended_epoch;
}

void connection_attach(Guest *guest, int fd, int64_t epoch)
{
    SCOPE_LOCK(&lock);
    guest->stream = stream_new(fd);
    guest->epoch = epoch;
    if (has_ended(guest))
        stream_abort(guest->stream);
}

void connection_end_all(const char *sandbox_id, SandboxState state, int64_t epoch,
                        const char *reason)
{
    int64_t ended_epoch = state >= STATE_FAILED ? INT64_MAX : epoch - state_has_vmm(state);
    SCOPE_LOCK(&lock);
    const Usage *usage = find_usage(sandbox_id);
    for (const GList *item = usage ? usage->guests : NULL; item; item = item->next) {
        Guest *guest = item->data;
        if (has_ended(guest) || ended_epoch <= guest->ended_epoch)
            continue;
        guest->ended_epoch = ended_epoch;
        guest->ended_as = state_has_vmm(state) ? STATE_RUNNING : state;
        guest->ended_reason = g_intern_string(reason);
        if (has_ended(guest))
            stream_abort(guest->stream);
    }
}

static void add_activity(Activity *activity, const Guest *guest)
{
    int64_t until = MIN(clock_now(), guest->opened_at + activity_cap());
    if (guest->use != GUEST_USE_PROBE)
        activity->access_at = MAX(activity->access_at, until);
    if (guest->use == GUEST_USE_COMMAND) {
        activity->command_started_at = MAX(activity->command_started_at, guest->opened_at);
        activity->command_at = MAX(activity->command_at, until);
    }
}

void guest_close(Guest *guest)
{
    if (!guest)
        return;
    SCOPE_LOCK(&lock);
    Usage *usage = find_usage(guest->sandbox_id);
    usage->guests = g_list_remove(usage->guests, guest);
    if (guest->stream)
        add_activity(&usage->closed, guest);
    stream_free(guest->stream);
    g_free(guest->sandbox_id);
    g_free(guest);
}

int64_t guest_epoch(const Guest *guest)
{
    return guest->epoch;
}

Stream *guest_stream(const Guest *guest)
{
    return guest->stream;
}

/* STATE_NONE while the VMM that the connection leads to is there. Else what the sandbox became:
 * suspended, stopped, failed or deleted; or running, if it has a new VMM already. */
static SandboxState guest_ended_as(const Guest *guest)
{
    SCOPE_LOCK(&lock);
    return has_ended(guest) ? guest->ended_as : STATE_NONE;
}

bool guest_explain(const Guest *guest, GError **error)
{
    SandboxState state = guest_ended_as(guest);
    if (state == STATE_NONE) {
        if (error && !*error)
            error_set(error, ERROR_CLOSED, "the guest closed the connection");
        return false;
    }
    g_clear_error(error);
    if (state == STATE_STOPPED && guest->ended_reason)
        error_set(error, ERROR_CONFLICT,
                  "the sandbox died: its guest halted or crashed, or its VMM was killed");
    else if (state == STATE_FAILED)
        error_set(error, ERROR_CONFLICT, "the sandbox was lost by its worker");
    else
        error_set(error, ERROR_CONFLICT, "the sandbox was %s",
                  state == STATE_RUNNING ? "restarted" : state_name(state));
    error_add_detail(error, "reason", "sandbox_not_running");
    error_add_detail(error, "state", state_name(state));
    return false;
}

static Activity activity_of(const Usage *usage, bool counts_unconnected)
{
    Activity activity = usage->closed;
    for (const GList *item = usage->guests; item; item = item->next)
        if (counts_unconnected || ((const Guest *)item->data)->stream)
            add_activity(&activity, item->data);
    return activity;
}

Activity activity_unstored(const char *sandbox_id)
{
    SCOPE_LOCK(&lock);
    const Usage *usage = find_usage(sandbox_id);
    return usage ? activity_of(usage, true) : (Activity){0};
}

/* Activity by sandbox id. */
static GHashTable *copy_activities(void)
{
    GHashTable *activities = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    SCOPE_LOCK(&lock);
    GHashTableIter iterator;
    void *id = NULL;
    void *usage = NULL;
    if (!usages)
        return activities;
    for (g_hash_table_iter_init(&iterator, usages);
         g_hash_table_iter_next(&iterator, &id, &usage);) {
        Activity activity = activity_of(usage, false);
        g_hash_table_insert(activities, g_strdup(id), g_memdup2(&activity, sizeof activity));
    }
    return activities;
}

static gboolean is_stored_and_unused(void *id, void *usage_data, void *activities)
{
    const Usage *usage = usage_data;
    const Activity *stored = g_hash_table_lookup(activities, id);
    return stored && !usage->guests && usage->closed.access_at <= stored->access_at;
}

bool activity_store(GError **error)
{
    g_autoptr(GHashTable) activities = copy_activities();
    if (g_hash_table_size(activities) == 0)
        return true;
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction)
        return false;
    GHashTableIter iterator;
    void *id = NULL;
    void *activity = NULL;
    for (g_hash_table_iter_init(&iterator, activities);
         g_hash_table_iter_next(&iterator, &id, &activity);)
        if (!clocks_advance(id, *(Activity *)activity, 0, error))
            return false;
    if (!store_commit(transaction, error))
        return false;
    SCOPE_LOCK(&lock);
    g_hash_table_foreach_remove(usages, is_stored_and_unused, activities);
    return true;
}
