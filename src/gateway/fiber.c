/* At any time a fiber is in one of four places:
 *
 *   its thread     at the start, for work aside, and at the end
 *   `arriving`     on its way from there to its loop
 *   `ready`        it runs in the loop's next round
 *   `waiting`      for its descriptors or its deadline
 *
 * Each wait arms its descriptors for one event, so the loop need not learn when one is closed. */
#include "gateway/fiber.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/thread.h"
#include "gateway/coroutine.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* As many as the CPUs that a gateway may use. */
#define LOOP_COUNT 2
#define EVENTS_PER_ROUND 128

typedef struct {
    bool is_started;
    int epoll_fd, doorbell_fd;
    int fiber_count;
    GQueue arriving;

    /* These belong to the loop's thread. */
    GQueue ready, waiting;
    GPtrArray *waiters; /* by descriptor */
    Deadline next_deadline;
    uint32_t last_ticket;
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
    uint32_t ticket; /* tells its events from those of an earlier wait */
    bool is_over;
} Wait;

typedef struct {
    Coroutine *coroutine;
    Loop *loop;
    GList link;
    /* Why it has paused. With neither, it has returned. */
    Wait *wait;
    Aside *aside;
    bool is_with_loop;
    GCond has_come_back;
} Fiber;

static GMutex lock; /* for the first part of each Loop, and is_with_loop */
static Loop loops[LOOP_COUNT];
static _Thread_local Fiber *running;

/* A descriptor may be listed twice, but epoll takes it once. */
static bool arm(Loop *loop, const Wait *wait, int fd)
{
    struct epoll_event event = {EPOLLONESHOT, {.u64 = (uint64_t)wait->ticket << 32 | (uint32_t)fd}};
    for (size_t i = 0; i < wait->count; i++)
        event.events |= wait->watched[i].fd == fd ? (uint32_t)wait->watched[i].events : 0;
    if ((guint)fd >= loop->waiters->len)
        g_ptr_array_set_size(loop->waiters, fd + 1);
    loop->waiters->pdata[fd] = running;
    return epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, fd, &event) == 0 ||
           epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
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
    Wait wait = {watched, count, deadline, ++loop->last_ticket, deadline_poll_ms(deadline) == 0};
    bool is_armed = true;
    for (size_t i = 0; i < count; i++) {
        watched[i].revents = 0;
        if (watched[i].fd >= 0 && !wait.is_over)
            is_armed = is_armed && arm(loop, &wait, watched[i].fd);
    }
    if (is_armed)
        pause_for(running, &wait);
    int ready_count = 0;
    for (size_t i = 0; i < count; i++) {
        ready_count += watched[i].revents != 0;
        if ((guint)watched[i].fd < loop->waiters->len)
            loop->waiters->pdata[watched[i].fd] = NULL;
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
    while (loop->arriving.head)
        g_queue_push_tail_link(&loop->ready, g_queue_pop_head_link(&loop->arriving));
}

static void take_event(Loop *loop, const struct epoll_event *event)
{
    int fd = (int)(uint32_t)event->data.u64;
    if (fd == loop->doorbell_fd) {
        take_arrivals(loop);
        return;
    }
    Fiber *fiber = loop->waiters->pdata[fd];
    if (!fiber || fiber->wait->ticket != event->data.u64 >> 32)
        return;
    for (size_t i = 0; i < fiber->wait->count; i++) {
        struct pollfd *entry = &fiber->wait->watched[i];
        if (entry->fd == fd)
            entry->revents = (short)(event->events & ((uint32_t)entry->events | POLLERR | POLLHUP));
    }
    wake(loop, fiber);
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

static void resume(Fiber *fiber)
{
    running = fiber;
    coroutine_resume(fiber->coroutine);
    if (fiber->wait)
        return;
    SCOPE_LOCK(&lock);
    fiber->is_with_loop = false;
    g_cond_signal(&fiber->has_come_back);
}

static void *serve(void *data)
{
    Loop *loop = data;
    loop->waiters = g_ptr_array_new();
    deadline_set_poller(poll_in_fiber);
    for (;;) {
        struct epoll_event events[EVENTS_PER_ROUND];
        int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_ROUND,
                               loop->ready.head ? 0 : deadline_poll_ms(loop->next_deadline));
        for (int i = 0; i < count; i++)
            take_event(loop, &events[i]);
        wake_overdue(loop);
        for (guint left = loop->ready.length; left > 0; left--)
            resume(g_queue_pop_head_link(&loop->ready)->data);
    }
    return NULL;
}

static bool start(Loop *loop)
{
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event ring = {EPOLLIN, {.u64 = (uint32_t)loop->doorbell_fd}};
    loop->is_started = epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, loop->doorbell_fd, &ring) == 0 &&
                       thread_start("fibers", serve, loop, NULL);
    if (!loop->is_started) {
        fd_clear(&loop->epoll_fd);
        fd_clear(&loop->doorbell_fd);
    }
    return loop->is_started;
}

static Loop *join_emptiest_loop(void)
{
    SCOPE_LOCK(&lock);
    Loop *emptiest = loops;
    for (Loop *loop = loops; loop < loops + LOOP_COUNT; loop++)
        emptiest = loop->fiber_count < emptiest->fiber_count ? loop : emptiest;
    if (!emptiest->is_started && !start(emptiest))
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
    SCOPE_LOCK(&lock);
    fiber.loop->fiber_count--;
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
