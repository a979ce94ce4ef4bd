#include "api/mcp/tools.h"

#include "api/ports/preview.h"
#include "base/embedded.h"
#include "control/guest/agent.h"
#include "control/volume/volume.h"
#include "model/mount.h"

extern const EmbeddedFile mcp_files[];

void tool_show(ToolCall *call, const char *bytes, size_t size)
{
    g_autofree char *text = g_utf8_make_valid(bytes, (gssize)size);
    json_array_append_new(call->content, json_pack("{s:s, s:s}", "type", "text", "text", text));
}

void tool_show_image(ToolCall *call, GBytes *bytes, const char *type)
{
    g_autofree char *encoded =
        g_base64_encode(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    json_array_append_new(call->content, json_pack("{s:s, s:s, s:s}", "type", "image", "data",
                                                   encoded, "mimeType", type));
}

void tool_say(ToolCall *call, const char *format, ...)
{
    g_autoptr(GString) text = g_string_new(NULL);
    va_list arguments;
    va_start(arguments, format);
    g_string_vprintf(text, format, arguments);
    va_end(arguments);
    tool_show(call, text->str, text->len);
}

size_t text_whole_size(const char *bytes, size_t size)
{
    for (size_t back = 1; back <= MIN(size, 3); back++) {
        unsigned char byte = (unsigned char)bytes[size - back];
        if ((byte & 0xc0) != 0x80)
            return byte < 0xf8 && (size_t)g_utf8_skip[byte] > back ? size - back : size;
    }
    return size;
}

Sandbox *tool_sandbox(ToolCall *call, GError **error)
{
    const char *id = NULL;
    bool is_new = false;
    if (!json_read_string(call->arguments, "sandbox", JSON_OPTIONAL, &id, error))
        return NULL;
    Sandbox *sandbox = workspace_sandbox(call->workspace, id && id[0] ? id : NULL, &is_new, error);
    if (sandbox && is_new)
        tool_say(call, "[This is a new sandbox, %s.]", sandbox->id);
    return sandbox;
}

static bool checkpoint(ToolCall *call, GError **error)
{
    const char *label = NULL;
    g_autoptr(Sandbox) sandbox =
        json_read_string(call->arguments, "label", JSON_OPTIONAL, &label, error)
            ? tool_sandbox(call, error)
            : NULL;
    g_autofree char *id =
        sandbox ? workspace_checkpoint(call->workspace, sandbox, label, error) : NULL;
    if (id)
        tool_say(call, "Saved checkpoint %s", id);
    return id != NULL;
}

static bool roll_back(ToolCall *call, GError **error)
{
    const char *id = NULL;
    g_autofree char *sandbox_id =
        json_read_string(call->arguments, "checkpoint", JSON_REQUIRED, &id, error)
            ? workspace_rollback(call->workspace, id, error)
            : NULL;
    if (sandbox_id)
        tool_say(call, "%s is as it was at %s.", sandbox_id, id);
    return sandbox_id != NULL;
}

static bool fork_sandbox(ToolCall *call, GError **error)
{
    int64_t count = 1;
    g_autoptr(Sandbox) sandbox = json_read_int(call->arguments, "count", JSON_OPTIONAL, 1,
                                               WORKSPACE_SANDBOXES_MAX - 1, &count, error)
                                     ? tool_sandbox(call, error)
                                     : NULL;
    auto_json json_t *children =
        sandbox ? workspace_fork(call->workspace, sandbox, count, error) : NULL;
    if (!children)
        return false;
    g_autofree char *ids = json_format(children);
    tool_say(call, "Made %zu of %" PRId64 " copies. Pass one as `sandbox` to use it: %s",
             json_array_size(children), count, ids);
    return true;
}

static bool delete_held(ToolCall *call, GError **error)
{
    const char *id = NULL;
    if (!json_read_string(call->arguments, "id", JSON_REQUIRED, &id, error) ||
        !workspace_delete(call->workspace, id, error))
        return false;
    tool_say(call, "Deleted %s.", id);
    return true;
}

static bool expose_port(ToolCall *call, GError **error)
{
    int64_t number = 0;
    const char *path = "/";
    if (!json_read_int(call->arguments, "port", JSON_REQUIRED, 1, UINT16_MAX, &number, error) ||
        !json_read_string(call->arguments, "path", JSON_OPTIONAL, &path, error))
        return false;
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    g_autoptr(Guest) server =
        sandbox ? agent_dial_port(sandbox->id, (uint16_t)number, error) : NULL;
    g_autofree char *link = server
                                ? preview_link(call->http, call->workspace.caller,
                                               (Port){sandbox->id, (uint16_t)number}, path, error)
                                : NULL;
    if (link)
        tool_say(call, "Give the user this link. It lets one browser in, within %d minutes: %s",
                 (int)(PORT_TICKET_LIFETIME / MINUTES(1)), link);
    return link != NULL;
}

static bool list_volumes(ToolCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    if (!sandbox)
        return false;
    const json_t *mounts = sandbox->spec.volume_mounts;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        VolumeMount mount = volume_mount_at(mounts, i);
        g_autoptr(Volume) volume = volume_get(call->workspace.caller, mount.volume_id, error);
        if (!volume)
            return false;
        int64_t used = volume_used_bytes(volume);
        g_autofree char *amount = used < 0
                                      ? g_strdup("an unknown part")
                                      : g_format_size_full((guint64)used, G_FORMAT_SIZE_IEC_UNITS);
        tool_say(call, "%s: the volume %s, %s, with %s of %" PRId64 " MiB used", mount.path,
                 volume->name, mount.is_read_only ? "read-only" : "writable", amount,
                 volume->size_mib);
    }
    if (json_array_size(mounts) == 0)
        tool_say(call,
                 "[No volume is mounted. The user can add one with `space mcp -v NAME:/path`.]");
    return true;
}

