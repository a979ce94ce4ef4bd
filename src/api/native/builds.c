#include "api/native/templates.h"
#include "api/page.h"
#include "api/query.h"
#include "base/base64.h"
#include "control/builds/blob.h"
#include "control/builds/cache.h"
#include "control/builds/registry.h"
#include "control/builds/runner.h"
#include "control/node/roster.h"
#include "control/template/catalog.h"
#include "http/sse.h"
#include "model/template/image_reference.h"
#include "model/template/recipe.h"

#define SECRETS_MAX 64
#define LOG_WAIT SECONDS(10)
#define UPLOAD_PIECE_SIZE (256 << 10)
#define BUILDS "/admin/api/v1/templates/{name}/builds"

static json_t *build_to_json(const json_t *row)
{
    return json_pack(
        "{s:s, s:s, s:s, s:s?, s:s?, s:s?, s:I, s:I, s:o, s:o, s:b}", "job_id",
        json_get_string(row, "id"), "template_name", json_get_string(row, "template"), "state",
        json_get_string(row, "state"), "content_hash", json_get_string(row, "digest"), "release_id",
        json_get_string(row, "release_id"), "error", json_get_string(row, "error"), "steps_run",
        json_get_int(row, "steps_run"), "steps_cached", json_get_int(row, "steps_cached"),
        "created_at", api_time(json_get_int(row, "created_at")), "completed_at",
        api_time(json_get_int(row, "completed_at")), "canceled",
        json_get_int(row, "is_canceled") != 0);
}

/* Adds it under its registry's name, which it returns. */
static char *read_login(json_t *login, json_t *logins, GError **error)
{
    const char *registry = NULL;
    const char *text = NULL;
    if (!json_read_string(login, "registry", JSON_REQUIRED, &registry, error) ||
        !json_read_string(login, "username", JSON_REQUIRED, &text, error) ||
        !json_read_string(login, "password", JSON_REQUIRED, &text, error))
        return NULL;
    char *name = image_registry_name(registry);
    json_object_set(logins, name, login);
    return name;
}

static json_t *read_logins(const json_t *body, GError **error)
{
    json_t *list = NULL;
    if (!json_read_array(body, "registry_credentials", JSON_OPTIONAL, &list, error))
        return NULL;
    auto_json json_t *logins = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        g_autofree char *name = read_login(json_array_get(list, i), logins, error);
        if (!name)
            return NULL;
    }
    return g_steal_pointer(&logins);
}

static bool check_login(ApiCall *call, GError **error)
{
    auto_json json_t *logins = json_object();
    g_autofree char *name = read_login(call->body, logins, error);
    bool is_valid = false;
    return name && registry_check_login(name, logins, &is_valid, error) &&
           api_respond(call, 200, json_pack("{s:b}", "valid", is_valid));
}

static bool read_secret(const json_t *secret, json_t *secrets, GError **error)
{
    const char *id = NULL;
    const char *base64 = NULL;
    if (!json_read_string(secret, "id", JSON_REQUIRED, &id, error) ||
        !json_read_string(secret, "value_base64", JSON_REQUIRED, &base64, error))
        return false;
    g_autoptr(GBytes) value = base64_decode(base64, error);
    json_object_set_new(secrets, id, json_string(base64));
    return value &&
           (g_bytes_get_size(value) <= PLAN_SECRET_BYTES_MAX ||
            fail(error, ERROR_INVALID, "a secret is over %d bytes", PLAN_SECRET_BYTES_MAX));
}

/* The rest is checked when the first sandbox gets it. */
static bool check_credential(const json_t *credential, GError **error)
{
    const char *text = NULL;
    return json_read_string(credential, "name", JSON_REQUIRED, &text, error) &&
           json_read_string(credential, "value", JSON_REQUIRED, &text, error) &&
           json_read_array(credential, "allowed_hosts", JSON_REQUIRED, &(json_t *){NULL}, error);
}

