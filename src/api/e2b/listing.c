/* Describing and finding sandboxes. */
#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"

typedef struct {
    bool wants_running, wants_paused, is_ascending;
    char *template;
    json_t *metadata;
    int64_t started_after;
} Filter;

static void filter_done(Filter *filter)
{
    g_free(filter->template);
    json_decref(filter->metadata);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Filter, filter_done)

/* The SDKs encode each key and value twice, within the parameter's own encoding. */
static char *decode_twice(char *text)
{
    g_autofree char *once = g_uri_unescape_string(g_strdelimit(text, "+", ' '), NULL);
    return once ? g_uri_unescape_string(once, NULL) : NULL;
}

static bool read_metadata(const char *text, json_t *metadata, GError **error)
{
    g_auto(GStrv) pairs = g_strsplit(text ? text : "", "&", -1);
    for (char **pair = pairs; *pair; pair++) {
        g_auto(GStrv) sides = g_strsplit(*pair, "=", 2);
        g_autofree char *key = sides[0] ? decode_twice(sides[0]) : NULL;
        g_autofree char *value = key && sides[1] ? decode_twice(sides[1]) : NULL;
        if (!value || json_object_set_new(metadata, key, json_string(value)) < 0)
            return fail_field(error, "metadata", "`metadata` must be encoded KEY=VALUE pairs");
    }
    return true;
}

static bool read_states(const char *text, Filter *filter, GError **error)
{
    g_auto(GStrv) states = g_strsplit(text && *text ? text : "running,paused", ",", -1);
    for (char **state = states; *state; state++) {
        if (g_str_equal(*state, "running"))
            filter->wants_running = true;
        else if (g_str_equal(*state, "paused"))
            filter->wants_paused = true;
        else
            return fail_field(error, "state", "a `state` is running or paused");
    }
    return true;
}

static bool read_start(const char *text, int64_t *ret, GError **error)
{
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, utc) : NULL;
    if (time)
        *ret = SECONDS(g_date_time_to_unix(time)) + g_date_time_get_microsecond(time);
    return time || !text || fail_field(error, "startedAfter", "`startedAfter` is not a date");
}

static bool read_filter(const ApiCall *call, Filter *filter, GError **error)
{
    const HttpHead *request = call->http->request;
    g_autofree char *states = NULL;
    g_autofree char *metadata = NULL;
    g_autofree char *start = NULL;
    g_autofree char *order = NULL;
    if (!http_request_query(request, "state", &states, error) ||
        !http_request_query(request, "metadata", &metadata, error) ||
        !http_request_query(request, "startedAfter", &start, error) ||
        !http_request_query(request, "order", &order, error) ||
        !http_request_query(request, "template", &filter->template, error))
        return false;
    filter->is_ascending = g_strcmp0(order, "asc") == 0;
    if (order && !filter->is_ascending && !g_str_equal(order, "desc"))
        return fail_field(error, "order", "`order` is asc or desc");
    filter->metadata = json_object();
    return read_states(g_str_has_prefix(call->route->path, "/v2/") ? states : "running", filter,
                       error) &&
           read_metadata(metadata, filter->metadata, error) &&
           read_start(start, &filter->started_after, error);
}

static bool matches(const Filter *filter, const E2bSandbox *sandbox)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (filter->metadata, key, value)
        if (!json_equal(value, json_object_get(sandbox->core->spec.metadata, key)))
            return false;
    return (e2b_sandbox_is_running(sandbox) ? filter->wants_running : filter->wants_paused) &&
           sandbox->core->created_at >= filter->started_after &&
           (!filter->template || g_strcmp0(filter->template, sandbox->core->spec.template) == 0 ||
            g_str_equal(filter->template, sandbox->settings.template));
}

static json_t *detail_of_row(const json_t *row)
{
    return json_incref(json_object_get(row, "detail"));
}

typedef struct {
    const Filter *filter;
    size_t limit;
    json_t *rows; /* one more than the limit shows that there is another page */
} Gathering;

static bool gather(const E2bSandbox *sandbox, void *data)
{
    const Gathering *gathering = data;
    if (matches(gathering->filter, sandbox))
        json_array_append_new(gathering->rows, json_pack("{s:s, s:o}", "id", sandbox->core->id,
                                                         "detail", e2b_sandbox_to_detail(sandbox)));
    return json_array_size(gathering->rows) <= gathering->limit;
}

static bool list_sandboxes(ApiCall *call, GError **error)
{
    g_auto(Filter) filter = {0};
    g_auto(E2bPage) page = {INT32_MAX};
    if (!read_filter(call, &filter, error) ||
        (g_str_has_prefix(call->route->path, "/v2/") && !e2b_page_read(call, &page, error)))
        return false;
    auto_json json_t *rows = json_array();
    return e2b_sandbox_each(&call->caller, page.token, filter.is_ascending, gather,
                            &(Gathering){&filter, (size_t)page.limit, rows}, error) &&
           e2b_page_respond(call, &page, g_steal_pointer(&rows), detail_of_row);
}

static bool get_sandbox(ApiCall *call, GError **error)
{
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_of(call, error);
    json_t *access = sandbox ? e2b_sandbox_to_json(sandbox, call, error) : NULL;
    if (!access)
        return false;
    json_t *detail = e2b_sandbox_to_detail(sandbox);
    json_object_update_new(detail, access);
    return api_respond(call, 200, detail);
}

/* A public port needs only the id, and a viewer may reach nothing inside a guest. */
const Route e2b_listing_routes[] = {
    {"GET", "/sandboxes", list_sandboxes, ROLE_MEMBER},
    {"GET", "/v2/sandboxes", list_sandboxes, ROLE_MEMBER},
    {"GET", "/sandboxes/{id}", get_sandbox, ROLE_MEMBER},
    {0},
};
