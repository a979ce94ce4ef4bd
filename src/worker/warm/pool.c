#include "worker/warm/pool.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "worker/housekeeping.h"
#include "worker/runtime/hardware.h"
#include "worker/sandbox/capacity.h"
#include "worker/settings.h"

#define SPARES_MIN 2
/* Of one spare, in bytes. */
#define SPARE_COST MIB(12)
#define DEMAND_HALF_LIFE MINUTES(5)
#define UNUSED_AFTER MINUTES(30)
/* A refill waits for this long a lull, so as not to slow a new sandbox's first command. */
#define LULL MILLISECONDS(400)
#define LULL_WAIT_MAX SECONDS(1)
#define RETRY_DELAY SECONDS(10)
/* What a warm sandbox is taken to cost until one has been measured. */
#define FIRST_COST MIB(64)

typedef struct {
    Snapshot *source;
    GBytes *trust; /* the request that installs the root; NULL in a plain pool */
    GQueue ready;  /* of LocalSandbox */
    int64_t filling, size, demand;
    int64_t cost; /* of one sandbox, in bytes */
    int64_t hits, misses;
    Deadline halve_at, retry_at, unused_at;
} Pool;

static const WarmFactory *factory;
static GMutex lock;
static GCond changed;
static GList *pools;
static char *trust_key;
static GBytes *trust_request;
static GPtrArray *fillers;
static bool is_stopping, has_news;
static int64_t last_claim;
static GQueue spares = G_QUEUE_INIT;
static int64_t spares_in_the_making, spare_demand;
static Deadline halve_spares_at;
static Machine wanted_machine;
static Shape wanted_shape;

static int64_t budget(void)
{
    return capacity_host_memory() / 100 * worker_settings.warm_memory_percent;
}

/* The functions down to announce need the lock. */
static Pool *pool_for(Snapshot *source, GBytes *trust)
{
    for (GList *item = pools; item; item = item->next) {
        Pool *pool = item->data;
        if (g_str_equal(pool->source->id, source->id) && pool->trust == trust)
            return pool;
    }
    Pool *pool = g_new0(Pool, 1);
    pool->source = snapshot_ref(source);
    pool->trust = trust ? g_bytes_ref(trust) : NULL;
    pool->cost = FIRST_COST;
    pools = g_list_append(pools, pool);
    return pool;
}

/* NULL if there is no offer, or if its request has not come. */
static GBytes *request_of(TrustOffer offer)
{
    if (offer.key && offer.request && g_strcmp0(offer.key, trust_key) != 0) {
        g_free(trust_key);
        g_clear_pointer(&trust_request, g_bytes_unref);
        gsize size = 0;
        guchar *bytes = g_base64_decode(offer.request, &size);
        trust_key = g_strdup(offer.key);
        trust_request = g_bytes_new_take(bytes, size);
    }
    return offer.key && g_strcmp0(offer.key, trust_key) == 0 ? trust_request : NULL;
}

static int64_t target(const Pool *pool)
{
    return MAX(pool->size, pool->demand);
}

static int64_t spent(void)
{
    int64_t sum = MAX(spares.length + spares_in_the_making - SPARES_MIN, 0) * SPARE_COST;
    for (GList *item = pools; item; item = item->next) {
        const Pool *pool = item->data;
        sum += (pool->ready.length + pool->filling) * pool->cost;
    }
    return sum;
}

/* The emptiest of those that lack a sandbox and can afford one. */
static Pool *neediest(void)
{
    Pool *chosen = NULL;
    int64_t room = budget() - spent();
    for (GList *item = pools; item; item = item->next) {
        Pool *pool = item->data;
        if (pool->ready.length + pool->filling < target(pool) && pool->cost <= room &&
            deadline_poll_ms(pool->retry_at) == 0 &&
            (!chosen || pool->ready.length < chosen->ready.length))
            chosen = pool;
    }
    return chosen;
}

static void announce(void)
{
    has_news = true;
    g_cond_broadcast(&changed);
}

static int64_t spare_target(void)
{
    return MAX(spare_demand, SPARES_MIN);
}

static bool spare_fits(const Vm *vm)
{
    return machine_equal(&vm->machine, &wanted_machine) &&
           shape_equal(&vm->ceiling, &wanted_shape) && !jail_has_ended(vm->jail);
}

Vm *spare_take(const Machine *machine, const Shape *ceiling)
{
    SCOPE_LOCK(&lock);
    last_claim = g_get_monotonic_time();
    announce();
    wanted_machine = *machine;
    wanted_shape = *ceiling;
    if (g_queue_is_empty(&spares)) {
        spare_demand = MIN(spare_target() + 1, worker_settings.warm_max);
        halve_spares_at = deadline_in(DEMAND_HALF_LIFE);
    }
    for (Vm *vm; (vm = g_queue_pop_head(&spares)); housekeeping_reap(vm))
        if (spare_fits(vm))
            return vm;
    return NULL;
}

