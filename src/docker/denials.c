#include "docker/denials.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "docker/clients.h"
#include "model/network/need.h"
#include "model/network/verdict.h"

#define RETRY_PAUSE SECONDS(1)
#define RETIRED_KEPT 1024
#define DENIALS_REMEMBERED 256

static GMutex lock;
static json_t *sandboxes; /* by id: {name, is_closed, told: an object whose keys are lines} */
static GQueue retired;

/* The watching thread's. */
static const DockerSettings *settings;
static int64_t position;

void denials_name(const char *sandbox_id, const char *name, bool is_closed)
{
    SCOPE_LOCK(&lock);
    if (!sandboxes)
        sandboxes = json_object();
    json_object_set_new(
        sandboxes, sandbox_id,
        json_pack("{s:s, s:b, s:{}}", "name", name, "is_closed", is_closed, "told"));
}

void denials_retire(const char *sandbox_id)
{
    SCOPE_LOCK(&lock);
    g_queue_push_tail(&retired, g_strdup(sandbox_id));
    g_autofree char *oldest = retired.length > RETIRED_KEPT ? g_queue_pop_head(&retired) : NULL;
    if (oldest)
        json_object_del(sandboxes, oldest);
}

static char *describe(const json_t *record, bool is_closed)
{
    Need need = need_from_json(record);
    const char *reason = json_get_string(record, "reason");
    const char *detail = json_get_string(record, "detail");
    g_autofree char *what = need_describe(&need);
    if (is_closed)
        return g_strdup_printf("%s: it is on no network that has a way out", what);
    g_autofree char *option = verdict_lacks_rule(reason) ? need_option(&need) : NULL;
    return option ? g_strdup_printf("%s: allow it with %s", what, option)
                  : g_strdup_printf("%s: %s", what, detail ? detail : reason);
}

/* What to say; NULL if the sandbox is not ours, or that has been said. */
static char *claim(const json_t *record)
{
    SCOPE_LOCK(&lock);
    const json_t *sandbox = json_object_get(sandboxes, json_get_string(record, "sandbox_id"));
    json_t *told = json_object_get(sandbox, "told");
    g_autofree char *line = told ? describe(record, json_get_bool(sandbox, "is_closed")) : NULL;
    if (!told || json_object_get(told, line))
        return NULL;
    if (json_object_size(told) >= DENIALS_REMEMBERED)
        json_object_clear(told);
    json_object_set_new(told, line, json_true());
    return g_strdup_printf("%s was denied %s", json_get_string(sandbox, "name"), line);
}

static bool on_record(G_GNUC_UNUSED const char *type, G_GNUC_UNUSED const char *id,
                      const char *data, G_GNUC_UNUSED void *context, G_GNUC_UNUSED GError **error)
{
    auto_json json_t *record = json_parse(data, strlen(data), NULL);
    position = MAX(position, json_get_int(record, "sequence"));
    g_autofree char *line = claim(record);
    if (line)
        settings->note("%s", line);
    return true;
}

static void *watch(G_GNUC_UNUSED void *data)
{
    g_autoptr(PooledClient) client = docker_client_take();
    for (;; g_usleep(RETRY_PAUSE)) {
        g_autofree char *path = g_strdup_printf("/v1/audit?kind=deny&after=%" PRId64, position);
        g_autoptr(GError) error = NULL;
        client_read_events(client, (ClientRequest){"GET", path}, on_record, NULL, &error);
        if (error && !client_error_is_passing(error)) {
            settings->note("denials will not be shown any more: %s", error->message);
            return NULL;
        }
    }
}

bool denials_watch(Client *client, const DockerSettings *given, GError **error)
{
    auto_json json_t *page =
        client_call(client, "GET", "/v1/audit?order=desc&limit=1", NULL, error);
    settings = given;
    position = json_get_int(json_array_get(json_object_get(page, "data"), 0), "sequence");
    return page && thread_start("denials", watch, NULL, error);
}
