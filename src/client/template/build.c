#include "client/template/build.h"

bool template_ensure(Client *client, const char *name, const char *description, GError **error)
{
    auto_json json_t *body =
        json_pack("{s:o, s:s*}", "name", json_text(name), "description", description);
    g_autoptr(GError) cause = NULL;
    if (client_do(client, "POST", TEMPLATES_PATH, body, &cause) || error_is(cause, ERROR_CONFLICT))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

char *template_build_start(Client *client, const char *name, const json_t *request, GError **error)
{
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s/builds", name);
    auto_json json_t *started = template_ensure(client, name, NULL, error)
                                    ? client_call(client, "POST", path, request, error)
                                    : NULL;
    return started ? g_strdup(json_get_string(started, "job_id") ?: "") : NULL;
}

bool template_build_lend(json_t *request, const json_t *to_lend, GError **error)
{
    auto_json json_t *credentials = json_array();
    const char *name = NULL;
    json_t *hosts = NULL;
    json_object_foreach ((json_t *)to_lend, name, hosts)
        if (json_array_append_new(credentials,
                                  json_pack("{s:s, s:O, s:s}", "name", name, "allowed_hosts", hosts,
                                            "value", g_getenv(name))) < 0)
            return fail(error, ERROR_INVALID, "$%s is not UTF-8", name);
    if (json_array_size(credentials) > 0)
        json_object_set(request, "credentials", credentials);
    return true;
}

static bool pass_on(const json_t *lines, BuildWatcher watcher, void *data, GError **error)
{
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        const char *kind = json_get_string(line, "kind");
        if (g_strcmp0(kind, "error") != 0 &&
            !watcher(json_get_string(line, "message"), g_strcmp0(kind, "output") == 0, data, error))
            return false;
    }
    return json_array_size(lines) > 0 || watcher(NULL, false, data, error);
}

json_t *template_build_follow(Client *client, const char *name, const char *id,
                              BuildWatcher watcher, void *data, GError **error)
{
    g_autofree char *logs = client_path(TEMPLATES_PATH "/%s/builds/%s/logs", name, id);
    for (int64_t offset = 0;;) {
        g_autofree char *path = g_strdup_printf("%s?wait=true&offset=%" PRId64, logs, offset);
        auto_json json_t *batch = client_call(client, "GET", path, NULL, error);
        if (!batch || !pass_on(json_object_get(batch, "lines"), watcher, data, error))
            return NULL;
        offset = json_get_int(batch, "next_offset");
        if (!json_get_bool(batch, "finished"))
            continue;
        json_t *build = json_object_get(batch, "build");
        const char *cause = json_get_string(build, "error");
        if (cause || !build)
            error_set(error, ERROR_PRECONDITION, "%s", cause ?: "the server lost the build");
        return cause ? NULL : json_incref(build);
    }
}