static bool spare_begin(Machine *ret_machine, Shape *ret_shape)
{
    SCOPE_LOCK(&lock);
    int64_t count = spares.length + spares_in_the_making;
    /* Those beyond the least come after the pools, and out of their budget. */
    if (count >= spare_target() ||
        (count >= SPARES_MIN && (neediest() || budget() - spent() < SPARE_COST)))
        return false;
    if (!wanted_machine.runtime) {
        wanted_machine = *machine_choose(NULL, NULL);
        wanted_shape = hardware_ceiling(&wanted_machine, machine_default_shape(&wanted_machine));
    }
    *ret_machine = wanted_machine;
    *ret_shape = wanted_shape;
    spares_in_the_making++;
    return true;
}

/* Returns true if a spare was lacking and has been made. */
static bool spare_refill(GError **error)
{
    Machine machine;
    Shape shape;
    if (!spare_begin(&machine, &shape))
        return false;
    Vm *vm = vm_prepare(&machine, &shape, false, error);
    SCOPE_LOCK(&lock);
    spares_in_the_making--;
    if (vm)
        g_queue_push_tail(&spares, vm);
    return vm != NULL;
}

static void spare_drop_all(void)
{
    SCOPE_LOCK(&lock);
    for (Vm *vm; (vm = g_queue_pop_head(&spares));)
        housekeeping_reap(vm);
}

static void scrap(void *sandbox)
{
    g_autoptr(HeldSandbox) held = sandbox_hold(sandbox);
    factory->scrap(held);
}

/* Returns false if no pool wanted one. */
static bool fill_one(void)
{
    g_mutex_lock(&lock);
    Pool *pool = neediest();
    if (pool)
        pool->filling++;
    g_mutex_unlock(&lock);
    if (!pool)
        return false;

    g_autoptr(GError) error = NULL;
    int64_t cost = 0;
    LocalSandbox *sandbox = factory->make(pool->source, pool->trust, &cost, &error);
    SCOPE_LOCK(&lock);
    pool->filling--;
    if (sandbox) {
        pool->cost = cost;
        g_queue_push_tail(&pool->ready, sandbox);
    } else {
        log_warning("cannot warm a sandbox of %s: %s", pool->source->id, error->message);
        pool->retry_at = deadline_in(RETRY_DELAY);
    }
    return true;
}

/* Returns false when it is time to stop. One run of work waits for lulls until *latest only, so
 * that steady creates cannot starve it. */
static bool await_turn(bool has_work, Deadline *latest)
{
    SCOPE_LOCK(&lock);
    while (!has_work && !has_news && !is_stopping)
        g_cond_wait(&changed, &lock);
    has_news = false;
    if (!has_work)
        *latest = deadline_in(LULL_WAIT_MAX);
    while (!is_stopping && g_get_monotonic_time() < MIN(last_claim + LULL, *latest))
        g_cond_wait_until(&changed, &lock, MIN(last_claim + LULL, *latest));
    return !is_stopping;
}

static void *run_filler(G_GNUC_UNUSED void *data)
{
    Deadline latest = 0;
    for (bool has_work = true; await_turn(has_work, &latest);) {
        g_autoptr(GError) error = NULL;
        /* Twice the headroom, so that what gave way does not come straight back. */
        bool has_room = capacity_has_headroom(2) && capacity_has_disk();
        bool made_spare = has_room && spare_refill(&error);
        has_work = (has_room && fill_one()) || made_spare;
        if (error)
            log_debug("cannot make a spare VM: %s", error->message);
    }
    return NULL;
}

bool warm_start(const WarmFactory *new_factory, GError **error)
{
    factory = new_factory;
    fillers = g_ptr_array_new();
    for (guint i = 0; budget() > 0 && i < MAX(g_get_num_processors() / 2, 1); i++) {
        GThread *filler = g_thread_try_new("warm", run_filler, NULL, error);
        if (!filler)
            return false;
        g_ptr_array_add(fillers, filler);
    }
    return true;
}

/* Takes out the sandboxes beyond each pool's target, or all of them. */
static GSList *take_surplus(bool takes_all)
{
    GSList *surplus = NULL;
    SCOPE_LOCK(&lock);
    for (GList *item = pools, *next; item; item = next) {
        next = item->next;
        Pool *pool = item->data;
        while (pool->ready.length > (takes_all ? 0 : target(pool)))
            surplus = g_slist_prepend(surplus, g_queue_pop_head(&pool->ready));
        if (target(pool) == 0 && pool->filling == 0) {
            snapshot_unref(pool->source);
            g_clear_pointer(&pool->trust, g_bytes_unref);
            g_free(pool);
            pools = g_list_delete_link(pools, item);
            housekeeping_kick();
        }
    }
    return surplus;
}

