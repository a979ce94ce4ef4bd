#include "api/description.h"

#include "base/embedded.h"
#include "http/sse.h"
#include "model/fields.h"

#include <string.h>

#define NAME_SHOWN_MAX 64 /* characters */

extern const EmbeddedFile openapi_parts[];

json_t *description_document(void)
{
    static json_t *document;
    if (g_once_init_enter(&document)) {
        json_t *whole = json_pack("{s:{s:s}}", "info", "version", SPACE_VERSION);
        for (const EmbeddedFile *file = openapi_parts; file->name; file++) {
            auto_json json_t *part = json_parse(file->data, file->size, NULL);
            if (json_object_update_recursive(whole, part) < 0)
                g_error("%s is not a JSON object", file->name);
        }
        g_once_init_leave(&document, whole);
    }
    return document;
}

static json_t *component(const char *kind, const char *name)
{
    const json_t *components = json_object_get(description_document(), "components");
    return json_object_get(json_object_get(components, kind), name);
}

/* What the $ref of `node` names among the components of `kind`; NULL if it has none. */
static json_t *referent(const json_t *node, const char *kind)
{
    const char *reference = json_get_string(node, "$ref");
    return reference ? component(kind, strrchr(reference, '/') + 1) : NULL;
}

static const json_t *path_item_of(const char *path)
{
    return json_object_get(json_object_get(description_document(), "paths"), path);
}

static const json_t *operation_of(const char *method, const char *path)
{
    g_autofree char *key = g_ascii_strdown(method, -1);
    return json_object_get(path_item_of(path), key);
}

/* For a message: the client chose `name`. */
static char *shown(const char *name)
{
    g_autofree char *valid = g_utf8_make_valid(name, -1);
    return g_utf8_substring(valid, 0, MIN(g_utf8_strlen(valid, -1), NAME_SHOWN_MAX));
}

static char *list_names(GPtrArray *names)
{
    g_ptr_array_add(names, NULL);
    return names->len > 1 ? g_strjoinv(", ", (char **)names->pdata) : g_strdup("none");
}

static void add_query_names(GPtrArray *names, const json_t *owner)
{
    const json_t *parameters = json_object_get(owner, "parameters");
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *entry = json_array_get(parameters, i);
        const json_t *parameter = referent(entry, "parameters") ?: entry;
        if (g_strcmp0(json_get_string(parameter, "in"), "query") == 0)
            g_ptr_array_add(names, (char *)json_get_string(parameter, "name"));
    }
}

static bool answers_with_stream(const HttpHead *request, const json_t *operation)
{
    const json_t *success = json_object_get(json_object_get(operation, "responses"), "200");
    return json_object_get(json_object_get(success, "content"), "text/event-stream") &&
           sse_is_accepted(request);
}

static bool refuse_parameter(const json_t *operation, const char *name, GPtrArray *known,
                             GError **error)
{
    g_autofree char *text = shown(name);
    g_autofree char *list = list_names(known);
    const char *note = json_get_string(operation, "x-query-note");
    return fail_field(error, text, "unknown query parameter `%s`; this route takes %s%s%s", text,
                      list, note ? ". " : "", note ?: "");
}

bool description_check_query(const char *method, const char *path, const HttpHead *request,
                             GError **error)
{
    const char *query = strchr(request->target, '?');
    const json_t *operation = query ? operation_of(method, path) : NULL;
    if (!operation)
        return true;
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    g_autoptr(GPtrArray) seen = g_ptr_array_new();
    add_query_names(known, path_item_of(path));
    add_query_names(known, operation);
    g_auto(GStrv) pairs = g_strsplit(query + 1, "&", -1);
    for (char **pair = pairs; *pair; pair++) {
        if (!**pair)
            continue;
        g_autofree char *name = g_uri_unescape_segment(*pair, *pair + strcspn(*pair, "="), NULL);
        guint index = 0;
        if (!name || !g_ptr_array_find_with_equal_func(known, name, g_str_equal, &index))
            return refuse_parameter(operation, name ?: *pair, known, error);
        if (g_ptr_array_find(seen, known->pdata[index], NULL))
            return fail_field(error, name, "the query has `%s` twice", name);
        g_ptr_array_add(seen, known->pdata[index]);
        if ((g_str_equal(name, "limit") || g_str_equal(name, "cursor")) &&
            answers_with_stream(request, operation))
            return fail_field(error, name, "`%s` is for pages, not for an event stream", name);
    }
    return true;
}

