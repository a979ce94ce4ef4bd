/* Tells ThreadSanitizer what GLib's futexes do, which it cannot see. The linker's --wrap sends our
 * calls here, so a synchronizing function of GLib's that is new to the code needs a wrapper here
 * and a name in meson.build. This file itself is not instrumented. */
#include <glib.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN: the linker and the sanitizer dictate these names
/* Declared here, since the linter has no sanitizer/tsan_interface.h. */
#define TRY_LOCK (1U << 4)
void __tsan_acquire(void *address);
void __tsan_release(void *address);
void __tsan_mutex_pre_lock(void *mutex, unsigned flags);
void __tsan_mutex_post_lock(void *mutex, unsigned flags, int recursion);
int __tsan_mutex_pre_unlock(void *mutex, unsigned flags);
void __tsan_mutex_post_unlock(void *mutex, unsigned flags);
void __tsan_mutex_destroy(void *mutex, unsigned flags);
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

/* GLib's slice allocator would hand memory from thread to thread unseen. It reads this before
 * main, and a jailed program has no environment. */
char *getenv(const char *name)
{
    return strcmp(name, "G_SLICE") == 0 ? "always-malloc" : secure_getenv(name);
}

/* Neither shares descriptors with other threads, though the sanitizer believes so: the first has a
 * table of its own, and the second is a new process, made by a bare clone3. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "race:make_taps\nrace:confine_and_exec\n";
}

static void note_locked(GMutex *mutex, unsigned flags)
{
    __tsan_mutex_pre_lock(mutex, flags);
    __tsan_mutex_post_lock(mutex, flags, 0);
}

static void note_unlocking(GMutex *mutex)
{
    __tsan_mutex_pre_unlock(mutex, 0);
    __tsan_mutex_post_unlock(mutex, 0);
}

WRAP(void, g_mutex_lock, GMutex *mutex)
{
    __real_g_mutex_lock(mutex);
    note_locked(mutex, 0);
}

WRAP(gboolean, g_mutex_trylock, GMutex *mutex)
{
    gboolean is_locked = __real_g_mutex_trylock(mutex);
    if (is_locked)
        note_locked(mutex, TRY_LOCK);
    return is_locked;
}

WRAP(void, g_mutex_unlock, GMutex *mutex)
{
    note_unlocking(mutex);
    __real_g_mutex_unlock(mutex);
}

WRAP(void, g_mutex_clear, GMutex *mutex)
{
    __tsan_mutex_destroy(mutex, 0);
    __real_g_mutex_clear(mutex);
}

WRAP(void, g_cond_wait, GCond *condition, GMutex *mutex)
{
    note_unlocking(mutex);
    __real_g_cond_wait(condition, mutex);
    note_locked(mutex, 0);
}

WRAP(gboolean, g_cond_wait_until, GCond *condition, GMutex *mutex, gint64 deadline)
{
    note_unlocking(mutex);
    gboolean is_signalled = __real_g_cond_wait_until(condition, mutex, deadline);
    note_locked(mutex, 0);
    return is_signalled;
}

/* The macros of these two read the flag with an atomic load, which the sanitizer does see. */
typedef struct {
    GOnce *once;
    GThreadFunc run;
    void *data;
} Once;

static void *run_once(void *data)
{
    const Once *call = data;
    void *result = call->run(call->data);
    __tsan_release((void *)&call->once->status);
    return result;
}

WRAP(void *, g_once_impl, GOnce *once, GThreadFunc run, void *data)
{
    void *result = __real_g_once_impl(once, run_once, &(Once){once, run, data});
    __tsan_acquire((void *)&once->status);
    return result;
}

WRAP(gboolean, g_once_init_enter, void *place)
{
    gboolean is_first = __real_g_once_init_enter(place);
    __tsan_acquire(place);
    return is_first;
}

WRAP(void, g_once_init_leave, void *place, gsize result)
{
    __tsan_release(place);
    __real_g_once_init_leave(place, result);
}

/* Only an item's own journey orders anything, so that a queue hides no race between its users. */
static void *taken(void *item)
{
    if (item)
        __tsan_acquire(item);
    return item;
}

/* A queue's own links are made and freed under its own lock, and none of our code runs there. */
static void end_unwatched(G_GNUC_UNUSED const int *scope)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
#define SCOPE_UNWATCHED                                                                            \
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);                                                 \
    __attribute__((cleanup(end_unwatched))) const int scope = 0

WRAP(void, g_async_queue_push, GAsyncQueue *queue, void *item)
{
    __tsan_release(item);
    SCOPE_UNWATCHED;
    __real_g_async_queue_push(queue, item);
}

WRAP(void, g_async_queue_push_front, GAsyncQueue *queue, void *item)
{
    __tsan_release(item);
    SCOPE_UNWATCHED;
    __real_g_async_queue_push_front(queue, item);
}

WRAP(void *, g_async_queue_pop, GAsyncQueue *queue)
{
    SCOPE_UNWATCHED;
    return taken(__real_g_async_queue_pop(queue));
}

WRAP(void *, g_async_queue_timeout_pop, GAsyncQueue *queue, guint64 timeout)
{
    SCOPE_UNWATCHED;
    return taken(__real_g_async_queue_timeout_pop(queue, timeout));
}

/* It takes the place of a pool's own data. */
typedef struct {
    GFunc run;
    void *data;
} PoolWork;

static void run_task(void *item, void *data)
{
    const PoolWork *work = data;
    void *task = taken(item);
    work->run(task, work->data);
    __tsan_release(data);
}

WRAP(GThreadPool *, g_thread_pool_new, GFunc run, void *data, int most, gboolean is_exclusive,
     GError **error)
{
    PoolWork *work = g_memdup2(&(PoolWork){run, data}, sizeof *work);
    return __real_g_thread_pool_new(run_task, work, most, is_exclusive, error);
}

WRAP(gboolean, g_thread_pool_push, GThreadPool *pool, void *item, GError **error)
{
    __tsan_release(item);
    SCOPE_UNWATCHED;
    return __real_g_thread_pool_push(pool, item, error);
}

WRAP(void, g_thread_pool_free, GThreadPool *pool, gboolean is_immediate, gboolean waits)
{
    void *work = pool->user_data;
    __real_g_thread_pool_free(pool, is_immediate, waits);
    __tsan_acquire(work);
}

/* Whoever clears a counted box comes after all who let go of it. */
static _Thread_local GDestroyNotify clear_box;

static void clear_taken_box(void *box)
{
    clear_box(taken(box));
}

WRAP(void, g_atomic_rc_box_release_full, void *box, GDestroyNotify clear)
{
    __tsan_release(box);
    clear_box = clear;
    __real_g_atomic_rc_box_release_full(box, clear_taken_box);
}

WRAP(const char *, g_intern_string, const char *text)
{
    static GMutex table;
    __wrap_g_mutex_lock(&table);
    const char *interned = __real_g_intern_string(text);
    __wrap_g_mutex_unlock(&table);
    return interned;
}
// NOLINTEND
