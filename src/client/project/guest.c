#include "client/project/guest.h"

#include "base/embedded.h"
#include "base/file.h"

#define OUTPUT_GIB_MAX 2
#define COMPLAINT_BYTES_MAX 1000

extern const EmbeddedFile project_files[];

typedef struct {
    int fd;
    int64_t size;
    GString *complaints;
    bool has_exited;
    int64_t exit_code;
} Script;

static bool on_event(G_GNUC_UNUSED const char *kind, G_GNUC_UNUSED const char *id, const char *data,
                     void *context, GError **error)
{
    Script *script = context;
    auto_json json_t *event = json_parse(data, strlen(data), error);
    const char *type = json_get_string(event, "type") ?: "";
    gsize size = 0;
    g_autofree guchar *bytes = g_base64_decode(json_get_string(event, "data_base64") ?: "", &size);
    if (g_str_equal(type, "error"))
        return client_fail_response(400, data, strlen(data), error);
    if ((script->size += (int64_t)size) > (int64_t)OUTPUT_GIB_MAX << 30)
        return fail(error, ERROR_TOO_LARGE, "the changes are over %d GiB", OUTPUT_GIB_MAX);
    if (g_str_equal(type, "stdout") && script->fd >= 0)
        return file_write_all(script->fd, bytes, size, error);
    if (g_str_equal(type, "stderr")) {
        GString *text = g_string_append_len(script->complaints, (char *)bytes, (gssize)size);
        g_string_erase(text, 0, MAX((gssize)text->len - COMPLAINT_BYTES_MAX, 0));
    } else if (g_str_equal(type, "process_exited")) {
        script->has_exited = true;
        script->exit_code = json_get_int(event, "exit_code");
    }
    return event != NULL;
}

bool guest_script_run(const Project *project, const char *directory, const char *const *arguments,
                      int fd, GError **error)
{
    json_t *words = json_pack("[ssss]", "sh", "-c", project_files[0].data, "space-project");
    for (; *arguments; arguments++)
        json_array_append_new(words, json_string(*arguments));
    auto_json json_t *command =
        json_pack("{so, ss, ss*}", "command", words, "user", "0", "cwd", directory);
    g_autofree char *path = client_path("/v1/sandboxes/%s/commands", project->sandbox_id);
    g_autoptr(GString) complaints = g_string_new(NULL);
    Script script = {fd, .complaints = complaints};
    if (!client_read_events(project->client, (ClientRequest){"POST", path, command}, on_event,
                            &script, error))
        return false;
    if (!script.has_exited)
        return fail(error, ERROR_CLOSED, "the sandbox was interrupted; try again");
    return script.exit_code == 0 ||
           fail(error, ERROR_PRECONDITION, "in the sandbox: %s (exit status %" PRId64 ")",
                g_strdelimit(g_strstrip(complaints->str), "\n", ' '), script.exit_code);
}
