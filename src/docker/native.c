#include "docker/native.h"

#include "client/operation.h"

#define READ_LENGTH 65536

static const char *const marks[] = {MARK_ENGINE, MARK_ANONYMOUS, MARK_INTERNAL};

char *docker_id_of(const char *native_id)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, native_id ? native_id : "", -1);
}

int64_t docker_time_parse(const char *text)
{
    g_autoptr(GDateTime) date = text ? g_date_time_new_from_iso8601(text, NULL) : NULL;
    return date ? SECONDS(g_date_time_to_unix(date)) + g_date_time_get_microsecond(date) : 0;
}

json_t *docker_time(int64_t time)
{
    g_autofree char *text = time ? clock_format(time) : NULL;
    return json_string(text ? text : "0001-01-01T00:00:00Z");
}

/* Native metadata may also hold numbers and booleans, which a label cannot. */
static json_t *without_marks(const json_t *metadata)
{
    json_t *labels = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)metadata, key, value) {
        g_autofree char *text = json_is_string(value) ? NULL : json_format(value);
        json_object_set_new(labels, key, text ? json_string(text) : json_incref(value));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
        json_object_del(labels, marks[i]);
    return labels;
}

json_t *native_metadata(const DockerSettings *settings, const json_t *labels, const char *flag)
{
    json_t *metadata = without_marks(labels);
    json_object_set_new(metadata, MARK_ENGINE, json_string(settings->engine));
    if (flag)
        json_object_set_new(metadata, flag, json_true());
    return metadata;
}

json_t *native_labels(const json_t *object)
{
    return without_marks(json_object_get(object, "metadata"));
}

bool native_is_ours(const DockerSettings *settings, const json_t *object)
{
    const char *engine = json_get_string(json_object_get(object, "metadata"), MARK_ENGINE);
    return g_strcmp0(engine, settings->engine) == 0;
}

bool native_has_flag(const json_t *object, const char *flag)
{
    return json_get_bool(json_object_get(object, "metadata"), flag);
}

static char *path_of(const char *sandbox_id, const char *suffix)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s", sandbox_id);
    return g_strconcat(path, suffix, NULL);
}

json_t *native_call(Client *client, const char *method, const char *sandbox_id, const char *suffix,
                    json_t *body, GError **error)
{
    auto_json json_t *taken = body;
    g_autofree char *path = path_of(sandbox_id, suffix);
    return client_call(client, method, path, taken, error);
}

bool native_do(Client *client, const char *method, const char *sandbox_id, const char *suffix,
               json_t *body, GError **error)
{
    auto_json json_t *answer = native_call(client, method, sandbox_id, suffix, body, error);
    return answer != NULL;
}

bool native_operate(Client *client, const char *method, const char *sandbox_id, const char *suffix,
                    json_t *body, GError **error)
{
    auto_json json_t *taken = body;
    auto_json json_t *operation = operation_run(client, method, sandbox_id, suffix, taken, error);
    return operation != NULL;
}

char *native_create(Client *client, const json_t *request, GError **error)
{
    auto_json json_t *accepted = operation_start(client, "POST", "/v1/sandboxes", request, error);
    auto_json json_t *operation = accepted ? client_operation_wait(client, accepted, error) : NULL;
    const char *id = json_get_string(accepted, "sandbox_id");
    if (operation && !id)
        error_set(error, ERROR_PROTOCOL, "the server named no sandbox");
    return operation ? g_strdup(id) : NULL;
}

static json_t *file_request(const char *path)
{
    return json_pack("{s:o, s:s}", "path", json_text(path), "user", "root");
}

json_t *native_stat(Client *client, const char *sandbox_id, const char *path, GError **error)
{
    auto_json json_t *answer =
        native_call(client, "POST", sandbox_id, "/files:stat", file_request(path), error);
    json_t *entry = json_object_get(answer, "entry");
    if (answer && !entry)
        error_set(error, ERROR_PROTOCOL, "the server described no file");
    return json_incref(entry);
}

bool native_mkdir(Client *client, const char *sandbox_id, const char *path, GError **error)
{
    return native_do(client, "POST", sandbox_id, "/files:mkdir", file_request(path), error);
}

bool native_write(Client *client, const char *sandbox_id, const char *path, const char *text,
                  bool appends, GError **error)
{
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    json_t *request = file_request(path);
    json_object_update_new(request,
                           json_pack("{s:s, s:b}", "data_base64", encoded, "append", appends));
    return native_do(client, "POST", sandbox_id, "/files:write", request, error);
}

static bool gather(const char *bytes, size_t size, void *data, GError **error)
{
    GString *text = g_string_append_len(data, bytes, (gssize)size);
    return text->len <= READ_LENGTH || fail(error, ERROR_PROTOCOL, "the server sent too much");
}

GString *native_read(Client *client, const char *sandbox_id, const char *path, GError **error)
{
    g_autofree char *route = path_of(sandbox_id, "/files:read");
    auto_json json_t *body = file_request(path);
    json_object_set_new(body, "length", json_integer(READ_LENGTH));
    g_autoptr(GString) text = g_string_new(NULL);
    auto_json json_t *answer = client_send(
        client, &(ClientRequest){"POST", route, body, .download = gather, .data = text}, error);
    return answer ? g_steal_pointer(&text) : NULL;
}