/* spec->secrets is an empty object. */
static bool read_secrets(const json_t *body, BuildSpec *spec, GError **error)
{
    json_t *list = NULL;
    if (!json_read_array(body, "secrets", JSON_OPTIONAL, &list, error) ||
        !json_read_array(body, "credentials", JSON_OPTIONAL, &spec->credentials, error))
        return false;
    if (json_array_size(list) > SECRETS_MAX || json_array_size(spec->credentials) > SECRETS_MAX)
        return fail(error, ERROR_INVALID, "a build may have at most %d secrets of each kind",
                    SECRETS_MAX);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_secret(json_array_get(list, i), spec->secrets, error))
            return fail_prefix(error, "`secrets`");
    for (size_t i = 0; i < json_array_size(spec->credentials); i++)
        if (!check_credential(json_array_get(spec->credentials, i), error))
            return fail_prefix(error, "`credentials`");
    return true;
}

static bool start_build(ApiCall *call, GError **error)
{
    const json_t *body = call->body;
    auto_json json_t *secrets = json_object();
    BuildSpec spec = {api_parameter(call, "name"), .secrets = secrets};
    json_t *recipe_json = NULL;
    g_auto(Recipe) recipe = {0};
    auto_json json_t *policy = NULL;
    auto_json json_t *logins = NULL;
    if (!json_read_object(body, "recipe", JSON_REQUIRED, &recipe_json, error) ||
        !json_read_bool(body, "force", JSON_OPTIONAL, &spec.is_forced, error) ||
        !json_read_array(body, "publish_tags", JSON_OPTIONAL, &spec.tags, error) ||
        !api_read_template_policy(body, &policy, error) || !(logins = read_logins(body, error)) ||
        !read_secrets(body, &spec, error) || !recipe_read(recipe_json, &recipe, error))
        return false;
    spec.shape = recipe.shape;
    spec.description = recipe.description;
    spec.start_command = recipe.start_command;
    spec.ready_command = recipe.ready_command;
    spec.services = recipe.services;
    spec.network_policy = json_is_object(policy) ? policy : NULL;
    spec.logins = logins;
    auto_json json_t *build =
        build_submit(&call->caller, &spec, g_steal_pointer(&recipe.plan), error);
    return build && api_respond(call, 202, build_to_json(build));
}

static bool list_builds(ApiCall *call, GError **error)
{
    const char *name = api_parameter(call, "name");
    g_auto(Page) page = {0};
    auto_json json_t *template = catalog_get(&call->caller, name, error);
    if (!template || !page_read(call, "builds", &page, error))
        return false;
    json_t *items = build_list(&call->caller, name, page.position, page.limit + 1, error);
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_set_new(items, i, build_to_json(json_array_get(items, i)));
    return page_respond(call, &page, items, "job_id");
}

static json_t *find_build(const ApiCall *call, GError **error)
{
    auto_json json_t *build = build_get(&call->caller, api_parameter(call, "job_id"), error);
    if (!build || g_str_equal(json_get_string(build, "template"), api_parameter(call, "name")))
        return g_steal_pointer(&build);
    error_set(error, ERROR_NOT_FOUND, "no such build");
    return NULL;
}

static bool get_build(ApiCall *call, GError **error)
{
    auto_json json_t *build = find_build(call, error);
    return build && api_respond(call, 200, build_to_json(build));
}

static bool cancel_build(ApiCall *call, GError **error)
{
    auto_json json_t *build = find_build(call, error);
    return build && build_cancel(&call->caller, json_get_string(build, "id"), error) &&
           api_respond(call, 202, build_to_json(build));
}

/* Moves *position past the lines that it returns. */
static json_t *read_log(const ApiCall *call, int64_t *position, int64_t wait, GError **error)
{
    auto_json json_t *build = build_read_log(&call->caller, api_parameter(call, "job_id"),
                                             *position, deadline_in(wait), error);
    if (!build)
        return NULL;
    json_t *lines = json_object_get(build, "log");
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        json_object_set_new(line, "at", api_time(json_get_int(line, "at")));
        *position = json_get_int(line, "position") + 1;
    }
    bool is_finished = json_array_size(lines) == 0 && json_object_get(build, "completed_at");
    return json_pack("{s:O, s:I, s:b, s:o}", "lines", lines, "next_offset", *position, "finished",
                     is_finished, "build", build_to_json(build));
}

