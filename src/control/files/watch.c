#include "control/files/watch.h"

#define CHANGES_BYTES_MAX ((size_t)64 << 20)

AgentCall *files_watch(const FilePlace *place, unsigned flags, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(place, REQUEST_WATCH, &fields, error);
    if (!call)
        return NULL;
    frame_put_u32(fields, flags);
    return files_expect(call, REPLY_OK, &(Frame){0}, error) ? g_steal_pointer(&call) : NULL;
}

AgentCall *files_kept_watch(const FilePlace *place, unsigned flags, uint64_t id, KeptAction action,
                            GError **error)
{
    FrameWriter *fields = NULL;
    AgentCall *call = files_begin(place, REQUEST_KEPT_WATCH, &fields, error);
    if (call) {
        frame_put_u32(fields, flags);
        frame_put_u64(fields, id);
        frame_put_u32(fields, action);
    }
    return call;
}

void watch_event_done(WatchEvent *event)
{
    g_clear_pointer(&event->info, file_info_free);
}

bool files_watch_next(AgentCall *watch, AgentWait *wait, WatchEvent *ret, GError **error)
{
    Frame frame;
    AgentOutcome outcome = agent_await(watch, &frame, wait, error);
    *ret = (WatchEvent){outcome == AGENT_FRAME ? WATCH_ENDED : WATCH_IDLE};
    if (outcome != AGENT_FRAME || frame.type == FRAME_END || frame.type == REPLY_OK)
        return outcome != AGENT_FAILED;
    uint32_t kind = frame_get_u32(&frame);
    ret->path = frame_get_string(&frame);
    ret->name = frame_get_string(&frame);
    bool has_entry = frame_get_u32(&frame);
    frame.is_bad |= frame.type != REPLY_CHANGE || kind >= CHANGE_KIND_COUNT;
    if (!agent_check(&frame, error))
        return false;
    ret->type = WATCH_CHANGE;
    ret->kind = kind;
    ret->info = has_entry ? file_info_get(&frame, error) : NULL;
    return !has_entry || ret->info;
}

bool files_track(const FilePlace *place, const Tracking *tracking, int64_t *ret_since,
                 GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(&(FilePlace){place->sandbox_id, place->user, "~"},
                                            REQUEST_TRACK, &fields, error);
    if (!call)
        return false;
    frame_put_u32(fields, tracking->is_enabled);
    frame_put_strings(fields, tracking->roots && tracking->roots[0] ? tracking->roots
                                                                    : (const char *[]){"~", NULL});
    frame_put_strings(fields, tracking->includes);
    frame_put_strings(fields, tracking->excludes);
    Frame reply;
    if (!files_expect(call, REPLY_OK, &reply, error))
        return false;
    *ret_since = files_get_time(&reply);
    return agent_check(&reply, error);
}

static void changed_file_free(void *data)
{
    ChangedFile *file = data;
    g_free(file->path);
    g_free(file->root);
    g_free(file);
}

void changes_free(Changes *changes)
{
    if (!changes)
        return;
    g_ptr_array_unref(changes->files);
    g_free(changes);
}

static bool gather_changes(AgentCall *call, Changes *changes, GError **error)
{
    Frame reply;
    agent_limit_reply(call);
    for (size_t size = 0; files_receive(call, &reply, error);) {
        size += reply.unread_size;
        if (reply.type == REPLY_OK) {
            changes->tracked_since = files_get_time(&reply);
            changes->complete_since = files_get_time(&reply);
            changes->cursor = files_get_time(&reply);
            changes->is_incomplete = frame_get_u32(&reply);
            return agent_check(&reply, error);
        }
        ChangedFile *file = g_new(ChangedFile, 1);
        file->kinds = frame_get_u32(&reply);
        file->changed_at = files_get_time(&reply);
        file->path = g_strdup(frame_get_string(&reply));
        file->root = g_strdup(frame_get_string(&reply));
        g_ptr_array_add(changes->files, file);
        if (reply.is_bad || reply.type != REPLY_CHANGED || size > CHANGES_BYTES_MAX ||
            changes->files->len > CHANGED_FILES_MAX)
            return agent_fail_protocol(error);
    }
    return false;
}

Changes *files_changes(const FilePlace *place, int64_t after, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(&(FilePlace){place->sandbox_id, place->user, "~"},
                                            REQUEST_CHANGES, &fields, error);
    if (!call)
        return NULL;
    frame_put_u64(fields, (uint64_t)after);
    g_autoptr(Changes) changes = g_new0(Changes, 1);
    changes->files = g_ptr_array_new_with_free_func(changed_file_free);
    return gather_changes(call, changes, error) ? g_steal_pointer(&changes) : NULL;
}
