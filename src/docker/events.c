#include "docker/events.h"

#include "base/cleanup.h"
#include "base/tool.h"
#include "docker/notifier.h"

#define EVENTS_KEPT 4096

static GMutex lock;
static json_t *kept[EVENTS_KEPT]; /* a ring */
static uint64_t event_count;
static Notifier news;

void docker_event(const char *type, const char *action, const char *id, json_t *attributes)
{
    json_t *event = json_pack("{s:s, s:s, s:{s:s, s:o}, s:s, s:s, s:s, s:O*}", "Type", type,
                              "Action", action, "Actor", "ID", id, "Attributes",
                              attributes ? attributes : json_object(), "scope", "local", "status",
                              action, "id", id, "from", json_object_get(attributes, "image"));
    SCOPE_LOCK(&lock);
    int64_t now = clock_now();
    json_object_set_new(event, "time", json_integer(now / SECONDS(1)));
    json_object_set_new(event, "timeNano", json_integer(now * 1000));
    json_t **place = &kept[event_count++ % EVENTS_KEPT];
    json_decref(*place);
    *place = event;
    notifier_notify(&news);
}

/* The event at *position, or the oldest that is kept; NULL if there is none yet. */
static json_t *take_event(uint64_t *position)
{
    SCOPE_LOCK(&lock);
    if (event_count > EVENTS_KEPT)
        *position = MAX(*position, event_count - EVENTS_KEPT);
    return *position < event_count ? json_incref(kept[(*position)++ % EVENTS_KEPT]) : NULL;
}

static bool names_actor(const json_t *filters, const char *key, const json_t *event)
{
    const json_t *values = json_object_get(filters, key);
    const json_t *actor = json_object_get(event, "Actor");
    const json_t *attributes = json_object_get(actor, "Attributes");
    bool is_of_type = g_str_equal(json_get_string(event, "Type"), key);
    for (size_t i = 0; is_of_type && i < json_array_size(values); i++)
        if (g_str_has_prefix(json_get_string(actor, "ID"),
                             json_string_value(json_array_get(values, i))))
            return true;
    return docker_filter_allows(filters, key,
                                json_get_string(attributes, is_of_type ? "name" : key));
}

static bool is_wanted(const json_t *filters, const json_t *event)
{
    const char *action = json_get_string(event, "Action");
    g_autofree char *verb = g_strndup(action, strcspn(action, ":"));
    return docker_filter_allows(filters, "type", json_get_string(event, "Type")) &&
           (docker_filter_allows(filters, "event", action) ||
            docker_filter_allows(filters, "event", verb)) &&
           docker_filter_labels(filters,
                                json_object_get(json_object_get(event, "Actor"), "Attributes")) &&
           names_actor(filters, "container", event) && names_actor(filters, "image", event) &&
           names_actor(filters, "network", event) && names_actor(filters, "volume", event);
}

static bool stream_events(DockerCall *call, GError **error)
{
    auto_json json_t *filters = docker_filters(
        call, ARGV("type", "event", "label", "container", "image", "network", "volume"), error);
    int64_t since = -1;
    int64_t until = INT64_MAX;
    if (!filters || !docker_query_time(call, "since", &since, error) ||
        !docker_query_time(call, "until", &until, error))
        return false;
    if (since < 0)
        since = until < INT64_MAX ? 0 : clock_now();
    Deadline end = until < INT64_MAX ? deadline_in(until - clock_now()) : DEADLINE_NEVER;
    g_autoptr(Waiter) waiter = waiter_new(&news, error);
    if (!waiter || !docker_stream_line(call, NULL, error))
        return false;
    uint64_t position = 0;
    do {
        for (json_t *next; (next = take_event(&position));) {
            auto_json json_t *event = next;
            int64_t time = json_get_int(event, "timeNano") / 1000;
            if (time >= since && time <= until && is_wanted(filters, event) &&
                !docker_stream_line(call, json_incref(event), error))
                return false;
        }
    } while (waiter_wait(waiter, call->http, end));
    return http_respond_end(call->http, error);
}

const DockerRoute docker_event_routes[] = {
    {"GET", "/events", stream_events},
    {0},
};
