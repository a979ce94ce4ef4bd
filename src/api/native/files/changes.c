/* Watch sessions, and the record of changed files. */
#include "api/native/files/changes.h"

#include "api/native/files/fields.h"
#include "api/native/sessions.h"
#include "control/files/watch.h"

#include <string.h>

#define PATTERNS_MAX 64
#define CURSOR_PREFIX "fc1_"

static const char *const kind_names[CHANGE_KIND_COUNT] = {
    [CHANGE_CREATED] = "created", [CHANGE_MODIFIED] = "modified", [CHANGE_REMOVED] = "removed",
    [CHANGE_RENAMED] = "renamed", [CHANGE_CHMOD] = "chmod",       [CHANGE_LOST] = "unknown",
};

static const char *const default_excludes[] = {
    ".git", "node_modules", "__pycache__", ".cache", ".venv", ".npm", NULL,
};

static bool create_watch(ApiCall *call, GError **error)
{
    const char *user = NULL;
    bool is_recursive = false;
    g_autofree char *path = api_read_path(call->body, "path", error);
    if (!path || !json_read_string(call->body, "user", JSON_OPTIONAL, &user, error) ||
        !json_read_bool(call->body, "recursive", JSON_OPTIONAL, &is_recursive, error))
        return false;
    g_autofree char *escaped = g_uri_escape_string(path, "/", false);
    auto_json json_t *target =
        json_pack("{s:o, s:s, s:s*, s:b}", "path", json_text(path), "escaped", escaped, "user",
                  user, "recursive", is_recursive);
    g_autoptr(Session) session =
        api_session_create(call, &(SessionSpec){SESSION_FILE_WATCH, target}, error);
    return api_respond(call, 201, api_session_to_json(session));
}

static bool send_resync(Attachment *attachment, const char *reason, int64_t id, GError **error)
{
    return attachment_send(attachment,
                           json_pack("{s:s, s:s}", "type", "resync_required", "reason", reason), id,
                           error);
}

static bool send_change(Attachment *attachment, const WatchEvent *event, int64_t id, GError **error)
{
    if (event->kind == CHANGE_LOST)
        return send_resync(attachment, "file_watch_restarted", id, error);
    json_t *frame = json_pack("{s:s, s:I, s:s}", "type", "file_event", "seq", (json_int_t)id,
                              "kind", kind_names[event->kind]);
    api_set_path(frame, "path", event->path);
    return attachment_send(attachment, frame, id, error);
}

static bool obey(Attachment *attachment, GBytes *message, GError **error)
{
    auto_json json_t *frame =
        json_parse_untrusted(g_bytes_get_data(message, NULL), g_bytes_get_size(message), NULL);
    const char *type = json_get_string(frame, "type");
    if (g_strcmp0(type, "close") == 0)
        return fail(error, ERROR_CLOSED, "the client has closed the stream");
    if (g_strcmp0(type, "heartbeat") == 0)
        return attachment_send(attachment,
                               json_pack("{s:s, s:I}", "type", "control_accepted", "seq",
                                         (json_int_t)json_get_int(frame, "seq")),
                               NO_EVENT_ID, error);
    error_set(error, ERROR_INVALID, "a file watch takes only `heartbeat` and `close`");
    error_add_detail(error, "reason", "input_not_supported");
    return false;
}

static bool hear_client(Attachment *attachment, GError **error)
{
    for (;;) {
        g_autoptr(GError) cause = NULL;
        g_autoptr(GBytes) message = websocket_receive(attachment->socket, NULL, 0, &cause);
        if (!message)
            return error_is(cause, ERROR_TIMEOUT) ||
                   fail(error, ERROR_CLOSED, "%s", cause->message);
        if (!obey(attachment, message, error))
            return false;
    }
}

bool file_events_serve(Attachment *attachment, GError **error)
{
    const json_t *target = attachment->session->target;
    g_autofree char *path = g_uri_unescape_string(json_get_string(target, "escaped"), NULL);
    FilePlace place = {attachment->session->sandbox_id, json_get_string(target, "user"), path};
    g_autoptr(AgentCall) watch =
        files_watch(&place, json_get_bool(target, "recursive") ? FILE_RECURSIVE : 0, error);
    int64_t id = CLAMP(attachment->last_event_id, 0, INT64_MAX / 2);
    if (!watch || !attachment_begin(attachment, error) ||
        (attachment->last_event_id != NO_EVENT_ID &&
         !send_resync(attachment, "cursor_replay_unavailable", ++id, error)))
        return false;
    for (bool goes_on = true; goes_on;) {
        AgentWait wait = attachment_wait(attachment);
        struct pollfd *client = &wait.watched[AGENT_WATCH_MAX - 1];
        if (attachment->socket)
            *client = (struct pollfd){stream_fd(attachment->call->http->stream), POLLIN};
        g_auto(WatchEvent) event = {0};
        if (!files_watch_next(watch, &wait, &event, error))
            return false;
        if (event.type == WATCH_ENDED)
            return true;
        goes_on = event.type == WATCH_CHANGE
                      ? send_change(attachment, &event, ++id, error)
                      : (!client->revents || hear_client(attachment, error)) &&
                            attachment_tend(attachment, &wait, error);
    }
    return false;
}

