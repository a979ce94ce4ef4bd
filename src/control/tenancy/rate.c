#include "control/tenancy/rate.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "store/bus.h"
#include "store/replica.h"
#include "store/store.h"

/* The key is "REPLICA ORGANIZATION MICROSECONDS". */
#define TOPIC_BOOKED "booked"
#define GATHERING MILLISECONDS(100)

static GMutex lock;
static json_t *booked_until; /* by organization id, on the monotonic clock */
static json_t *untold; /* likewise: the time booked here that the others have yet to hear of */
static Wakeup has_untold;

/* Call with the lock held. Returns when the organization's bookings would end with one more. */
static Deadline end_with(const char *organization_id, int64_t time)
{
    if (!booked_until)
        booked_until = json_object();
    return MAX(json_get_int(booked_until, organization_id), deadline_in(0)) + time;
}

bool rate_admit(const char *organization_id, int64_t requests_per_second, GError **error)
{
    SCOPE_LOCK(&lock);
    int64_t time = SECONDS(1) / requests_per_second;
    Deadline end = end_with(organization_id, time);
    if (end > deadline_in(SECONDS(1)))
        return fail(error, ERROR_RATE_LIMITED,
                    "the organization may make %" PRId64 " requests a second", requests_per_second);
    json_object_set_new(booked_until, organization_id, json_integer(end));
    if (untold) {
        json_object_set_new(untold, organization_id,
                            json_integer(json_get_int(untold, organization_id) + time));
        wakeup_send(&has_untold);
    }
    return true;
}

static void on_booked(const char *key)
{
    g_auto(GStrv) words = g_strsplit(key, " ", 3);
    if (g_strv_length(words) != 3 || g_str_equal(words[0], replica_id()))
        return;
    SCOPE_LOCK(&lock);
    Deadline end = end_with(words[1], g_ascii_strtoll(words[2], NULL, 10));
    json_object_set_new(booked_until, words[1], json_integer(end));
}

static json_t *take_untold(void)
{
    SCOPE_LOCK(&lock);
    json_t *taken = untold;
    untold = json_object();
    return taken;
}

/* What cannot be told is dropped: a database that is down admits nobody anyway. */
static void tell(json_t *bookings)
{
    g_autoptr(Transaction) transaction = store_begin_in(replica_id(), STORE_LAZY, NULL);
    if (!transaction)
        return;
    const char *organization_id = NULL;
    json_t *time = NULL;
    json_object_foreach (bookings, organization_id, time) {
        g_autofree char *key = g_strdup_printf("%s %s %" JSON_INTEGER_FORMAT, replica_id(),
                                               organization_id, json_integer_value(time));
        store_notify(TOPIC_BOOKED, key);
    }
    store_commit(transaction, NULL);
}

static void *tell_forever(G_GNUC_UNUSED void *data)
{
    while (wakeup_wait(&has_untold, DEADLINE_NEVER)) {
        g_usleep(GATHERING);
        auto_json json_t *bookings = take_untold();
        if (json_object_size(bookings) > 0)
            tell(bookings);
    }
    return NULL;
}

bool rate_start(GError **error)
{
    if (!store_is_shared())
        return true;
    untold = json_object();
    bus_listen(TOPIC_BOOKED, on_booked);
    return thread_start("rate", tell_forever, NULL, error);
}
