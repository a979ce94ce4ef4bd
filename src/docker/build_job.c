#include "docker/build_job.h"

#include "base/cleanup.h"
#include "docker/image.h"

#include <string.h>

/* More wait here, since the server refuses an organization's 33rd build. */
#define JOBS_AT_ONCE 16

typedef struct {
    const DockerCall *call;
    const BuildJob *job;
} Watch;

static bool watch_line(const char *message, bool is_output, void *data, GError **error)
{
    const Watch *watch = data;
    if (http_client_is_gone(watch->call->http))
        return fail(error, ERROR_CLOSED, "the client has disconnected");
    return !message || !watch->job->watcher ||
           watch->job->watcher(message, is_output, watch->job->data, error);
}

static bool ignore_line(G_GNUC_UNUSED const char *message, G_GNUC_UNUSED bool is_output,
                        G_GNUC_UNUSED void *data, G_GNUC_UNUSED GError **error)
{
    return true;
}

static char *build_in(DockerCall *call, const char *template, const BuildJob *job, GError **error)
{
    Client *client = call->client;
    g_autofree char *id = template_build_start(client, template, job->request, error);
    if (!id)
        return NULL;
    auto_json json_t *build =
        template_build_follow(client, template, id, watch_line, &(Watch){call, job}, error);
    if (build)
        return g_strdup(json_get_string(build, "content_hash") ?: "");
    /* A template cannot be deleted until its build has ended. */
    g_autofree char *cancel = client_path(TEMPLATES_PATH "/%s/builds/%s:cancel", template, id);
    if (client_do(client, "POST", cancel, NULL, NULL))
        json_decref(template_build_follow(client, template, id, ignore_line, NULL, NULL));
    return NULL;
}

static void delete_template(Client *client, const char *template)
{
    g_autofree char *path = client_path(TEMPLATES_PATH "/%s", template);
    client_do(client, "DELETE", path, NULL, NULL);
}

bool build_job_name(Client *client, const char *template, const char *const *names, GError **error)
{
    bool is_named = *names || image_add_nameless(client, template, error);
    for (; is_named && *names; names++)
        is_named = image_add_name(client, template, *names, error);
    delete_template(client, template);
    return is_named;
}

static GMutex lock;
static GCond job_ended;
static int job_count;

static void count_job(int change)
{
    SCOPE_LOCK(&lock);
    while (job_count + change > JOBS_AT_ONCE)
        g_cond_wait(&job_ended, &lock);
    job_count += change;
    g_cond_signal(&job_ended);
}

char *build_job_perform(DockerCall *call, const BuildJob *job, GError **error)
{
    count_job(+1);
    g_autofree char *template = image_template_new(call->client, error);
    g_autofree char *id = template ? build_in(call, template, job, error) : NULL;
    count_job(-1);
    if (template && !id)
        delete_template(call->client, template);
    return id && build_job_name(call->client, template, job->names, error) ? g_steal_pointer(&id)
                                                                           : NULL;
}

bool build_job_end_stream(DockerCall *call, GError *failure, GError **error)
{
    g_autoptr(GError) cause = failure;
    if (cause && !call->http->has_responded) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    json_t *line = cause ? json_pack("{s:o, s:{s:o}}", "error", json_text(cause->message),
                                     "errorDetail", "message", json_text(cause->message))
                         : NULL;
    return docker_stream_line(call, line, error) && http_respond_end(call->http, error);
}

json_t *build_job_read_header(const DockerCall *call, const char *name)
{
    /* In the URL's alphabet, and perhaps without padding. */
    g_autofree char *text =
        g_strconcat(http_header_get(call->http->request, name) ?: "", "==", NULL);
    g_strdelimit(g_strdelimit(text, "-", '+'), "_", '/');
    size_t size = 0;
    g_autofree guchar *bytes = g_base64_decode(text, &size);
    auto_json json_t *value = json_parse_untrusted(bytes, size, NULL);
    return json_is_object(value) ? g_steal_pointer(&value) : json_object();
}
