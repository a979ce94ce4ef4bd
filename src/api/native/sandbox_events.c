/* Every sandbox of the organization, and then each change, on one stream. */
#include "api/call.h"
#include "api/native/sandboxes.h"
#include "http/sse.h"

#define BATCH 500
/* A round reads every sandbox, so rounds are spaced out to take a tenth of the time at most. */
#define REST_FACTOR 9
#define REST_MIN MILLISECONDS(100)

/* Moves each live sandbox from `before` to `now`, which map ids to what the client has. */
static bool send_changed(ApiCall *call, json_t *before, json_t *now, GError **error)
{
    g_autofree char *position = NULL;
    for (guint count = BATCH; count == BATCH;) {
        g_autoptr(GPtrArray) sandboxes = sandbox_list(&call->caller, position, BATCH, error);
        if (!sandboxes)
            return false;
        count = sandboxes->len;
        for (guint i = 0; i < count; i++) {
            const Sandbox *sandbox = sandboxes->pdata[i];
            auto_json json_t *json = sandbox_to_json(sandbox);
            g_autofree char *text = json_dumps(json, JSON_COMPACT);
            g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
            if (g_strcmp0(digest, json_get_string(before, sandbox->id)) != 0 &&
                !sse_send(call->http, "sandbox", NULL, text, error))
                return false;
            json_object_set_new(now, sandbox->id, json_string(digest));
            json_object_del(before, sandbox->id);
            g_free(position);
            position = g_strdup(sandbox->id);
        }
    }
    return true;
}

static bool send_round(ApiCall *call, json_t **known, GError **error)
{
    auto_json json_t *before = *known;
    *known = json_object();
    if (!send_changed(call, before, *known, error))
        return false;
    for (void *item = json_object_iter(before); item; item = json_object_iter_next(before, item)) {
        auto_json json_t *gone = json_pack("{s:s}", "id", json_object_iter_key(item));
        if (!sse_send_json(call->http, "deleted", NULL, gone, error))
            return false;
    }
    return sse_send(call->http, "synced", NULL, "{}", error);
}

static bool stream_sandboxes(ApiCall *call, GError **error)
{
    g_autoptr(Subscription) changes =
        bus_subscribe(TOPIC_SANDBOXES, call->caller.organization_id, error);
    if (!changes || !sse_start(call->http, 200, error))
        return false;
    auto_json json_t *known = json_object();
    for (;;) {
        int64_t start = g_get_monotonic_time();
        if (!send_round(call, &known, error))
            return false;
        int64_t rest = MAX(REST_MIN, (g_get_monotonic_time() - start) * REST_FACTOR);
        if (!api_stream_wait(call, NULL, deadline_in(MIN(rest, SECONDS(10))), error) ||
            !api_stream_wait(call, changes, DEADLINE_NEVER, error))
            return false;
    }
}

const Route sandbox_event_routes[] = {
    {"GET", "/v1/sandbox-events", stream_sandboxes, ROLE_VIEWER},
    {0},
};