/* Adds `schema`, if it is one, and all that it refers to or combines. */
static void add_schema(GPtrArray *schemas, const json_t *schema)
{
    static const char *const combinations[] = {"allOf", "anyOf", "oneOf"};
    if (!json_is_object(schema))
        return;
    g_ptr_array_add(schemas, (json_t *)schema);
    add_schema(schemas, referent(schema, "schemas"));
    for (size_t i = 0; i < G_N_ELEMENTS(combinations); i++) {
        const json_t *parts = json_object_get(schema, combinations[i]);
        for (size_t part = 0; part < json_array_size(parts); part++)
            add_schema(schemas, json_array_get(parts, part));
    }
}

/* Adds the schemas of the member `key` to `ret`. False if the object may not have that member. */
static bool find_member(const GPtrArray *schemas, const char *key, GPtrArray *ret)
{
    bool is_closed = false;
    bool is_allowed = false;
    for (guint i = 0; i < schemas->len; i++) {
        const json_t *properties = json_object_get(schemas->pdata[i], "properties");
        const json_t *others = json_object_get(schemas->pdata[i], "additionalProperties");
        const json_t *member = json_object_get(properties, key) ?: others;
        is_closed |= properties || json_is_false(others);
        is_allowed |= member && !json_is_false(member);
        add_schema(ret, member);
    }
    return is_allowed || !is_closed;
}

static bool refuse_field(const GPtrArray *schemas, const GString *place, const char *key,
                         GError **error)
{
    g_autoptr(GPtrArray) known = g_ptr_array_new();
    for (guint i = 0; i < schemas->len; i++) {
        const char *name = NULL;
        json_t *member = NULL;
        json_object_foreach (json_object_get(schemas->pdata[i], "properties"), name, member)
            if (!g_ptr_array_find_with_equal_func(known, name, g_str_equal, NULL))
                g_ptr_array_add(known, (char *)name);
    }
    g_autofree char *list = list_names(known);
    g_autofree char *text = shown(key);
    g_autofree char *field = g_strconcat(place->str, place->len ? "." : "", text, NULL);
    error_set(error, ERROR_SHAPE, "unknown field `%s`; known here: %s", field, list);
    error_add_detail(error, "field", field);
    return false;
}

static bool has_members(const json_t *value)
{
    return json_object_size(value) + json_array_size(value) > 0;
}

/* `place` is where `value` lies in the body, such as "entries[2]". The parser limits the depth. */
static bool check_value(const GPtrArray *schemas, const json_t *value, GString *place,
                        GError **error)
{
    if (schemas->len == 0 || !has_members(value))
        return true;
    size_t length = place->len;
    g_autoptr(GPtrArray) inner = g_ptr_array_new();
    for (guint i = 0; json_is_array(value) && i < schemas->len; i++)
        add_schema(inner, json_object_get(schemas->pdata[i], "items"));
    for (size_t i = 0; i < json_array_size(value); i++) {
        g_string_append_printf(place, "[%zu]", i);
        if (!check_value(inner, json_array_get(value, i), place, error))
            return false;
        g_string_truncate(place, length);
    }
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach ((json_t *)value, key, member) {
        g_ptr_array_set_size(inner, 0);
        if (!find_member(schemas, key, inner))
            return refuse_field(schemas, place, key, error);
        if (!has_members(member))
            continue;
        g_autofree char *text = shown(key);
        g_string_append_printf(place, "%s%s", length ? "." : "", text);
        if (!check_value(inner, member, place, error))
            return false;
        g_string_truncate(place, length);
    }
    return true;
}

static bool check_against(const json_t *schema, const json_t *value, GError **error)
{
    g_autoptr(GPtrArray) schemas = g_ptr_array_new();
    g_autoptr(GString) place = g_string_new(NULL);
    add_schema(schemas, schema);
    return check_value(schemas, value, place, error);
}

bool description_check_body(const char *method, const char *path, const json_t *body,
                            GError **error)
{
    const json_t *operation = operation_of(method, path);
    if (!operation)
        return true;
    const json_t *entry = json_object_get(operation, "requestBody");
    const json_t *content = json_object_get(referent(entry, "requestBodies") ?: entry, "content");
    const json_t *schema = json_object_get(json_object_get(content, "application/json"), "schema");
    auto_json json_t *no_fields = schema ? NULL : json_pack("{s:{}}", "properties");
    return check_against(schema ?: no_fields, body, error);
}

bool description_forbids_body(const char *method, const char *path)
{
    const json_t *operation = operation_of(method, path);
    return operation && !json_object_get(operation, "requestBody");
}

bool description_check_fields(const char *name, const json_t *value, GError **error)
{
    const json_t *schema = component("schemas", name);
    g_assert(schema);
    return check_against(schema, value, error);
}