static const struct {
    const char *name;
    ToolFunc run;
} tools[] = {
    {"run_command", tool_run_command},
    {"read_output", tool_read_output},
    {"read_file", tool_read_file},
    {"write_file", tool_write_file},
    {"list_files", tool_list_files},
    {"edit_file", tool_edit_file},
    {"search_files", tool_search_files},
    {"add_service", tool_add_service},
    {"list_services", tool_list_services},
    {"restart_service", tool_restart_service},
    {"remove_service", tool_remove_service},
    {"list_volumes", list_volumes},
    {"checkpoint", checkpoint},
    {"rollback", roll_back},
    {"fork", fork_sandbox},
    {"delete", delete_held},
    {"expose_port", expose_port},
    {"screenshot", tool_screenshot},
    {"desktop_input", tool_desktop_input},
    {"request_access", tool_request_access},
};

json_t *tools_list(void)
{
    return json_parse(mcp_files[0].data, mcp_files[0].size, NULL);
}

/* To pass over an argument would let the model think that it had had an effect. */
static bool check_arguments(const char *name, const json_t *arguments, GError **error)
{
    auto_json json_t *list = tools_list();
    const json_t *known = NULL;
    size_t index = 0;
    json_t *value = NULL;
    json_array_foreach (json_object_get(list, "tools"), index, value)
        if (g_str_equal(json_get_string(value, "name"), name))
            known = json_object_get(json_object_get(value, "inputSchema"), "properties");
    const char *key = NULL;
    json_object_foreach ((json_t *)arguments, key, value)
        if (!json_object_get(known, key))
            return fail(error, ERROR_INVALID, "%s has no argument `%.100s`", name, key);
    return true;
}

json_t *tools_call(ToolCall *call, const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
        if (!g_str_equal(tools[i].name, name))
            continue;
        call->content = json_array();
        g_autoptr(GError) cause = NULL;
        if (!check_arguments(name, call->arguments, &cause) || !tools[i].run(call, &cause))
            tool_say(call, "%s", cause->message);
        return json_pack("{s:o, s:b}", "content", call->content, "isError",
                         call->is_error || cause);
    }
    error_set(error, ERROR_INVALID, "there is no tool \"%.100s\"", name);
    return NULL;
}
