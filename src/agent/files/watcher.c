#include "agent/files/watcher.h"

#include "agent/files/draft.h"
#include "agent/files/walk.h"
#include "agent/system.h"

#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>

#define EVENTS                                                                                     \
    (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF |     \
     IN_EXCL_UNLINK | IN_ONLYDIR)

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int compare_ids(const void *id, const void *watched)
{
    return *(const int *)id - ((const Watched *)watched)->id;
}

static Watched *find(const Watcher *watcher, int id)
{
    return watcher->count
               ? bsearch(&id, watcher->watched, watcher->count, sizeof(Watched), compare_ids)
               : NULL;
}

/* It may have been moved meanwhile. */
static bool confirm(Watched *watched, const char *path)
{
    char *copy = strdup(path);
    if (!copy)
        return false;
    free(watched->path);
    watched->path = copy;
    watched->is_doubted = false;
    return true;
}

/* The kernel's ids rise, so appending keeps the order. */
static bool watch(Watcher *watcher, const char *path, bool is_top)
{
    int id = inotify_add_watch(watcher->fd, path, EVENTS | (is_top ? 0 : IN_DONT_FOLLOW));
    if (id < 0)
        return fail_with(errno == ENOSPC ? EAGAIN : errno);
    Watched *known = find(watcher, id);
    if (known)
        return !known->is_doubted || confirm(known, path);
    Watched *grown = reallocarray(watcher->watched, watcher->count + 1, sizeof(Watched));
    if (!grown)
        return false;
    watcher->watched = grown;
    grown[watcher->count] = (Watched){id, strdup(path), is_top};
    return grown[watcher->count].path && ++watcher->count;
}

static void drop_doubted(Watcher *watcher)
{
    size_t kept = 0;
    for (size_t i = 0; i < watcher->count; i++) {
        Watched each = watcher->watched[i];
        if (each.is_doubted) {
            inotify_rm_watch(watcher->fd, each.id);
            free(each.path);
        } else {
            watcher->watched[kept++] = each;
        }
    }
    watcher->count = kept;
}

/* Stops watching `path` and all below it. */
static void forget(Watcher *watcher, const char *path)
{
    size_t length = strlen(path);
    for (size_t i = 0; i < watcher->count; i++) {
        Watched *each = &watcher->watched[i];
        each->is_doubted =
            starts_with(each->path, path) && (!each->path[length] || each->path[length] == '/');
    }
    drop_doubted(watcher);
}

static WalkStep watch_below(Watcher *watcher, const char *path)
{
    if (watcher->skips && watcher->skips(watcher, path))
        return WALK_SKIP;
    if (watch(watcher, path, false))
        return WALK_ON;
    return errno == ENOENT || errno == EACCES || errno == ENOTDIR ? WALK_SKIP : WALK_FAIL;
}

static WalkStep visit_old(Walk *walk, int directory, const char *name, const struct stat *status)
{
    (void)directory, (void)name;
    return S_ISDIR(status->st_mode) ? watch_below(walk->data, walk->path) : WALK_SKIP;
}

/* What got into a new directory before it was watched has had no events. */
static WalkStep visit_new(Walk *walk, int directory, const char *name, const struct stat *status)
{
    Watcher *watcher = walk->data;
    if (starts_with(name, DRAFT_PREFIX))
        return WALK_SKIP;
    watcher->report(watcher, CHANGE_CREATED, walk->path);
    if (S_ISREG(status->st_mode) && status->st_size > 0)
        watcher->report(watcher, CHANGE_MODIFIED, walk->path);
    return visit_old(walk, directory, name, status);
}

bool watcher_open(Watcher *watcher)
{
    watcher->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return watcher->fd >= 0 || fail_with(errno == EMFILE ? EAGAIN : errno);
}

bool watcher_add(Watcher *watcher, const char *path)
{
    Walk walk = {visit_old, .data = watcher, .skips_forbidden = true};
    return watch(watcher, path, true) && (!watcher->is_recursive || walk_directory(&walk, path, 0));
}

static void add_new_directory(Watcher *watcher, const char *path)
{
    Walk walk = {visit_new, .data = watcher, .skips_forbidden = true};
    WalkStep step = watch_below(watcher, path);
    if (step == WALK_FAIL ||
        (step == WALK_ON && !walk_directory(&walk, path, O_NOFOLLOW) && errno != ENOENT))
        watcher->report(watcher, CHANGE_LOST, path);
}

