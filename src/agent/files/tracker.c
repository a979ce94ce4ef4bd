/* The record of changed files. It lives in the guest, so it goes with snapshots and forks. */
#include "agent/files/requests.h"
#include "agent/files/watcher.h"

#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/queue.h>

/* Lets events gather, so that a busy workload does not pay for a wake-up with each. */
#define PAUSE_MICROSECONDS 20000
#define READS_MAX 256

typedef struct Changed {
    const char *path;
    TAILQ_ENTRY(Changed) order;
    int64_t last, times[CHANGE_KIND_COUNT];
    char text[];
} Changed;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int poller = -1;
static TAILQ_HEAD(, Changed) by_age = TAILQ_HEAD_INITIALIZER(by_age);
static int64_t last_stamp;

static struct {
    Watcher watcher;
    User user;
    uint8_t *settings; /* the request's fields, which the patterns point into */
    size_t settings_size;
    const char **includes, **excludes;
    char *roots[CHANGE_PATTERNS_MAX + 1];
    void *by_path;
    size_t count;
    int64_t since, lost_at;
} tracker = {.watcher.fd = -1};

/* The time, but never the same one twice, so that it serves as a cursor. */
static int64_t stamp(void)
{
    int64_t now = realtime_microseconds();
    return last_stamp = MAX(last_stamp + 1, now);
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(((const Changed *)one)->path, ((const Changed *)other)->path);
}

static void drop_oldest(void)
{
    Changed *oldest = TAILQ_FIRST(&by_age);
    tracker.lost_at = MAX(tracker.lost_at, oldest->last);
    TAILQ_REMOVE(&by_age, oldest, order);
    tdelete(oldest, &tracker.by_path, compare_paths);
    tracker.count--;
    free(oldest);
}

static const char *root_of(const char *path)
{
    for (char **root = tracker.roots; *root; root++) {
        size_t length = (*root)[1] ? strlen(*root) : 0;
        if (strncmp(path, *root, length) == 0 && (!path[length] || path[length] == '/'))
            return *root;
    }
    return "/";
}

/* As in .gitignore, a pattern with no slash fits a name at any depth, and one that fits a directory
 * fits all that is in it. */
static bool fits(const char *pattern, const char *path, const char *relative)
{
    char copy[PATH_MAX];
    bool floats = strncmp(pattern, "**/", 3) == 0;
    size_t length = (size_t)snprintf(copy, sizeof copy, "%s", pattern + (floats ? 3 : 0));
    length = MIN(length, sizeof copy - 1);
    if (length > 1 && copy[length - 1] == '/')
        copy[length - 1] = '\0';
    /* fnmatch knows no "**", but a plain star crosses slashes unless told not to. */
    int flags = FNM_LEADING_DIR | (strstr(copy, "**") ? 0 : FNM_PATHNAME);
    floats |= !strchr(copy, '/');
    for (char *deep = NULL; (deep = strstr(copy, "/**/"));)
        memmove(deep + 2, deep + 4, strlen(deep + 4) + 1);
    for (const char *rest = copy[0] == '/' ? path : relative;; rest++) {
        if (fnmatch(copy, rest, flags) == 0)
            return true;
        if (!floats || !(rest = strchr(rest, '/')))
            return false;
    }
}

static bool any_fits(const char **patterns, const char *path)
{
    const char *relative = path + strlen(root_of(path));
    for (; *patterns; patterns++)
        if (fits(*patterns, path, relative + (relative[0] == '/')))
            return true;
    return false;
}

static bool is_excluded(Watcher *watcher, const char *path)
{
    (void)watcher;
    return any_fits(tracker.excludes, path);
}

static Changed *take_or_make(const char *path)
{
    Changed **found = (Changed **)tfind(&(Changed){path}, &tracker.by_path, compare_paths);
    if (found) {
        TAILQ_REMOVE(&by_age, *found, order);
        return *found;
    }
    if (tracker.count == CHANGED_FILES_MAX)
        drop_oldest();
    Changed *file = calloc(1, sizeof *file + strlen(path) + 1);
    if (file)
        file->path = memcpy(file->text, path, strlen(path) + 1);
    if (!file || !tsearch(file, &tracker.by_path, compare_paths)) {
        free(file);
        return NULL;
    }
    tracker.count++;
    return file;
}

static void record(Watcher *watcher, ChangeKind kind, const char *path)
{
    if (kind != CHANGE_LOST &&
        (is_excluded(watcher, path) || (tracker.includes[0] && !any_fits(tracker.includes, path))))
        return;
    Changed *file = kind == CHANGE_LOST ? NULL : take_or_make(path);
    if (!file) {
        tracker.lost_at = stamp();
        return;
    }
    file->last = file->times[kind] = stamp();
    TAILQ_INSERT_TAIL(&by_age, file, order);
}

