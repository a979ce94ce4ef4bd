/* At any time a fiber is in one of four places:
 *
 *   its thread     at the start, for work aside, and at the end
 *   `arriving`     on its way from there to its loop
 *   `ready`        it runs in the loop's next round
 *   `waiting`      for its descriptors or its deadline
 *
 * A descriptor stays in the loop's epoll set between waits, until it reports what nobody waits for.
 * The loop does not learn when one is closed. But a fiber gets new ones only on its own thread, so
 * what the loop knows of them holds for one visit. */
#include "gateway/net/fiber.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/thread.h"
#include "gateway/net/coroutine.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* As many as the CPUs that a gateway may use. */
#define LOOP_COUNT 2
#define EVENTS_PER_ROUND 128

typedef struct Fiber Fiber;

/* What a loop knows of a descriptor. */
typedef struct {
    uint32_t visit, events; /* as it was added to the epoll set */
    Fiber *waiter;
} Watch;

typedef struct {
    int epoll_fd, doorbell_fd;
    int fiber_count;
    GQueue arriving;

    /* These belong to the loop's thread. */
    GQueue ready, waiting;
    GArray *watches; /* by descriptor */
    Deadline next_deadline;
    uint32_t last_visit;
} Loop;

typedef struct {
    bool (*run)(void *data, GError **error);
    void *data;
    GError **error;
    bool succeeded;
} Aside;

typedef struct {
    struct pollfd *watched;
    size_t count;
    Deadline deadline;
    bool is_over;
} Wait;

struct Fiber {
    Coroutine *coroutine;
    Loop *loop;
    GList link;
    uint32_t visit; /* a new number each time that it comes from its thread */
    /* Why it has paused. With neither, it has returned. */
    Wait *wait;
    Aside *aside;
    bool is_with_loop;
    GCond has_come_back;
};

static GMutex lock; /* for the first part of each Loop, and is_with_loop */
static Loop loops[LOOP_COUNT];
static _Thread_local Fiber *running;

static Watch *watch_of(Loop *loop, int fd)
{
    if ((guint)fd >= loop->watches->len)
        g_array_set_size(loop->watches, (guint)fd + 1);
    return &g_array_index(loop->watches, Watch, fd);
}

/* A descriptor may be listed twice. */
static uint32_t events_wanted(const Wait *wait, int fd)
{
    uint32_t events = POLLERR | POLLHUP;
    for (size_t i = 0; i < wait->count; i++)
        events |= wait->watched[i].fd == fd ? (uint32_t)wait->watched[i].events : 0;
    return events;
}

static bool set_events(Loop *loop, int fd, uint32_t visit, uint32_t events)
{
    struct epoll_event event = {events, {.u64 = (uint64_t)visit << 32 | (uint32_t)fd}};
    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, fd, &event) < 0 &&
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        return false;
    watch_of(loop, fd)->visit = visit;
    watch_of(loop, fd)->events = events;
    return true;
}

static bool arm(Fiber *fiber, const Wait *wait, int fd)
{
    Watch *watch = watch_of(fiber->loop, fd);
    uint32_t armed = watch->visit == fiber->visit ? watch->events : 0;
    uint32_t events = armed | events_wanted(wait, fd);
    watch->waiter = fiber;
    return events == armed || set_events(fiber->loop, fd, fiber->visit, events);
}

static void pause_for(Fiber *fiber, Wait *wait)
{
    Loop *loop = fiber->loop;
    g_queue_push_tail_link(wait->is_over ? &loop->ready : &loop->waiting, &fiber->link);
    if (!wait->is_over)
        loop->next_deadline = MIN(loop->next_deadline, wait->deadline);
    fiber->wait = wait;
    coroutine_pause();
    fiber->wait = NULL;
}

/* Pauses even if the deadline has passed, so that a busy fiber gives the others their turn. */
static int poll_in_fiber(struct pollfd *watched, size_t count, Deadline deadline)
{
    Loop *loop = running->loop;
    Wait wait = {watched, count, deadline, deadline_poll_ms(deadline) == 0};
    bool is_armed = true;
    for (size_t i = 0; i < count; i++) {
        watched[i].revents = 0;
        if (watched[i].fd >= 0 && !wait.is_over)
            is_armed = is_armed && arm(running, &wait, watched[i].fd);
    }
    if (is_armed)
        pause_for(running, &wait);
    int ready_count = 0;
    for (size_t i = 0; i < count; i++) {
        ready_count += watched[i].revents != 0;
        if (watched[i].fd >= 0)
            watch_of(loop, watched[i].fd)->waiter = NULL;
    }
    if (!is_armed)
        return -1;
    return ready_count > 0 ? ready_count : poll(watched, count, 0);
}

static void wake(Loop *loop, Fiber *fiber)
{
    if (fiber->wait->is_over)
        return;
    fiber->wait->is_over = true;
    g_queue_unlink(&loop->waiting, &fiber->link);
    g_queue_push_tail_link(&loop->ready, &fiber->link);
}

static void take_arrivals(Loop *loop)
{
    eventfd_read(loop->doorbell_fd, &(eventfd_t){0});
    SCOPE_LOCK(&lock);
    for (GList *link; (link = g_queue_pop_head_link(&loop->arriving));) {
        ((Fiber *)link->data)->visit = ++loop->last_visit;
        g_queue_push_tail_link(&loop->ready, link);
    }
}