static bool track(ApiCall *call, const Tracking *tracking, GError **error)
{
    FilePlace place;
    int64_t since = 0;
    return api_file_place(call, &place, error) && files_track(&place, tracking, &since, error) &&
           api_respond(call, 200,
                       json_pack("{s:b, s:o}", "monitoring_enabled", since != 0, "observed_since",
                                 api_time(since)));
}

static bool enable_changes(ApiCall *call, GError **error)
{
    const json_t *body = call->body;
    bool is_enabled = true;
    bool uses_defaults = true;
    g_auto(GStrv) roots = api_read_strings(body, "roots", PATTERNS_MAX, error);
    g_auto(GStrv) includes =
        roots ? api_read_strings(body, "include_globs", PATTERNS_MAX, error) : NULL;
    g_auto(GStrv) given =
        includes ? api_read_strings(body, "exclude_globs", PATTERNS_MAX, error) : NULL;
    if (!given || !json_read_bool(body, "enabled", JSON_OPTIONAL, &is_enabled, error) ||
        !json_read_bool(body, "use_default_excludes", JSON_OPTIONAL, &uses_defaults, error))
        return false;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)given);
    if (uses_defaults)
        g_strv_builder_addv(builder, (const char **)default_excludes);
    g_auto(GStrv) excludes = g_strv_builder_end(builder);
    return track(call,
                 &(Tracking){is_enabled, (const char *const *)roots, (const char *const *)includes,
                             (const char *const *)excludes},
                 error);
}

static bool disable_changes(ApiCall *call, GError **error)
{
    return track(call, &(Tracking){0}, error);
}

static bool read_after(const json_t *body, int64_t *ret, GError **error)
{
    int64_t window = 0;
    const char *since = NULL;
    const char *cursor = NULL;
    if (!json_read_int(body, "window_seconds", JSON_OPTIONAL, 1, UINT32_MAX, &window, error) ||
        !json_read_string(body, "since", JSON_OPTIONAL, &since, error) ||
        !json_read_string(body, "cursor", JSON_OPTIONAL, &cursor, error))
        return false;
    if ((window != 0) + (since != NULL) + (cursor != NULL) > 1)
        return fail(error, ERROR_INVALID,
                    "give only one of `window_seconds`, `since` and `cursor`");
    *ret = -SECONDS(window);
    if (cursor)
        return (g_str_has_prefix(cursor, CURSOR_PREFIX) &&
                g_ascii_string_to_signed(cursor + strlen(CURSOR_PREFIX), 10, 0, INT64_MAX, ret,
                                         NULL)) ||
               fail_field(error, "cursor", "`cursor` is not one that this route gave");
    g_autoptr(GDateTime) time = since ? g_date_time_new_from_iso8601(since, NULL) : NULL;
    if (time)
        *ret = MAX(SECONDS(g_date_time_to_unix(time)) + g_date_time_get_microsecond(time) - 1, 0);
    return !since || time || fail_field(error, "since", "`since` must be an RFC 3339 time");
}

static json_t *changed_to_json(const ChangedFile *file)
{
    json_t *kinds = json_array();
    for (unsigned kind = 0; kind < CHANGE_KIND_COUNT; kind++)
        if (file->kinds & (1U << kind))
            json_array_append_new(kinds, json_string(kind_names[kind]));
    json_t *json = json_pack("{s:o, s:o, s:o}", "root", json_text(file->root), "last_modified_at",
                             api_time(file->changed_at), "kinds", kinds);
    api_set_path(json, "path", file->path);
    return json;
}

static bool list_changes(ApiCall *call, GError **error)
{
    FilePlace place;
    int64_t after = 0;
    if (!api_file_place(call, &place, error) || !read_after(call->body, &after, error))
        return false;
    g_autoptr(Changes) changes = files_changes(&place, after, error);
    if (!changes)
        return false;
    json_t *files = json_array();
    for (size_t i = 0; i < changes->files->len; i++)
        json_array_append_new(files, changed_to_json(changes->files->pdata[i]));
    bool is_enabled = changes->tracked_since != 0;
    json_t *cursor =
        is_enabled ? json_sprintf(CURSOR_PREFIX "%" PRId64, changes->cursor) : json_null();
    return api_respond(call, 200,
                       json_pack("{s:o, s:o, s:o, s:o, s:b, s:b}", "files", files,    //
                                 "observed_since", api_time(changes->tracked_since),  //
                                 "retained_since", api_time(changes->complete_since), //
                                 "cursor", cursor, "monitoring_enabled", is_enabled,  //
                                 "overflowed", changes->is_incomplete));
}

const Route file_change_routes[] = {
    {"POST", "/v1/sandboxes/{sandbox_id}/file-watch-sessions", create_watch, ROLE_MEMBER,
     ROUTE_JSON | ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}/files:changes_enable", enable_changes, ROLE_MEMBER,
     ROUTE_OPTIONAL_JSON | ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}/files:changes_disable", disable_changes, ROLE_MEMBER,
     ROUTE_OPTIONAL_JSON | ROUTE_KEYED},
    {"POST", "/v1/sandboxes/{sandbox_id}/files:modified", list_changes, ROLE_MEMBER,
     ROUTE_OPTIONAL_JSON | ROUTE_READS},
    {0},
};
