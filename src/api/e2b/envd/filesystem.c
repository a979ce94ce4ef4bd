/* The service filesystem.Filesystem. */
#include "api/e2b/envd/connect.h"
#include "base/base64.h"
#include "base/id.h"
#include "control/files/watch.h"

#include <string.h>
#include <sys/stat.h>

#define SERVICE "/filesystem.Filesystem/"
#define EVENTS_BYTES_MAX ((size_t)16 << 20) /* in one answer */

/* A link has the type of what it leads to, if that is there. */
static const char *type_of(const FileInfo *info)
{
    if (S_ISDIR(info->target_mode))
        return "FILE_TYPE_DIRECTORY";
    return info->target_mode == 0 ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_FILE";
}

static json_t *permissions_of(const FileInfo *info)
{
    char text[] = "-rwxrwxrwx";
    if (S_ISLNK(info->mode) || S_ISDIR(info->mode))
        text[0] = S_ISLNK(info->mode) ? 'L' : 'd';
    for (unsigned i = 0; i < 9; i++)
        if (!(info->mode & (S_IRUSR >> i)))
            text[1 + i] = '-';
    return json_string(text);
}

static json_t *entry_to_json(const FileInfo *info)
{
    json_t *metadata = json_object();
    for (char **pair = info->metadata; pair[0] && pair[1]; pair += 2)
        json_object_set_new(metadata, pair[0], json_text(pair[1]));
    const char *target = info->resolved_path ? info->resolved_path : info->link_target;
    g_autofree char *size = g_strdup_printf("%" PRId64, info->size);
    g_autofree char *time = clock_format(info->modified_at);
    return json_pack("{s:o, s:o, s:s, s:s, s:i, s:o, s:o, s:o, s:s, s:b, s:o*, s:o}", "name",
                     json_text(info->name), "path", json_text(info->path), "type", type_of(info),
                     "size", size, "mode",
                     (int)((info->target_mode ? info->target_mode : info->mode) & ACCESSPERMS),
                     "permissions", permissions_of(info), "owner", json_text(info->owner), "group",
                     json_text(info->group), "modifiedTime", time, "isSymlink", S_ISLNK(info->mode),
                     "symlinkTarget", S_ISLNK(info->mode) && target ? json_text(target) : NULL,
                     "metadata", metadata);
}

/* Takes `info`; NULL gives NULL. */
static json_t *entry_reply(FileInfo *info)
{
    g_autoptr(FileInfo) owned = info;
    return owned ? json_pack("{s:o}", "entry", entry_to_json(owned)) : NULL;
}

/* An empty path, which the codec leaves out, is the user's home. */
static bool read_place(const ConnectCall *call, const json_t *message, const char *key,
                       FilePlace *ret, GError **error)
{
    *ret = (FilePlace){call->sandbox_id, call->user, "~", .is_privileged = true};
    return json_read_string(message, key, JSON_OPTIONAL, &ret->path, error);
}

/* For what must not fall back on the home. */
static bool require_place(const ConnectCall *call, const char *key, FilePlace *ret, GError **error)
{
    *ret = (FilePlace){call->sandbox_id, call->user, .is_privileged = true};
    return json_read_string(call->request, key, JSON_REQUIRED, &ret->path, error);
}

static json_t *stat_entry(ConnectCall *call, GError **error)
{
    FilePlace place;
    return read_place(call, call->request, "path", &place, error)
               ? entry_reply(files_stat(&place, error))
               : NULL;
}

static json_t *make_directory(ConnectCall *call, GError **error)
{
    FilePlace place;
    bool is_new = false;
    auto_json json_t *reply = require_place(call, "path", &place, error)
                                  ? entry_reply(files_mkdir(&place, FILE_PARENTS, &is_new, error))
                                  : NULL;
    if (reply && !is_new) {
        error_set(error, ERROR_CONFLICT, "the directory exists already");
        error_add_detail(error, "errno", "EEXIST");
        return NULL;
    }
    /* To the SDKs, already_exists would mean that a directory is there. */
    if (!reply && g_strcmp0(error_detail(*error, "errno"), "EEXIST") == 0) {
        g_clear_error(error);
        error_set(error, ERROR_INVALID, "the path exists, and is not a directory");
    }
    return g_steal_pointer(&reply);
}

static json_t *move(ConnectCall *call, GError **error)
{
    FilePlace source;
    FilePlace destination;
    return require_place(call, "source", &source, error) &&
                   require_place(call, "destination", &destination, error)
               ? entry_reply(files_rename(&source, destination.path, FILE_PARENTS, error))
               : NULL;
}

static json_t *list_directory(ConnectCall *call, GError **error)
{
    FilePlace place;
    int64_t depth = 1;
    if (!read_place(call, call->request, "path", &place, error) ||
        !json_read_int(call->request, "depth", JSON_OPTIONAL, 0, UINT32_MAX, &depth, error))
        return NULL;
    g_autoptr(GPtrArray) found = files_list(&place, (uint32_t)MAX(depth, 1), error);
    if (!found)
        return NULL;
    json_t *entries = json_array();
    for (guint i = 0; i < found->len; i++)
        json_array_append_new(entries, entry_to_json(found->pdata[i]));
    return json_pack("{s:o}", "entries", entries);
}

static json_t *remove_entry(ConnectCall *call, GError **error)
{
    FilePlace place;
    return require_place(call, "path", &place, error) && files_remove(&place, FILE_RECURSIVE, error)
               ? json_object()
               : NULL;
}