static void deliver(Fiber *fiber, int fd, uint32_t events)
{
    for (size_t i = 0; i < fiber->wait->count; i++) {
        struct pollfd *entry = &fiber->wait->watched[i];
        if (entry->fd == fd)
            entry->revents = (short)(events & ((uint32_t)entry->events | POLLERR | POLLHUP));
    }
    wake(fiber->loop, fiber);
}

static void take_event(Loop *loop, const struct epoll_event *event)
{
    int fd = (int)(uint32_t)event->data.u64;
    if (fd == loop->doorbell_fd) {
        take_arrivals(loop);
        return;
    }
    Watch *watch = watch_of(loop, fd);
    /* From a socket that is closed here, and that the dialer is about to close. */
    if (watch->visit != event->data.u64 >> 32)
        return;
    if (!watch->waiter) {
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
        watch->events = 0;
        return;
    }
    uint32_t wanted = events_wanted(watch->waiter->wait, fd);
    if (event->events & wanted)
        deliver(watch->waiter, fd, event->events);
    else
        set_events(loop, fd, watch->visit, wanted);
}

/* Few waits last until their deadline, so a search now and then is cheaper than keeping order. */
static void wake_overdue(Loop *loop)
{
    int64_t now = g_get_monotonic_time();
    if (now < loop->next_deadline)
        return;
    loop->next_deadline = DEADLINE_NEVER;
    for (GList *link = loop->waiting.head, *next = NULL; link; link = next) {
        Fiber *fiber = link->data;
        next = link->next;
        if (fiber->wait->deadline <= now)
            wake(loop, fiber);
        else
            loop->next_deadline = MIN(loop->next_deadline, fiber->wait->deadline);
    }
}

/* Returns false if it was the loop's last fiber, and has ended. The loop then has no thread, which
 * gives back the memory that a thread's allocator holds. */
static bool resume(Fiber *fiber)
{
    Loop *loop = fiber->loop;
    running = fiber;
    coroutine_resume(fiber->coroutine);
    if (fiber->wait)
        return true;
    SCOPE_LOCK(&lock);
    loop->fiber_count -= !fiber->aside;
    fiber->is_with_loop = false;
    g_cond_signal(&fiber->has_come_back);
    return loop->fiber_count > 0;
}

static void *serve(void *data)
{
    Loop *loop = data;
    deadline_set_poller(poll_in_fiber);
    for (;;) {
        struct epoll_event events[EVENTS_PER_ROUND];
        int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_ROUND,
                               loop->ready.head ? 0 : deadline_poll_ms(loop->next_deadline));
        for (int i = 0; i < count; i++)
            take_event(loop, &events[i]);
        wake_overdue(loop);
        for (guint left = loop->ready.length; left > 0; left--)
            if (!resume(g_queue_pop_head_link(&loop->ready)->data))
                return NULL;
    }
}

static bool open_loop(Loop *loop)
{
    auto_fd int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    auto_fd int doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event ring = {EPOLLIN, {.u64 = (uint32_t)doorbell_fd}};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, doorbell_fd, &ring) < 0)
        return false;
    loop->epoll_fd = g_steal_fd(&epoll_fd);
    loop->doorbell_fd = g_steal_fd(&doorbell_fd);
    loop->watches = g_array_new(FALSE, TRUE, sizeof(Watch));
    return true;
}

static Loop *join_emptiest_loop(void)
{
    SCOPE_LOCK(&lock);
    Loop *emptiest = loops;
    for (Loop *loop = loops; loop < loops + LOOP_COUNT; loop++)
        emptiest = loop->fiber_count < emptiest->fiber_count ? loop : emptiest;
    if ((!emptiest->watches && !open_loop(emptiest)) ||
        (emptiest->fiber_count == 0 && !thread_start("fibers", serve, emptiest, NULL)))
        return NULL;
    emptiest->fiber_count++;
    return emptiest;
}

/* Returns when the fiber has work aside, or has ended. */
static void lend_to_loop(Fiber *fiber)
{
    g_mutex_lock(&lock);
    fiber->is_with_loop = true;
    g_queue_push_tail_link(&fiber->loop->arriving, &fiber->link);
    g_mutex_unlock(&lock);
    eventfd_write(fiber->loop->doorbell_fd, 1);
    SCOPE_LOCK(&lock);
    while (fiber->is_with_loop)
        g_cond_wait(&fiber->has_come_back, &lock);
}

void fiber_run(void (*run)(void *data), void *data)
{
    g_autoptr(Coroutine) coroutine = coroutine_new(run, data);
    Fiber fiber = {coroutine, coroutine ? join_emptiest_loop() : NULL, {&fiber}};
    if (!fiber.loop) {
        run(data);
        return;
    }
    g_cond_init(&fiber.has_come_back);
    for (lend_to_loop(&fiber); fiber.aside; lend_to_loop(&fiber))
        fiber.aside->succeeded = fiber.aside->run(fiber.aside->data, fiber.aside->error);
    g_cond_clear(&fiber.has_come_back);
}

bool fiber_run_aside(bool (*run)(void *data, GError **error), void *data, GError **error)
{
    Fiber *fiber = running;
    if (!fiber)
        return run(data, error);
    Aside aside = {run, data, error};
    fiber->aside = &aside;
    coroutine_pause();
    fiber->aside = NULL;
    return aside.succeeded;
}