static bool stream_log(ApiCall *call, int64_t position, GError **error)
{
    if (!sse_start(call->http, 200, error))
        return false;
    for (;;) {
        auto_json json_t *batch = read_log(call, &position, LOG_WAIT, error);
        if (!batch || !api_check_still_admitted(call, error))
            return false;
        const json_t *lines = json_object_get(batch, "lines");
        if (json_get_bool(batch, "finished"))
            return sse_send_json(call->http, "build", NULL, json_object_get(batch, "build"),
                                 error) &&
                   http_respond_end(call->http, error);
        if (json_array_size(lines) == 0 && !sse_keep_alive(call->http, error))
            return false;
        for (size_t i = 0; i < json_array_size(lines); i++)
            if (!sse_send_json(call->http, "line", NULL, json_array_get(lines, i), error))
                return false;
    }
}

static bool get_log(ApiCall *call, GError **error)
{
    auto_json json_t *build = find_build(call, error);
    g_autofree char *offset = NULL;
    bool waits = false;
    if (!build || !http_request_query(call->http->request, "offset", &offset, error) ||
        !api_query_bool(call, "wait", &waits, error))
        return false;
    int64_t position = 0;
    if (offset && !g_ascii_string_to_signed(offset, 10, 0, INT32_MAX, &position, NULL))
        return fail_field(error, "offset", "`offset` must be a number of lines");
    if (sse_is_accepted(call->http->request))
        return stream_log(call, position, error);
    return api_respond(call, 200, read_log(call, &position, waits ? LOG_WAIT : 0, error));
}

bool api_relay_blob(BlobSink *sink, void *exchange, GError **error)
{
    g_autofree char *piece = g_malloc(UPLOAD_PIECE_SIZE);
    for (ssize_t size; (size = http_read(exchange, piece, UPLOAD_PIECE_SIZE, error)) != 0;)
        if (size < 0 || !blob_write(sink, piece, (size_t)size, error))
            return false;
    return true;
}

static bool serve_blob(ApiCall *call, bool is_upload, GError **error)
{
    const char *hex = api_parameter(call, "sha256");
    g_autofree char *digest = g_strconcat("sha256:", hex, NULL);
    if (!content_digest_is_valid(digest))
        return fail(error, ERROR_INVALID, "a blob is named by 64 lower-case hex digits");
    g_autofree char *node_id = roster_choose_first(error);
    if (!node_id)
        return false;
    CacheUser user = {call->caller.organization_id, node_id};
    auto_json json_t *blob = is_upload
                                 ? blob_store(&user, digest, api_relay_blob, call->http, error)
                                 : blob_find(&user, digest, error);
    return blob && api_respond(call, is_upload ? 201 : 200,
                               json_pack("{s:s, s:I}", "sha256", hex, "size_bytes",
                                         json_get_int(blob, "size_bytes")));
}

static bool put_blob(ApiCall *call, GError **error)
{
    return serve_blob(call, true, error);
}

static bool get_blob(ApiCall *call, GError **error)
{
    return serve_blob(call, false, error);
}

static bool prune(ApiCall *call, GError **error)
{
    int64_t bytes = 0;
    return cache_prune(call->caller.organization_id, &bytes, error) &&
           api_respond(call, 200, json_pack("{s:I}", "freed_bytes", bytes));
}

const Route build_routes[] = {
    {"POST", BUILDS, start_build, ROLE_MEMBER, ROUTE_JSON},
    {"GET", BUILDS, list_builds, ROLE_VIEWER},
    {"GET", BUILDS "/{job_id}", get_build, ROLE_VIEWER},
    {"POST", BUILDS "/{job_id}:cancel", cancel_build, ROLE_MEMBER},
    {"GET", BUILDS "/{job_id}/logs", get_log, ROLE_MEMBER},
    {"PUT", "/admin/api/v1/blobs/{sha256}", put_blob, ROLE_MEMBER},
    {"GET", "/admin/api/v1/blobs/{sha256}", get_blob, ROLE_MEMBER},
    {"POST", "/admin/api/v1/registry-credentials:check", check_login, ROLE_MEMBER, ROUTE_JSON},
    {"POST", "/admin/api/v1/build-cache:prune", prune, ROLE_MEMBER},
    {0},
};