void warm_give_way(void)
{
    g_slist_free_full(take_surplus(true), scrap);
    spare_drop_all();
    housekeeping_finish_reaping();
}

void warm_stop(void)
{
    g_mutex_lock(&lock);
    is_stopping = true;
    announce();
    g_mutex_unlock(&lock);
    for (guint i = 0; i < fillers->len; i++)
        g_thread_join(fillers->pdata[i]);
    warm_give_way();
}

void warm_tend(void)
{
    g_mutex_lock(&lock);
    for (GList *item = pools; item; item = item->next) {
        Pool *pool = item->data;
        if (deadline_poll_ms(pool->halve_at) == 0) {
            bool keeps_one = pool->demand > 0 && deadline_poll_ms(pool->unused_at) > 0;
            pool->demand = MAX(pool->demand / 2, keeps_one);
            pool->halve_at = deadline_in(DEMAND_HALF_LIFE);
        }
        if (!snapshot_is_retained(pool->source))
            pool->size = pool->demand = 0;
    }
    if (deadline_poll_ms(halve_spares_at) == 0) {
        spare_demand /= 2;
        halve_spares_at = deadline_in(DEMAND_HALF_LIFE);
    }
    while (spares.length > spare_target())
        housekeeping_reap(g_queue_pop_head(&spares));
    announce();
    g_mutex_unlock(&lock);
    g_slist_free_full(take_surplus(false), scrap);
}

static void raise_demand(Pool *pool)
{
    pool->demand = MIN(target(pool) + 1, worker_settings.warm_max);
    pool->halve_at = deadline_in(DEMAND_HALF_LIFE);
}

static LocalSandbox *pop_ready(Snapshot *source, TrustOffer offer)
{
    SCOPE_LOCK(&lock);
    Pool *plain = pool_for(source, NULL);
    Pool *pool = pool_for(source, request_of(offer));
    LocalSandbox *sandbox = g_queue_pop_head(&pool->ready);
    last_claim = g_get_monotonic_time();
    pool->unused_at = deadline_in(UNUSED_AFTER);
    if (!sandbox) {
        raise_demand(pool);
        sandbox = g_queue_pop_head(&plain->ready);
    }
    if (sandbox)
        pool->hits++;
    else
        pool->misses++;
    announce();
    return sandbox;
}

HeldSandbox *warm_take(Snapshot *source, TrustOffer trust)
{
    for (LocalSandbox *found; budget() > 0 && (found = pop_ready(source, trust));) {
        g_autoptr(HeldSandbox) sandbox = sandbox_hold(found);
        if (sandbox->vm && !jail_has_ended(sandbox->vm->jail))
            return g_steal_pointer(&sandbox);
        factory->scrap(sandbox);
    }
    return NULL;
}

void warm_set_size(Snapshot *source, int64_t size)
{
    g_mutex_lock(&lock);
    for (GList *item = pools; item; item = item->next)
        if (g_str_equal(((Pool *)item->data)->source->id, source->id))
            ((Pool *)item->data)->demand = 0;
    pool_for(source, NULL)->size = size;
    announce();
    g_mutex_unlock(&lock);
    g_slist_free_full(take_surplus(false), scrap);
}

static json_t *describe_source(const Snapshot *source)
{
    const Manifest *manifest = &source->manifest;
    return json_pack("{s:s, s:s*, s:o, s:s}", "image", manifest->image, "snapshot_id",
                     source->is_base ? NULL : source->id, "shape", shape_to_json(manifest->shape),
                     "runtime", manifest->machine.runtime->name);
}

static void add_count(json_t *entry, const char *name, int64_t count)
{
    json_object_set_new(entry, name, json_integer(json_get_int(entry, name) + count));
}

/* The pools of one snapshot show as one. */
json_t *warm_describe(void)
{
    SCOPE_LOCK(&lock);
    json_t *list = json_array();
    auto_json json_t *by_source = json_object();
    for (GList *item = pools; item; item = item->next) {
        const Pool *pool = item->data;
        json_t *entry = json_object_get(by_source, pool->source->id);
        if (!entry) {
            entry = describe_source(pool->source);
            json_object_set(by_source, pool->source->id, entry);
            json_array_append_new(list, entry);
        }
        add_count(entry, "size", pool->size);
        add_count(entry, "target", target(pool));
        add_count(entry, "ready", pool->ready.length);
        add_count(entry, "hits", pool->hits);
        add_count(entry, "misses", pool->misses);
        add_count(entry, "memory_mib", pool->ready.length * pool->cost / MIB(1));
    }
    return json_pack("{s:o, s:I}", "pools", list, "budget_mib", budget() / MIB(1));
}
