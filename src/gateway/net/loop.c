#include "gateway/net/loop.h"

#include "base/cleanup.h"

#include <event2/event.h>
#include <sys/eventfd.h>

/* After so many callbacks the loop looks at its sockets, so that no busy task starves the rest. */
#define MAX_RUNS_PER_POLL 512

typedef struct {
    void (*run)(void *data);
    void *data;
    bool is_done;
} Invocation;

static struct event_base *base;

static int doorbell_fd;
static GMutex invocations_lock;
static GCond invocation_done;
static GQueue invocations;

struct event *loop_new_event(int fd, short kinds, void (*on_event)(int, short, void *), void *data)
{
    struct event *event = event_new(base, fd, kinds, on_event, data);
    g_assert(event);
    return event;
}

static void run_task(G_GNUC_UNUSED int fd, G_GNUC_UNUSED short kinds, void *data)
{
    const Task *task = data;
    task->run(task->data);
}

void task_wake(Task *task)
{
    if (!task->wakeup)
        task->wakeup = loop_new_event(-1, 0, run_task, task);
    event_active(task->wakeup, 0, 0);
}

static void end_timer(G_GNUC_UNUSED int fd, G_GNUC_UNUSED short kinds, void *data)
{
    Task *task = data;
    task->timer_due = 0;
    task_wake(task);
}

/* A timer is never put off, as most deadlines move with every request. */
void task_wake_by(Task *task, Deadline deadline)
{
    if (deadline == DEADLINE_NEVER || (task->timer_due && task->timer_due <= deadline))
        return;
    if (!task->timer)
        task->timer = loop_new_event(-1, 0, end_timer, task);
    task->timer_due = deadline;
    int64_t left = MAX(deadline - g_get_monotonic_time(), MILLISECONDS(1));
    event_add(task->timer, &(struct timeval){left / SECONDS(1), left % SECONDS(1)});
}

bool task_is_past(Task *task, Deadline deadline)
{
    if (g_get_monotonic_time() >= deadline)
        return true;
    task_wake_by(task, deadline);
    return false;
}

void task_clear(Task *task)
{
    g_clear_pointer(&task->wakeup, event_free);
    g_clear_pointer(&task->timer, event_free);
}

void loop_watch(int fd, Task *task)
{
    event_add(loop_new_event(fd, EV_READ | EV_PERSIST, run_task, task), NULL);
}

static void run_invocations(G_GNUC_UNUSED void *unused)
{
    eventfd_read(doorbell_fd, &(eventfd_t){0});
    SCOPE_LOCK(&invocations_lock);
    for (Invocation *next; (next = g_queue_pop_head(&invocations));) {
        next->run(next->data);
        next->is_done = true;
    }
    g_cond_broadcast(&invocation_done);
}

void loop_invoke(void (*run)(void *data), void *data)
{
    Invocation invocation = {run, data};
    SCOPE_LOCK(&invocations_lock);
    g_queue_push_tail(&invocations, &invocation);
    eventfd_write(doorbell_fd, 1);
    while (!invocation.is_done)
        g_cond_wait(&invocation_done, &invocations_lock);
}

bool loop_open(GError **error)
{
    static Task doorbell = {run_invocations};
    struct event_config *config = event_config_new();
    event_config_set_max_dispatch_interval(config, NULL, MAX_RUNS_PER_POLL, 0);
    base = event_base_new_with_config(config);
    event_config_free(config);
    doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!base || doorbell_fd < 0)
        return fail_errno(error, "cannot start the event loop");
    loop_watch(doorbell_fd, &doorbell);
    return true;
}

void loop_run(void)
{
    event_base_dispatch(base);
}
