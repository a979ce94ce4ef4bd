#include "control/files/files.h"

#include <string.h>

#define USER_MAX 256
#define LATEST_TIME SECONDS(253402300799) /* the end of the year 9999 */
#define LIST_BYTES_MAX ((size_t)32 << 20)
#define STRING_OVERHEAD 40 /* what even an empty one takes in memory */

bool files_check_path(const char *path, GError **error)
{
    if (!path || !path[0])
        return fail_field(error, "path", "the path is empty");
    if (strlen(path) > FILE_PATH_MAX)
        return fail_field(error, "path", "the path is over %d bytes", FILE_PATH_MAX);
    return true;
}

AgentCall *files_begin(const FilePlace *place, uint32_t type, FrameWriter **ret_fields,
                       GError **error)
{
    if (place->user && strlen(place->user) > USER_MAX) {
        (void)fail_field(error, "user", "`user` is over %d bytes", USER_MAX);
        return NULL;
    }
    AgentCall *call = files_check_path(place->path, error)
                          ? agent_open(place->sandbox_id, GUEST_USE_ACCESS, error)
                          : NULL;
    bool names_user = place->user && place->user[0];
    g_autoptr(Sandbox) sandbox =
        call && !names_user ? sandbox_load(place->sandbox_id, error) : NULL;
    if (!call || !(names_user || sandbox)) {
        agent_close(call);
        return NULL;
    }
    FrameWriter *fields = agent_begin(call, type);
    frame_put_string(fields, names_user ? place->user : sandbox->default_user);
    frame_put_string(fields, place->path);
    frame_put_u32(fields, place->is_privileged);
    if (ret_fields)
        *ret_fields = fields;
    return call;
}

bool files_explain(GError **error)
{
    if (error && *error && g_strcmp0(error_detail(*error, "errno"), "ENOENT") == 0)
        error_add_detail(error, "resource", "path");
    return false;
}

bool files_receive(AgentCall *call, Frame *ret, GError **error)
{
    return agent_receive(call, ret, deadline_in(AGENT_REPLY_TIMEOUT), error) ||
           files_explain(error);
}

bool files_expect(AgentCall *call, uint32_t type, Frame *ret, GError **error)
{
    return agent_expect(call, type, ret, error) || files_explain(error);
}

void file_info_free(FileInfo *info)
{
    if (!info)
        return;
    g_free(info->path);
    g_free(info->link_target);
    g_free(info->resolved_path);
    g_free(info->owner);
    g_free(info->group);
    g_strfreev(info->metadata);
    g_free(info);
}

int64_t files_get_time(Frame *frame)
{
    int64_t time = (int64_t)frame_get_u64(frame);
    return CLAMP(time, 0, LATEST_TIME);
}

static char *get_optional(Frame *frame)
{
    const char *text = frame_get_string(frame);
    return text[0] ? g_strdup(text) : NULL;
}

FileInfo *file_info_get(Frame *frame, GError **error)
{
    g_autoptr(FileInfo) info = g_new0(FileInfo, 1);
    info->mode = frame_get_u32(frame);
    info->target_mode = frame_get_u32(frame);
    info->uid = frame_get_u32(frame);
    info->gid = frame_get_u32(frame);
    info->size = (int64_t)frame_get_u64(frame);
    info->link_count = (int64_t)frame_get_u64(frame);
    info->modified_at = files_get_time(frame);
    info->path = g_strdup(frame_get_string(frame));
    info->link_target = get_optional(frame);
    info->resolved_path = get_optional(frame);
    info->owner = g_strdup(frame_get_string(frame));
    info->group = g_strdup(frame_get_string(frame));
    const char **metadata = frame_get_strings(frame, (size_t)2 * FILE_METADATA_MAX);
    info->metadata = g_strdupv((char **)metadata);
    free((void *)metadata);

    const char *slash = strrchr(info->path, '/');
    info->name = slash && slash[1] ? slash + 1 : info->path;
    frame->is_bad = frame->is_bad || info->size < 0 || info->link_count < 0 || !info->path[0] ||
                    g_strv_length(info->metadata) % 2 != 0;
    return agent_check(frame, error) ? g_steal_pointer(&info) : NULL;
}