static bool read_watch(const ConnectCall *call, const json_t *message, FilePlace *ret_place,
                       unsigned *ret_flags, GError **error)
{
    bool is_recursive = false;
    bool has_entries = false;
    if (!read_place(call, message, "path", ret_place, error) ||
        !json_read_bool(message, "recursive", JSON_OPTIONAL, &is_recursive, error) ||
        !json_read_bool(message, "includeEntry", JSON_OPTIONAL, &has_entries, error))
        return false;
    *ret_flags =
        FILE_OWNERS | (is_recursive ? FILE_RECURSIVE : 0U) | (has_entries ? FILE_ENTRIES : 0U);
    return true;
}

/* E2B has no event for changes that were lost, so that is an error. */
static json_t *change_to_json(const WatchEvent *event, GError **error)
{
    static const char *const types[] = {
        [CHANGE_CREATED] = "EVENT_TYPE_CREATE", [CHANGE_MODIFIED] = "EVENT_TYPE_WRITE",
        [CHANGE_REMOVED] = "EVENT_TYPE_REMOVE", [CHANGE_RENAMED] = "EVENT_TYPE_RENAME",
        [CHANGE_CHMOD] = "EVENT_TYPE_CHMOD",
    };
    if (event->kind == CHANGE_LOST) {
        error_set(error, ERROR_CAPACITY, "there were too many changes, and some have been lost");
        return NULL;
    }
    return json_pack("{s:o, s:s, s:o*}", "name", json_text(event->name), "type", types[event->kind],
                     "entry", event->info ? entry_to_json(event->info) : NULL);
}

static bool watch_directory(ConnectCall *call, GError **error)
{
    FilePlace place;
    unsigned flags = 0;
    g_autoptr(AgentCall) watch = read_watch(call, call->request, &place, &flags, error)
                                     ? files_watch(&place, flags, error)
                                     : NULL;
    json_t *message = watch ? json_pack("{s:{}}", "start") : NULL;
    while (message && connect_send(call, message, error)) {
        g_auto(WatchEvent) event = {0};
        AgentWait wait = connect_wait(call);
        if (!files_watch_next(watch, &wait, &event, error))
            return false;
        if (event.type == WATCH_ENDED)
            return true;
        if (event.type == WATCH_CHANGE)
            message = json_pack("{s:o}", "filesystem", change_to_json(&event, error));
        else
            message = connect_check(call, error) ? json_pack("{s:{}}", "keepalive") : NULL;
    }
    return false;
}

/* `watcher` is the request that made it, with its `user` and `id`. Returns the changes. */
static json_t *use_watcher(const ConnectCall *call, const json_t *watcher, KeptAction action,
                           GError **error)
{
    FilePlace place;
    unsigned flags = 0;
    if (!read_watch(call, watcher, &place, &flags, error))
        return NULL;
    place.user = json_get_string(watcher, "user");
    g_autoptr(AgentCall) kept =
        files_kept_watch(&place, flags, (uint64_t)json_get_int(watcher, "id"), action, error);
    auto_json json_t *changes = json_array();
    AgentWait wait = {deadline_in(AGENT_REPLY_TIMEOUT)};
    for (size_t size = 0; kept;) {
        g_auto(WatchEvent) event = {0};
        if (!files_watch_next(kept, &wait, &event, error))
            return NULL;
        if (event.type == WATCH_ENDED)
            return g_steal_pointer(&changes);
        if (event.type == WATCH_IDLE) {
            agent_fail_protocol(error);
            return NULL;
        }
        json_t *change = change_to_json(&event, error);
        if (json_array_append_new(changes, change) < 0)
            return NULL;
        if ((size += json_dumpb(change, NULL, 0, JSON_COMPACT)) > EVENTS_BYTES_MAX) {
            error_set(error, ERROR_CAPACITY, "the changes are over %zu MiB, and have been lost",
                      EVENTS_BYTES_MAX >> 20);
            return NULL;
        }
    }
    return NULL;
}

/* The guest keeps the watcher and its id holds the rest, so any api can serve the next call. */
static json_t *create_watcher(ConnectCall *call, GError **error)
{
    json_int_t id = 0;
    random_bytes(&id, sizeof id);
    json_object_update_new(call->request,
                           json_pack("{s:I, s:o}", "id", id, "user", json_text(call->user)));
    auto_json json_t *none = use_watcher(call, call->request, KEPT_OPEN, error);
    g_autofree char *text = json_format(call->request);
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    return none ? json_pack("{s:s}", "watcherId", encoded) : NULL;
}

static json_t *use_named_watcher(const ConnectCall *call, KeptAction action, GError **error)
{
    const char *id = NULL;
    if (!json_read_string(call->request, "watcherId", JSON_REQUIRED, &id, error))
        return NULL;
    g_autoptr(GBytes) text = base64_decode(id, NULL);
    auto_json json_t *watcher =
        text ? json_parse_untrusted(g_bytes_get_data(text, NULL), g_bytes_get_size(text), NULL)
             : NULL;
    return use_watcher(call, watcher, action, error);
}

static json_t *get_watcher_events(ConnectCall *call, GError **error)
{
    return json_pack("{s:o}", "events", use_named_watcher(call, KEPT_COLLECT, error));
}

static json_t *remove_watcher(ConnectCall *call, GError **error)
{
    auto_json json_t *none = use_named_watcher(call, KEPT_CLOSE, error);
    return none ? json_object() : NULL;
}

const ConnectMethod filesystem_methods[] = {
    {SERVICE "Stat", stat_entry},
    {SERVICE "MakeDir", make_directory},
    {SERVICE "Move", move},
    {SERVICE "ListDir", list_directory},
    {SERVICE "Remove", remove_entry},
    {SERVICE "WatchDir", .stream = watch_directory},
    {SERVICE "CreateWatcher", create_watcher},
    {SERVICE "GetWatcherEvents", get_watcher_events},
    {SERVICE "RemoveWatcher", remove_watcher},
    {0},
};
