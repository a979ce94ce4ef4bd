#include "docker/build.h"

#include "base/text_lines.h"
#include "base/tool.h"
#include "client/template/logins.h"
#include "docker/build_context.h"
#include "docker/build_job.h"
#include "docker/image.h"
#include "docker/image_pull.h"
#include "model/template/dockerfile.h"
#include "model/template/survey.h"

#include <string.h>

#define NO_BUILDKIT                                                                                \
    "space has no BuildKit; set DOCKER_BUILDKIT=0 and COMPOSE_BAKE=false, and use `docker build` " \
    "in place of `docker buildx build`"

typedef struct {
    DockerCall *call;
    bool is_quiet;
    GPtrArray *names; /* NULL-terminated */
    json_t *request;
    GPtrArray *origins;
} Build;

static void build_done(Build *build)
{
    g_ptr_array_unref(build->names);
    json_decref(build->request);
    g_clear_pointer(&build->origins, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Build, build_done)

/* Takes `text`. */
static bool say(const Build *build, json_t *text, GError **error)
{
    auto_json json_t *line = json_pack("{s:o}", "stream", text);
    return build->is_quiet || docker_stream_line(build->call, g_steal_pointer(&line), error);
}

static bool show_line(const char *message, G_GNUC_UNUSED bool is_output, void *build,
                      GError **error)
{
    return say(build, json_sprintf("%s\n", message), error);
}

static bool read_names(Build *build, GError **error)
{
    g_auto(GStrv) values = docker_query_all(build->call, "t");
    for (char **value = values; *value; value++) {
        char *name = image_name_normalize(*value, error);
        if (!name)
            return false;
        g_ptr_array_add(build->names, name);
        if (strchr(name, '@'))
            return fail(error, ERROR_INVALID, "build tag cannot contain a digest");
    }
    g_ptr_array_add(build->names, NULL);
    return true;
}

/* A parameter that is a JSON object of strings. Docker's CLI gives null for a missing value. */
static json_t *read_strings(const DockerCall *call, const char *name, GError **error)
{
    g_autofree char *text = docker_query(call, name);
    auto_json json_t *given = text && !g_str_equal(text, "null")
                                  ? json_parse_untrusted(text, strlen(text), NULL)
                                  : json_object();
    if (!json_is_object(given)) {
        error_set(error, ERROR_INVALID, "`%s` must be a JSON object", name);
        return NULL;
    }
    json_t *strings = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (given, key, value)
        if (!json_is_null(value))
            json_object_set(strings, key, value);
    return strings;
}

static bool check_options(const DockerCall *call, GError **error)
{
    g_autofree char *version = docker_query(call, "version");
    if (g_strcmp0(version, "2") == 0)
        return fail(error, ERROR_INVALID, NO_BUILDKIT);
    for (const char *const *name = ARGV("remote", "extrahosts", "outputs"); *name; name++) {
        g_autofree char *value = docker_query(call, *name);
        if (value && !g_strv_contains(ARGV("null", "[]"), value))
            return fail(error, ERROR_INVALID, "space does not support `%s` in a build", *name);
    }
    return image_check_platform(call, error);
}

static json_t *choose_policy(const DockerCall *call, GError **error)
{
    g_autofree char *mode = docker_query(call, "networkmode");
    if (!mode || g_str_equal(mode, "default") || g_str_equal(mode, "bridge"))
        return json_deep_copy(call->settings->network_policy);
    if (g_str_equal(mode, "none"))
        return json_pack("{s:{s:s}}", "egress", "default_action", "deny");
    error_set(error, ERROR_INVALID, "a build's network can be default or none, not `%s`", mode);
    return NULL;
}

/* The client sends all the logins that it has. The server gets those that the build needs. */
static json_t *choose_logins(const DockerCall *call, const GPtrArray *origins)
{
    auto_json json_t *auths = build_job_read_header(call, "X-Registry-Config");
    auto_json json_t *registries = logins_registries_of(origins);
    auto_json json_t *logins = json_object();
    logins_add_auths(logins, registries, auths);
    return logins_to_list(logins);
}

static json_t *read_origin(Build *build, GError **error)
{
    DockerCall *call = build->call;
    g_autofree char *path = docker_query(call, "dockerfile");
    g_autofree char *target = docker_query(call, "target");
    auto_json json_t *arguments = read_strings(call, "buildargs", error);
    g_autoptr(GBytes) bytes = NULL;
    g_autofree char *context = arguments ? build_context_receive(call, path, &bytes, error) : NULL;
    if (!context)
        return NULL;
    size_t size = 0;
    const char *data = g_bytes_get_data(bytes, &size);
    g_autoptr(Plan) plan = dockerfile_parse(data, size, error);
    if (!plan || (target && !plan_set_target(plan, target, error))) {
        error_prefix(error, "dockerfile parse error");
        return NULL;
    }
    build->origins = survey_origins(plan, arguments);
    g_auto(GStrv) lines = text_lines(data, size, NULL);
    g_autofree char *text = g_strjoinv("\n", lines);
    return json_pack("{s:{s:s, s:s, s:O, s:s*}}", "from_dockerfile", "dockerfile", text,
                     "context_sha256", context, "build_args", arguments, "target", target);
}

static bool read_request(Build *build, GError **error)
{
    const DockerCall *call = build->call;
    auto_json json_t *policy = choose_policy(call, error);
    auto_json json_t *labels = policy ? read_strings(call, "labels", error) : NULL;
    auto_json json_t *origin = labels ? read_origin(build, error) : NULL;
    if (!origin)
        return false;
    g_autofree char *memory = docker_query(call, "memory");
    int64_t bytes = memory ? g_ascii_strtoll(memory, NULL, 10) : 0;
    json_t *step =
        json_object_size(labels) > 0 ? json_pack("{s:{s:O}}", "label", "values", labels) : NULL;
    build->request =
        json_pack("{s:{s:O, s:[o*], s:{s:o*}}, s:b, s:O, s:o}", "recipe", "origin", origin, "steps",
                  step, "build_config", "memory_bytes", bytes > 0 ? json_integer(bytes) : NULL,
                  "force", docker_query_flag(call, "nocache"), "network_policy", policy,
                  "registry_credentials", choose_logins(call, build->origins));
    return template_build_lend(build->request, call->settings->secrets_to_lend, error);
}

/* For --pull. The build itself pulls those that are not here. */
static bool refresh_origins(const Build *build, GError **error)
{
    json_t *logins = json_object_get(build->request, "registry_credentials");
    for (size_t i = 0; i < build->origins->len; i++) {
        const char *origin = build->origins->pdata[i];
        g_autoptr(DockerImage) image = image_find(build->call->client, origin, NULL);
        if (image && image->is_dockers && !image_pull(build->call, origin, logins, false, error))
            return false;
    }
    return true;
}

static bool perform(Build *build, GError **error)
{
    DockerCall *call = build->call;
    const char *const *names = (const char *const *)build->names->pdata;
    if (!docker_stream_line(call, NULL, error) ||
        (docker_query_flag(call, "pull") && !refresh_origins(build, error)))
        return false;
    g_autofree char *id =
        build_job_perform(call, &(BuildJob){build->request, names, show_line, build}, error);
    if (!id)
        return false;
    if (build->is_quiet)
        return docker_stream_line(call, json_pack("{s:s+}", "stream", id, "\n"), error);
    bool is_sent =
        docker_stream_line(call, json_pack("{s:{s:s}}", "aux", "ID", id), error) &&
        say(build,
            json_sprintf("Successfully built %.12s\n", id + MIN(strlen(id), strlen("sha256:"))),
            error);
    for (; is_sent && *names; names++)
        is_sent = say(build, json_sprintf("Successfully tagged %s\n", *names), error);
    return is_sent;
}

static bool build_image(DockerCall *call, GError **error)
{
    g_auto(Build) build = {call, docker_query_flag(call, "q"),
                           g_ptr_array_new_with_free_func(g_free)};
    if (!check_options(call, error) || !read_names(&build, error) || !read_request(&build, error)) {
        /* Some clients read no answer until they have sent all of the context. */
        char piece[16384];
        while (http_read(call->http, piece, sizeof piece, NULL) > 0)
            continue;
        return false;
    }
    GError *failure = NULL;
    perform(&build, &failure);
    return build_job_end_stream(call, failure, error);
}

static bool prune_cache(DockerCall *call, GError **error)
{
    auto_json json_t *filters = docker_filters(call, ARGV(NULL), error);
    auto_json json_t *result =
        filters ? client_call(call->client, "POST", "/admin/api/v1/build-cache:prune", NULL, error)
                : NULL;
    return result && docker_respond(call, 200,
                                    json_pack("{s:[], s:I}", "CachesDeleted", "SpaceReclaimed",
                                              json_get_int(result, "freed_bytes")));
}

/* BuildKit's clients show only that the upgrade failed, so the adapter's user is told too. */
static bool refuse_buildkit(DockerCall *call, GError **error)
{
    call->settings->note(NO_BUILDKIT);
    return fail(error, ERROR_INVALID, NO_BUILDKIT);
}

const DockerRoute docker_build_routes[] = {
    {"POST", "/build", build_image},
    {"POST", "/build/prune", prune_cache},
    {"POST", "/grpc", refuse_buildkit},
    {"POST", "/session", refuse_buildkit},
    {0},
};
