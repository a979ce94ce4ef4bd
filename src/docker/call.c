#include "docker/call.h"

#include "base/tool.h"
#include "model/duration.h"

bool docker_respond(DockerCall *call, int status, json_t *body)
{
    auto_json json_t *taken = body;
    if (taken)
        http_respond_json(call->http, status, taken);
    return taken != NULL;
}

bool docker_respond_empty(DockerCall *call, int status)
{
    http_respond(call->http, status, NULL, "", 0);
    return true;
}

static int status_of(const GError *error)
{
    switch (error_code(error)) {
    case ERROR_INVALID:
    case ERROR_SHAPE:
    case ERROR_TOO_LARGE:
        return 400;
    case ERROR_UNAUTHORIZED:
        return 401;
    case ERROR_FORBIDDEN:
    case ERROR_QUOTA:
        return 403;
    case ERROR_NOT_FOUND:
        return 404;
    case ERROR_CONFLICT:
        return 409;
    default:
        /* Not 503 either: clients take that for a swarm's. */
        return 500;
    }
}

void docker_respond_error(DockerCall *call, const GError *error)
{
    docker_respond(call, status_of(error),
                   json_pack("{s:o}", "message", json_text(error->message)));
}

bool docker_stream_line(DockerCall *call, json_t *line, GError **error)
{
    auto_json json_t *taken = line;
    call->http->is_patient = true;
    if (!call->http->has_responded &&
        !http_respond_start(call->http, 200, "application/json", HTTP_SIZE_CHUNKED, error))
        return false;
    if (!taken)
        return true;
    g_autofree char *json = json_format(taken);
    g_autofree char *text = g_strconcat(json, "\n", NULL);
    return http_write(call->http, text, strlen(text), error);
}

char *docker_query(const DockerCall *call, const char *name)
{
    g_autofree char *value = NULL;
    http_request_query(call->http->request, name, &value, NULL);
    return value && *value ? g_steal_pointer(&value) : NULL;
}

char **docker_query_all(const DockerCall *call, const char *name)
{
    const char *query = strchr(call->http->request->target, '?');
    g_autoptr(GStrvBuilder) values = g_strv_builder_new();
    GUriParamsIter iterator;
    g_uri_params_iter_init(&iterator, query ? query + 1 : "", -1, "&", G_URI_PARAMS_WWW_FORM);
    for (;;) {
        g_autofree char *key = NULL;
        g_autofree char *value = NULL;
        if (!g_uri_params_iter_next(&iterator, &key, &value, NULL))
            return g_strv_builder_end(values);
        if (g_str_equal(key, name) && *value)
            g_strv_builder_add(values, value);
    }
}

bool docker_query_flag(const DockerCall *call, const char *name)
{
    g_autofree char *value = docker_query(call, name);
    g_autofree char *lower = g_ascii_strdown(value ? value : "0", -1);
    return !g_strv_contains(ARGV("0", "no", "false", "none"), lower);
}

bool docker_query_int(const DockerCall *call, const char *name, int64_t *ret, GError **error)
{
    g_autofree char *text = docker_query(call, name);
    return !text || g_ascii_string_to_signed(text, 10, INT32_MIN, INT32_MAX, ret, NULL) ||
           fail(error, ERROR_INVALID, "`%s` must be a whole number", name);
}

static bool parse_seconds(const char *text, int64_t *ret)
{
    if (!g_regex_match_simple("^[0-9]{1,11}(\\.[0-9]*)?\\z", text, 0, 0))
        return false;
    *ret = (int64_t)(g_ascii_strtod(text, NULL) * SECONDS(1));
    return true;
}

bool docker_query_time(const DockerCall *call, const char *name, int64_t *ret, GError **error)
{
    g_autofree char *text = docker_query(call, name);
    return !text || parse_seconds(text, ret) ||
           fail(error, ERROR_INVALID, "`%s` must be seconds since the epoch", name);
}

/* Go's clients send {"value": true}, and docker-py ["value"]. NULL if it is neither. */
static json_t *filter_values(json_t *given)
{
    auto_json json_t *values = json_is_array(given) ? json_incref(given) : json_array();
    const char *value = NULL;
    json_t *is_set = NULL;
    json_object_foreach (given, value, is_set)
        json_array_append_new(values, json_string(value));
    for (size_t i = 0; i < json_array_size(values); i++)
        if (!json_is_string(json_array_get(values, i)))
            return NULL;
    return json_is_array(given) || json_is_object(given) ? g_steal_pointer(&values) : NULL;
}

json_t *docker_filters(const DockerCall *call, const char *const *known, GError **error)
{
    g_autofree char *text = docker_query(call, "filters");
    auto_json json_t *given = text ? json_parse_untrusted(text, strlen(text), NULL) : json_object();
    if (!json_is_object(given)) {
        error_set(error, ERROR_INVALID, "invalid filter: `filters` must be a JSON object");
        return NULL;
    }
    auto_json json_t *filters = json_object();
    const char *key = NULL;
    json_t *values = NULL;
    json_object_foreach (given, key, values) {
        if (!g_strv_contains(known, key) ||
            json_object_set_new(filters, key, filter_values(values)) != 0) {
            error_set(error, ERROR_INVALID, "invalid filter '%s'", key);
            return NULL;
        }
    }
    return g_steal_pointer(&filters);
}

static gboolean is_found(const void *pattern, const void *text)
{
    return g_regex_match_simple(pattern, text, 0, 0);
}

static bool passes(const json_t *values, GEqualFunc fits, const char *value)
{
    for (size_t i = 0; value && i < json_array_size(values); i++)
        if (fits(json_string_value(json_array_get(values, i)), value))
            return true;
    return json_array_size(values) == 0;
}

bool docker_filter_allows(const json_t *filters, const char *key, const char *value)
{
    return passes(json_object_get(filters, key), g_str_equal, value);
}

bool docker_filter_flag(const json_t *filters, const char *key, bool value)
{
    return docker_filter_allows(filters, key, value ? "true" : "false") ||
           docker_filter_allows(filters, key, value ? "1" : "0");
}

bool docker_filter_matches(const json_t *filters, const char *key, const char *value)
{
    return passes(json_object_get(filters, key), is_found, value);
}

static size_t count_labels(const json_t *wanted, const json_t *labels)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        g_auto(GStrv) halves = g_strsplit(json_string_value(json_array_get(wanted, i)), "=", 2);
        const char *value = halves[0] ? json_get_string(labels, halves[0]) : NULL;
        count += value && (!halves[1] || g_str_equal(halves[1], value));
    }
    return count;
}

bool docker_filter_labels(const json_t *filters, const json_t *labels)
{
    const json_t *wanted = json_object_get(filters, "label");
    return count_labels(wanted, labels) == json_array_size(wanted) &&
           count_labels(json_object_get(filters, "label!"), labels) == 0;
}

bool docker_filter_until(const json_t *filters, int64_t *ret, GError **error)
{
    const char *text = json_string_value(json_array_get(json_object_get(filters, "until"), 0));
    *ret = INT64_MAX;
    if (!text || parse_seconds(text, ret))
        return true;
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    g_autoptr(GDateTime) date = g_date_time_new_from_iso8601(text, zone);
    int64_t age = 0;
    if (!date && !duration_parse(text, &age, NULL))
        return fail(error, ERROR_INVALID, "`until` must be a time, or a duration such as 24h");
    *ret = date ? SECONDS(g_date_time_to_unix(date)) : clock_now() - age;
    return true;
}