FileInfo *files_expect_info(AgentCall *call, GError **error)
{
    Frame reply;
    return files_expect(call, REPLY_ENTRY, &reply, error) ? file_info_get(&reply, error) : NULL;
}

FileInfo *files_stat(const FilePlace *place, GError **error)
{
    g_autoptr(AgentCall) call = files_begin(place, REQUEST_STAT, NULL, error);
    return call ? files_expect_info(call, error) : NULL;
}

static bool gather_entries(AgentCall *call, GPtrArray *entries, FilePage *page, GError **error)
{
    size_t size = 0;
    agent_limit_reply(call);
    for (Frame reply; files_receive(call, &reply, error);) {
        if (reply.type != REPLY_ENTRY)
            return reply.type == REPLY_OK || agent_fail_protocol(error);
        size_t entry_size = reply.unread_size;
        g_autoptr(FileInfo) info = file_info_get(&reply, error);
        if (!info)
            return false;
        if (page->after && !listing_is_after(info->path, page->after))
            continue;
        size += entry_size + (size_t)g_strv_length(info->metadata) * STRING_OVERHEAD;
        page->has_more = entries->len == page->limit || size > LIST_BYTES_MAX;
        if (page->has_more)
            return true;
        g_ptr_array_add(entries, g_steal_pointer(&info));
    }
    return false;
}

GPtrArray *files_list_page(const FilePlace *place, uint32_t depth, FilePage *page, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(place, REQUEST_LIST, &fields, error);
    if (!call)
        return NULL;
    frame_put_u32(fields, depth);
    frame_put_string(fields, page->after);
    page->has_more = false;
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func((GDestroyNotify)file_info_free);
    return gather_entries(call, entries, page, error) ? g_steal_pointer(&entries) : NULL;
}

GPtrArray *files_list(const FilePlace *place, uint32_t depth, GError **error)
{
    FilePage page = {.limit = FILE_LIST_MAX};
    g_autoptr(GPtrArray) entries = files_list_page(place, depth, &page, error);
    if (!page.has_more)
        return g_steal_pointer(&entries);
    error_set(
        error, ERROR_INVALID,
        "a listing is at most %d entries and %zu MiB; list less, or give files:list a `limit`",
        FILE_LIST_MAX, LIST_BYTES_MAX >> 20);
    return NULL;
}

FileInfo *files_mkdir(const FilePlace *place, unsigned flags, bool *ret_is_new, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(place, REQUEST_MKDIR, &fields, error);
    if (!call)
        return NULL;
    frame_put_u32(fields, flags);
    g_autoptr(FileInfo) info = files_expect_info(call, error);
    Frame reply;
    if (!info || !files_expect(call, REPLY_OK, &reply, error))
        return NULL;
    if (ret_is_new)
        *ret_is_new = frame_get_u32(&reply);
    return g_steal_pointer(&info);
}

bool files_remove(const FilePlace *place, unsigned flags, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_begin(place, REQUEST_REMOVE, &fields, error);
    if (!call)
        return false;
    frame_put_u32(fields, flags);
    /* Signs of life alone must not hold a thread for ever. */
    Deadline limit = deadline_in(HOURS(1));
    for (Frame reply; files_receive(call, &reply, error);) {
        if (reply.type != FRAME_DATA)
            return reply.type == REPLY_OK || agent_fail_protocol(error);
        if (deadline_poll_ms(limit) == 0)
            return fail(error, ERROR_TIMEOUT, "the removal has taken an hour; ask again to go on");
    }
    return false;
}

FileInfo *files_rename(const FilePlace *place, const char *new_path, unsigned flags, GError **error)
{
    FrameWriter *fields = NULL;
    g_autoptr(AgentCall) call = files_check_path(new_path, error)
                                    ? files_begin(place, REQUEST_RENAME, &fields, error)
                                    : NULL;
    if (!call)
        return NULL;
    frame_put_string(fields, new_path);
    frame_put_u32(fields, flags);
    return files_expect_info(call, error);
}