/* Call it with the lock held. */
static void catch_up(void)
{
    user_stop_acting();
    if (tracker.since && user_act_as(&tracker.user))
        for (int i = 0; i < READS_MAX && watcher_read(&tracker.watcher); i++)
            continue;
}

static void *track_forever(void *unused)
{
    for (;; usleep(PAUSE_MICROSECONDS)) {
        epoll_wait(poller, &(struct epoll_event){0}, 1, -1);
        pthread_mutex_lock(&lock);
        catch_up();
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static bool start_thread(void)
{
    if (poller >= 0)
        return true;
    poller = epoll_create1(EPOLL_CLOEXEC);
    pthread_t thread;
    if (poller >= 0 && (errno = pthread_create(&thread, NULL, track_forever, NULL)) == 0)
        return true;
    close_fd(&poller);
    return false;
}

static void stop_tracking(void)
{
    while (tracker.count > 0)
        drop_oldest();
    watcher_done(&tracker.watcher);
    for (char **root = tracker.roots; *root; root++)
        free(*root);
    free((void *)tracker.includes);
    free((void *)tracker.excludes);
    free(tracker.settings);
    memset(&tracker, 0, sizeof tracker);
    tracker.watcher.fd = -1;
}

static bool start_tracking(const FileRequest *request, const Frame *frame)
{
    tracker.user = request->user;
    tracker.watcher = (Watcher){-1, true, record, is_excluded};
    tracker.settings = malloc(frame->unread_size + 1);
    if (!tracker.settings || !start_thread() || !watcher_open(&tracker.watcher) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, tracker.watcher.fd, &(struct epoll_event){EPOLLIN}) < 0)
        return watcher_fail(request, "files");
    tracker.settings_size = frame->unread_size;
    Frame kept = {.unread = memcpy(tracker.settings, frame->unread, frame->unread_size),
                  .unread_size = frame->unread_size};
    auto_free const char **roots = frame_get_strings(&kept, CHANGE_PATTERNS_MAX);
    tracker.includes = frame_get_strings(&kept, CHANGE_PATTERNS_MAX);
    tracker.excludes = frame_get_strings(&kept, CHANGE_PATTERNS_MAX);
    if (!request_is_sound(request->connection, &kept))
        return false;
    for (size_t i = 0; roots[i]; i++) {
        tracker.roots[i] = user_path(&request->user, roots[i]);
        if (!tracker.roots[i] || !watcher_add(&tracker.watcher, tracker.roots[i]))
            return watcher_fail(request, roots[i]);
    }
    tracker.since = stamp();
    return true;
}

void serve_track(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    bool is_enabled = frame_get_u32(frame);
    if (!request_is_sound(connection, frame))
        return;
    pthread_mutex_lock(&lock);
    bool is_same = is_enabled && tracker.since && tracker.watcher.count > 0 &&
                   tracker.user.uid == request.user.uid &&
                   tracker.settings_size == frame->unread_size &&
                   memcmp(tracker.settings, frame->unread, frame->unread_size) == 0;
    if (!is_same)
        stop_tracking();
    if (is_same || !is_enabled || start_tracking(&request, frame))
        frame_put_u64(reply_ok(connection), (uint64_t)tracker.since);
    else
        stop_tracking();
    pthread_mutex_unlock(&lock);
}

static void put_changed(FrameWriter *output, const Changed *file, int64_t after)
{
    uint32_t kinds = 0;
    for (int kind = 0; kind < CHANGE_KIND_COUNT; kind++)
        kinds |= (uint32_t)(file->times[kind] > after) << kind;
    if (!kinds)
        return;
    frame_begin(output, REPLY_CHANGED);
    frame_put_u32(output, kinds);
    frame_put_u64(output, (uint64_t)file->last);
    frame_put_string(output, file->path);
    frame_put_string(output, root_of(file->path));
}

void serve_changes(Connection *connection, Frame *frame)
{
    auto_request FileRequest request = {0};
    if (!file_request_begin(&request, connection, frame))
        return;
    int64_t after = (int64_t)frame_get_u64(frame);
    if (!request_is_sound(connection, frame))
        return;
    pthread_mutex_lock(&lock);
    catch_up();
    int64_t now = stamp();
    after = after < 0 ? MAX(now + after, 0) : after;
    for (const Changed *file = TAILQ_FIRST(&by_age); file; file = TAILQ_NEXT(file, order))
        put_changed(&connection->output, file, after);
    FrameWriter *fields = reply_ok(connection);
    frame_put_u64(fields, (uint64_t)tracker.since);
    frame_put_u64(fields, (uint64_t)MAX(tracker.since, tracker.lost_at));
    frame_put_u64(fields, (uint64_t)now);
    frame_put_u32(fields, tracker.lost_at > after);
    pthread_mutex_unlock(&lock);
}