static void handle_arrival(Watcher *watcher, const struct inotify_event *event, const char *path)
{
    bool is_draft = event->cookie && event->cookie == watcher->draft_cookie;
    if (!is_draft || watcher->draft_is_new)
        watcher->report(watcher, CHANGE_CREATED, path);
    if (is_draft && watcher->draft_is_new && watcher->reports_owners)
        watcher->report(watcher, CHANGE_CHMOD, path);
    if (is_draft)
        watcher->report(watcher, CHANGE_MODIFIED, path);
    if ((event->mask & IN_ISDIR) && watcher->is_recursive)
        add_new_directory(watcher, path);
}

/* The kernel calls a file that has no name yet, such as a draft, "#<inode>". */
static bool is_nameless(const char *name, const char *path)
{
    return name[0] == '#' && !name[1 + strspn(name + 1, "0123456789")] &&
           faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) < 0;
}

static void handle_child(Watcher *watcher, const struct inotify_event *event, const char *path)
{
    if (event->mask & (IN_CREATE | IN_MOVED_TO)) {
        handle_arrival(watcher, event, path);
    } else if (event->mask & (IN_DELETE | IN_MOVED_FROM)) {
        watcher->report(watcher, event->mask & IN_DELETE ? CHANGE_REMOVED : CHANGE_RENAMED, path);
        if (event->mask & IN_ISDIR)
            forget(watcher, path);
    } else if (!is_nameless(event->name, path)) {
        watcher->report(watcher, event->mask & IN_MODIFY ? CHANGE_MODIFIED : CHANGE_CHMOD, path);
    }
}

static bool has_watched_parent(const Watcher *watcher, const char *path)
{
    size_t length = (size_t)(strrchr(path, '/') - path);
    length = length ? length : 1;
    for (size_t i = 0; i < watcher->count; i++) {
        const char *other = watcher->watched[i].path;
        if (strlen(other) == length && strncmp(other, path, length) == 0)
            return true;
    }
    return false;
}

/* The parent tells of any directory but the top one. */
static void handle_own(Watcher *watcher, uint32_t mask, const char *path)
{
    if (!(mask & (IN_DELETE_SELF | IN_MOVE_SELF | IN_UNMOUNT)))
        return;
    if (!has_watched_parent(watcher, path))
        watcher->report(watcher, mask & IN_MOVE_SELF ? CHANGE_RENAMED : CHANGE_REMOVED, path);
    forget(watcher, path);
}

/* The lost events may have told of directories that are new, have moved or are gone. */
static void recover(Watcher *watcher)
{
    size_t count = watcher->count;
    watcher->report(watcher, CHANGE_LOST, watcher->watched[0].path);
    for (size_t i = 0; i < count; i++)
        watcher->watched[i].is_doubted = true;
    for (size_t i = 0; i < count; i++) {
        auto_free char *top = watcher->watched[i].is_top ? strdup(watcher->watched[i].path) : NULL;
        /* A walk that was cut short says nothing about the rest. */
        if (top && !watcher_add(watcher, top) && errno != ENOENT && errno != ENOTDIR)
            for (size_t j = 0; j < count; j++)
                watcher->watched[j].is_doubted = false;
    }
    drop_doubted(watcher);
}

static void handle(Watcher *watcher, const struct inotify_event *event)
{
    if ((event->mask & IN_Q_OVERFLOW) && watcher->count > 0)
        recover(watcher);
    const Watched *directory = find(watcher, event->wd);
    const char *name = event->len ? event->name : "";
    auto_free char *path = NULL;
    if (starts_with(name, DRAFT_PREFIX)) {
        if (event->mask & IN_MOVED_FROM) {
            watcher->draft_cookie = event->cookie;
            watcher->draft_is_new = starts_with(name, DRAFT_PREFIX_OF_NEW);
        }
    } else if (directory && asprintf(&path, "%s%s%s", directory->path,
                                     name[0] && directory->path[1] ? "/" : "", name) >= 0) {
        if (name[0])
            handle_child(watcher, event, path);
        else
            handle_own(watcher, event->mask, path);
    }
}

bool watcher_read(Watcher *watcher)
{
    _Alignas(struct inotify_event) char buffer[16384];
    ssize_t size = read(watcher->fd, buffer, sizeof buffer);
    for (ssize_t at = 0; at < size;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        handle(watcher, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
    return size > 0;
}

void watcher_done(Watcher *watcher)
{
    close_fd(&watcher->fd);
    while (watcher->count > 0)
        free(watcher->watched[--watcher->count].path);
    free(watcher->watched);
    watcher->watched = NULL;
}

bool watcher_fail(const FileRequest *request, const char *path)
{
    if (errno != EAGAIN)
        return file_fail(request, "watch", path);
    return reply_error(request->connection, EAGAIN,
                       "cannot watch %.800s: the sandbox is at a limit in /proc/sys/fs/inotify",
                       path);
}
