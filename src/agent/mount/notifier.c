#include "agent/mount/notifier.h"

#include "agent/mount/kernel.h"
#include "agent/mount/mailbox.h"
#include "agent/system.h"

#include <string.h>
#include <sys/uio.h>

typedef enum {
    TASK_NODE,
    TASK_NAME,
    TASK_REPLY,
    TASK_CATCH_UP,
} TaskKind;

typedef struct Task {
    TaskKind kind;
    uint64_t number;    /* a node, a request or a count */
    uint64_t directory; /* of `name`; or 0 */
    const char *name;
    STAILQ_ENTRY(Task) of_queue;
} Task;

struct Notifier {
    int device;
    Mailbox *mailbox;
    bool has_thread;
    pthread_t thread;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t changed;
    STAILQ_HEAD(, Task) queue; /* the first stays until it is done */
    bool should_end;
};

static bool send_notice(int device, enum fuse_notify_code code, const void *body, size_t size,
                        const char *name)
{
    size_t name_size = name ? strlen(name) + 1 : 0;
    struct fuse_out_header header = {(uint32_t)(sizeof header + size + name_size), (int32_t)code};
    struct iovec parts[] = {
        {&header, sizeof header}, {(void *)body, size}, {(void *)name, name_size}};
    return writev(device, parts, COUNT_OF(parts)) >= 0;
}

static void forget_name(int device, const Task *task)
{
    struct fuse_notify_inval_entry_out notice = {task->directory, (uint32_t)strlen(task->name)};
    send_notice(device, FUSE_NOTIFY_INVAL_ENTRY, &notice, sizeof notice, task->name);
}

static void note_caught_up(Mailbox *mailbox, uint64_t count)
{
    SCOPE_MAILBOX_LOCK;
    mailbox->catch_ups_done = count;
}

static void perform(const Notifier *notifier, const Task *task)
{
    struct fuse_notify_inval_inode_out notice = {task->number};
    switch (task->kind) {
    case TASK_NODE:
        /* The kernel may have the reply that brings it this node, and not have made its inode yet.
         * Forgetting the name waits for that. */
        if (!send_notice(notifier->device, FUSE_NOTIFY_INVAL_INODE, &notice, sizeof notice, NULL) &&
            task->directory)
            forget_name(notifier->device, task);
        break;
    case TASK_NAME:
        forget_name(notifier->device, task);
        break;
    case TASK_REPLY:
        kernel_send(notifier->device, task->number, 0, NULL, 0);
        break;
    case TASK_CATCH_UP:
        note_caught_up(notifier->mailbox, task->number);
        break;
    }
}

static void *run(void *data)
{
    Notifier *notifier = data;
    pthread_mutex_lock(&notifier->lock);
    while (!notifier->should_end || !STAILQ_EMPTY(&notifier->queue)) {
        Task *task = STAILQ_FIRST(&notifier->queue);
        if (!task) {
            pthread_cond_wait(&notifier->changed, &notifier->lock);
            continue;
        }
        pthread_mutex_unlock(&notifier->lock);
        perform(notifier, task);
        pthread_mutex_lock(&notifier->lock);
        STAILQ_REMOVE_HEAD(&notifier->queue, of_queue);
        free(task);
    }
    pthread_mutex_unlock(&notifier->lock);
    return NULL;
}

Notifier *notifier_new(int device, Mailbox *mailbox)
{
    Notifier *notifier = malloc(sizeof *notifier);
    if (!notifier)
        return NULL;
    *notifier = (Notifier){device, mailbox, .lock = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&notifier->queue);
    return notifier;
}

void notifier_free(Notifier *notifier)
{
    if (notifier && notifier->has_thread) {
        pthread_mutex_lock(&notifier->lock);
        notifier->should_end = true;
        pthread_cond_signal(&notifier->changed);
        pthread_mutex_unlock(&notifier->lock);
        pthread_join(notifier->thread, NULL);
    }
    free(notifier);
}

static bool is_idle(Notifier *notifier)
{
    pthread_mutex_lock(&notifier->lock);
    bool is_empty = STAILQ_EMPTY(&notifier->queue);
    pthread_mutex_unlock(&notifier->lock);
    return is_empty;
}

/* The thread starts with the first task, which most mounts never have. */
static bool enqueue(Notifier *notifier, Task wanted)
{
    if (!notifier->has_thread)
        notifier->has_thread = pthread_create(&notifier->thread, NULL, run, notifier) == 0;
    size_t name_size = wanted.name ? strlen(wanted.name) + 1 : 0;
    Task *task = notifier->has_thread ? malloc(sizeof *task + name_size) : NULL;
    if (!task) {
        report_failure("keep a mount's cache up to date");
        return false;
    }
    *task = wanted;
    if (wanted.name)
        task->name = memcpy(task + 1, wanted.name, name_size);
    pthread_mutex_lock(&notifier->lock);
    STAILQ_INSERT_TAIL(&notifier->queue, task, of_queue);
    pthread_mutex_unlock(&notifier->lock);
    pthread_cond_signal(&notifier->changed);
    return true;
}

void notify_node(Mount *mount, Node *node)
{
    node->is_current = false;
    node->has_stale_pages = true;
    if (node->is_invalidated)
        return;
    const Name *name = LIST_FIRST(&node->names);
    node->is_invalidated =
        enqueue(mount->notifier, (Task){TASK_NODE, node->id, name ? name->directory->id : 0,
                                        name ? name->text : NULL});
}

void notify_name(Mount *mount, const Node *directory, const char *text)
{
    enqueue(mount->notifier, (Task){TASK_NAME, 0, directory->id, text});
}

void notify_attributes_now(const Mount *mount, const Node *node)
{
    struct fuse_notify_inval_inode_out notice = {node->id, .off = -1};
    send_notice(mount->device, FUSE_NOTIFY_INVAL_INODE, &notice, sizeof notice, NULL);
}

static void perform_in_turn(Notifier *notifier, Task task)
{
    if (is_idle(notifier) || !enqueue(notifier, task))
        perform(notifier, &task);
}

void notify_then_reply(Mount *mount, uint64_t unique)
{
    perform_in_turn(mount->notifier, (Task){TASK_REPLY, unique});
}

void notify_then_catch_up(Mount *mount, uint64_t catch_ups_done)
{
    perform_in_turn(mount->notifier, (Task){TASK_CATCH_UP, catch_ups_done});
}
