#include "control/idle/uptime.h"

#include "base/cleanup.h"
#include "control/sandbox/clocks.h"
#include "store/store.h"

#define BEAT_PERIOD SECONDS(5)
#define OUTAGE_MIN (3 * BEAT_PERIOD)
#define CLOCK_SKEW_MAX HOURS(1) /* a span further ahead was stored by a clock since set back */

typedef struct {
    int64_t began_at, ended_at;
} Outage;

static GMutex lock;
static GArray *outages; /* newest first */
static int64_t beat_at;

static bool record(int64_t now, GError **error)
{
    auto_json json_t *last =
        store_run(
            SQL("DELETE FROM uptime_spans WHERE began_at > $1", SQL_INT(now + CLOCK_SKEW_MAX)),
            error)
            ? store_row(SQL("SELECT * FROM uptime_spans ORDER BY began_at DESC LIMIT 1"), error)
            : NULL;
    if (!last)
        return false;
    int64_t gap = now - json_get_int(last, "ended_at");
    bool is_first = json_object_size(last) == 0;
    if (gap < 0 && gap > -CLOCK_SKEW_MAX)
        return true;
    if (!is_first && gap < OUTAGE_MIN)
        return store_run(SQL("UPDATE uptime_spans SET ended_at = $2 WHERE began_at = $1",
                             SQL_INT(json_get_int(last, "began_at")), SQL_INT(now)),
                         error);
    return store_run(
               SQL("INSERT INTO uptime_spans (began_at, ended_at) VALUES ($1, $1)", SQL_INT(now)),
               error) &&
           (is_first || expiry_postpone(now - OUTAGE_MIN, gap, error));
}

static GArray *outages_between(const json_t *spans)
{
    GArray *gaps = g_array_new(FALSE, FALSE, sizeof(Outage));
    for (size_t i = 1; i < json_array_size(spans); i++) {
        Outage gap = {json_get_int(json_array_get(spans, i), "ended_at"),
                      json_get_int(json_array_get(spans, i - 1), "began_at")};
        g_array_append_val(gaps, gap);
    }
    return gaps;
}

static bool is_beat_due(void)
{
    SCOPE_LOCK(&lock);
    return ABS(clock_now() - beat_at) >= BEAT_PERIOD;
}

bool uptime_beat(GError **error)
{
    if (!is_beat_due())
        return true;
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    int64_t now = clock_now();
    auto_json json_t *spans =
        transaction && record(now, error)
            ? store_rows(SQL("SELECT * FROM uptime_spans ORDER BY began_at DESC"), error)
            : NULL;
    if (!spans || !store_commit(transaction, error))
        return false;
    SCOPE_LOCK(&lock);
    g_clear_pointer(&outages, g_array_unref);
    outages = outages_between(spans);
    beat_at = now;
    return true;
}

/* With the lock held. The first is the one that is not stored yet, and is mostly empty. */
static bool get_outage(guint index, int64_t now, Outage *ret)
{
    if (index == 0)
        *ret = (Outage){outages && now - beat_at >= OUTAGE_MIN ? beat_at : now, now};
    else if (outages && index <= outages->len)
        *ret = g_array_index(outages, Outage, index - 1);
    else
        return false;
    return true;
}

int64_t uptime_lost_since(int64_t time)
{
    SCOPE_LOCK(&lock);
    int64_t now = clock_now();
    int64_t lost = 0;
    Outage outage;
    for (guint i = 0; get_outage(i, now, &outage) && outage.ended_at > time; i++)
        lost += outage.ended_at - MAX(outage.began_at, time);
    return lost;
}

int64_t uptime_ago(int64_t duration)
{
    SCOPE_LOCK(&lock);
    int64_t now = clock_now();
    int64_t time = now - duration;
    Outage outage;
    for (guint i = 0; get_outage(i, now, &outage) && outage.ended_at > time; i++)
        time -= outage.ended_at - outage.began_at;
    return time;
}
