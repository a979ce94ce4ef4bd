#include "client/names.h"

#include "base/id.h"

static bool starts_id(const NameKind *kind, const char *id, const char *text)
{
    size_t length = strlen(kind->prefix);
    const char *start = g_str_has_prefix(text, kind->prefix) ? text + length : text;
    return *start && g_str_has_prefix(id, kind->prefix) && g_str_has_prefix(id + length, start);
}

/* The borrowed ids of those that fit. */
static GPtrArray *match(const NameKind *kind, const json_t *items, const char *text, bool by_name)
{
    GPtrArray *ids = g_ptr_array_new();
    size_t index = 0;
    json_t *item = NULL;
    json_array_foreach (items, index, item) {
        const char *id = json_get_string(item, kind->id_key);
        const char *name = kind->name_key ? json_get_string(item, kind->name_key) : NULL;
        if (id && (by_name ? g_strcmp0(name, text) == 0 : starts_id(kind, id, text)))
            g_ptr_array_add(ids, (char *)id);
    }
    return ids;
}

char *names_find(Client *client, const NameKind *kind, const char *path, const char *text,
                 GError **error)
{
    if (id_is_valid(text, kind->prefix))
        return g_strdup(text);
    auto_json json_t *items = client_list(client, path, error);
    if (!items)
        return NULL;
    g_autoptr(GPtrArray) named = match(kind, items, text, true);
    g_autoptr(GPtrArray) begun = match(kind, items, text, false);
    GPtrArray *ids = named->len > 0 ? named : begun;
    if (ids->len == 1)
        return g_strdup(ids->pdata[0]);
    if (ids->len == 0)
        error_set(error, ERROR_NOT_FOUND, "there is no %s \"%s\"", kind->noun, text);
    else
        error_set(error, ERROR_CONFLICT, "\"%s\" fits more than one %s, such as %s and %s", text,
                  kind->noun, (char *)ids->pdata[0], (char *)ids->pdata[1]);
    return NULL;
}

json_t *names_list_sandboxes(Client *client, const char *name, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes?name=%s", name);
    json_t *items =
        g_utf8_validate(name, -1, NULL) ? client_list(client, path, error) : json_array();
    /* A server of version 0.1 lists them all. */
    for (size_t i = json_array_size(items); i > 0; i--)
        if (g_strcmp0(json_get_string(json_array_get(items, i - 1), "name"), name) != 0)
            json_array_remove(items, i - 1);
    return items;
}

char *names_find_sandbox(Client *client, const char *text, GError **error)
{
    static const NameKind kind = {"sandbox", "sbx_", "id", "name"};
    /* Only the start of an id needs the whole list. */
    auto_json json_t *named =
        id_is_valid(text, kind.prefix) ? json_array() : names_list_sandboxes(client, text, error);
    const char *id =
        json_array_size(named) == 1 ? json_get_string(json_array_get(named, 0), "id") : NULL;
    return id || !named ? g_strdup(id) : names_find(client, &kind, "/v1/sandboxes", text, error);
}

char *names_find_process(Client *client, const char *sandbox_id, const char *text, GError **error)
{
    static const NameKind kind = {"process", "proc_", "process_id", "tag"};
    if (id_is_valid(text, "term_"))
        return g_strdup(text);
    g_autofree char *path = client_path("/v1/sandboxes/%s/processes?all=true", sandbox_id);
    if (text)
        return names_find(client, &kind, path, text, error);
    auto_json json_t *processes = client_list(client, path, error);
    const json_t *newest = json_array_get(processes, json_array_size(processes) - 1);
    const char *id = json_get_string(newest, kind.id_key);
    if (processes && !id)
        error_set(error, ERROR_NOT_FOUND, "no command has run in this sandbox");
    return g_strdup(id);
}

char *names_find_snapshot(Client *client, const char *sandbox_id, const char *text, GError **error)
{
    static const NameKind kind = {"snapshot", "snap_", "id", "label"};
    g_autofree char *path = names_snapshots_path(sandbox_id);
    return names_find(client, &kind, path, text, error);
}

char *names_snapshots_path(const char *sandbox_id)
{
    return sandbox_id ? client_path("/v1/sandboxes/%s/snapshots", sandbox_id)
                      : g_strdup("/v1/snapshots");
}
