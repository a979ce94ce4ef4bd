#include "worker/sandbox/turn.h"

#include "base/cleanup.h"
#include "base/clock.h"

struct Turn {
    Deadline lapses_at;
    GCond called;
};

static GMutex lock;
static GQueue waiting = G_QUEUE_INIT, holding = G_QUEUE_INIT;

static void call_next(void)
{
    Turn *next = g_queue_peek_head(&waiting);
    if (next)
        g_cond_signal(&next->called);
}

/* 0 if one is free; else when the next lapses. */
static Deadline next_vacancy(void)
{
    Deadline now = deadline_in(0);
    Deadline first = DEADLINE_NEVER;
    guint count = 0;
    for (const GList *item = holding.head; item; item = item->next) {
        Deadline lapses_at = ((const Turn *)item->data)->lapses_at;
        count += lapses_at > now;
        first = lapses_at > now ? MIN(first, lapses_at) : first;
    }
    return count < TURNS_PER_CORE * g_get_num_processors() ? 0 : first;
}

Turn *turn_take(int64_t length)
{
    Turn *turn = g_new0(Turn, 1);
    g_cond_init(&turn->called);
    SCOPE_LOCK(&lock);
    g_queue_push_tail(&waiting, turn);
    while (g_queue_peek_head(&waiting) != turn)
        g_cond_wait(&turn->called, &lock);
    for (Deadline vacancy; (vacancy = next_vacancy());)
        g_cond_wait_until(&turn->called, &lock, vacancy);
    turn->lapses_at = deadline_in(length);
    g_queue_push_tail(&holding, g_queue_pop_head(&waiting));
    call_next();
    return turn;
}

void turn_end(Turn *turn)
{
    if (!turn)
        return;
    SCOPE_LOCK(&lock);
    g_queue_remove(&holding, turn);
    g_cond_clear(&turn->called);
    g_free(turn);
    call_next();
}
