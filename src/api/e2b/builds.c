/* E2B's build flow: name a build, upload each COPY's files, send the steps, poll. */
#include "api/e2b/names.h"
#include "api/e2b/reply.h"
#include "api/e2b/steps.h"
#include "api/native/templates.h"
#include "api/ports/ingress.h"
#include "base/id.h"
#include "base/tool.h"
#include "control/builds/blob.h"
#include "control/builds/runner.h"
#include "control/e2b/reservation.h"
#include "control/node/roster.h"
#include "control/seal/seal.h"
#include "control/template/catalog.h"
#include "control/tenancy/issuer.h"
#include "model/template/image_reference.h"

#include <string.h>

#define UPLOAD_PATH "/templates/upload"
#define UPLOAD_LIFETIME HOURS(1)
#define FILES_HASH_MAX 128

/* In E2B's words. The name's own tag counts, and none at all means the default. */
static json_t *read_tags(const json_t *body, const char *name, GError **error)
{
    json_t *given = NULL;
    if (!json_read_array(body, "tags", JSON_OPTIONAL, &given, error))
        return NULL;
    const char *colon = strchr(name, ':');
    auto_json json_t *tags = json_pack("[s*]", colon ? colon + 1 : NULL);
    json_array_extend(tags, given);
    if (json_array_size(tags) == 0)
        json_array_append_new(tags, json_string(E2B_DEFAULT_TAG));
    return catalog_check_tags(tags, error) ? g_steal_pointer(&tags) : NULL;
}

static bool request_build(ApiCall *call, GError **error)
{
    const char *text = json_get_string(call->body, "alias"); /* as older SDKs call it */
    TemplateReference reference;
    Shape shape = {0};
    auto_json json_t *tags = NULL;
    if (!json_read_string(call->body, "name", text ? JSON_OPTIONAL : JSON_REQUIRED, &text, error) ||
        !e2b_name_parse(text, &reference, error) ||
        !e2b_refuse_fields(call->body, ARGV("minFreeDiskMb"), error) ||
        !e2b_read_shape(call, &shape, error) || !(tags = read_tags(call->body, text, error)))
        return false;
    const char *name = reference.name;
    g_autofree char *id = id_new(BUILD_ID_PREFIX);
    E2bReservation reservation = {.build_id = id, .tags = tags, .shape = shape};
    return e2b_reservation_add(&call->caller, name, &reservation, error) &&
           api_respond(call, 202,
                       json_pack("{s:s, s:s, s:[s], s:[s], s:O, s:b}", "templateID", name,
                                 "buildID", id + strlen(BUILD_ID_PREFIX), "names", name, "aliases",
                                 name, "tags", tags, "public", false));
}

/* An upload comes with no API key, so its address holds a sealed grant. */
static char *upload_url(const ApiCall *call, const CacheUser *user, const char *blob,
                        GError **error)
{
    auto_json json_t *grant =
        json_pack("{s:s, s:s, s:s, s:s, s:I}", "issuer", call->caller.issuer, "organization_id",
                  user->organization_id, "node_id", user->node_id, "blob", blob, "until",
                  (json_int_t)clock_now() + UPLOAD_LIFETIME);
    g_autofree char *sealed = seal_json(grant, UPLOAD_PATH, error);
    g_autofree char *escaped = sealed ? g_uri_escape_string(sealed, NULL, false) : NULL;
    return escaped ? g_strconcat(ingress_is_secure(call->http) ? "https://" : "http://",
                                 http_header_get(call->http->request, "Host"),
                                 UPLOAD_PATH "?grant=", escaped, NULL)
                   : NULL;
}

static bool look_for_files(ApiCall *call, GError **error)
{
    const char *hash = api_parameter(call, "hash");
    if (strlen(hash) > FILES_HASH_MAX)
        return fail(error, ERROR_INVALID, "a hash has at most %d bytes", FILES_HASH_MAX);
    g_autofree char *node_id = roster_choose_first(error);
    CacheUser user = {call->caller.organization_id, node_id};
    g_autofree char *name = e2b_blob_name(hash);
    g_autofree char *url = node_id ? upload_url(call, &user, name, error) : NULL;
    auto_json json_t *blob = url ? blob_find(&user, name, NULL) : NULL;
    return url &&
           api_respond(call, 201,
                       json_pack("{s:b, s:o}", "present", blob != NULL, "url", json_text(url)));
}

static bool upload_files(ApiCall *call, GError **error)
{
    g_autofree char *sealed = NULL;
    if (!http_request_query(call->http->request, "grant", &sealed, error))
        return false;
    auto_json json_t *grant = sealed ? unseal_json(sealed, UPLOAD_PATH, NULL) : NULL;
    if (json_get_int(grant, "until") < clock_now())
        return fail(error, ERROR_UNAUTHORIZED, "the upload's address is wrong, or has expired");
    const char *issuer = json_get_string(grant, "issuer");
    if (!issuer_check(issuer ? issuer : json_get_string(grant, "organization_id"), error))
        return false;
    CacheUser user = {json_get_string(grant, "organization_id"), json_get_string(grant, "node_id")};
    auto_json json_t *blob =
        blob_store(&user, json_get_string(grant, "blob"), api_relay_blob, call->http, error);
    return blob && api_respond_empty(call, 200);
}

/* A buildID is our id without its prefix. */
static bool find_reservation(const ApiCall *call, E2bReservation *ret, GError **error)
{
    g_autofree char *id = g_strconcat(BUILD_ID_PREFIX, api_parameter(call, "build"), NULL);
    return e2b_reservation_find(&call->caller, api_parameter(call, "template"), id, ret, error);
}

static json_t *read_logins(const json_t *body, GError **error)
{
    json_t *given = NULL;
    if (!json_read_object(body, "fromImageRegistry", JSON_OPTIONAL, &given, error))
        return NULL;
    const char *image = NULL;
    const char *text = NULL;
    ImageReference reference;
    if (!given)
        return json_object();
    if (g_strcmp0(json_get_string(given, "type"), "registry") != 0) {
        error_set(error, ERROR_INVALID,
                  "of registry logins, only a name and password is supported");
        return NULL;
    }
    return json_read_string(given, "username", JSON_REQUIRED, &text, error) &&
                   json_read_string(given, "password", JSON_REQUIRED, &text, error) &&
                   json_read_string(body, "fromImage", JSON_REQUIRED, &image, error) &&
                   image_reference_parse(image, &reference, error)
               ? json_pack("{s:O}", reference.registry, given)
               : NULL;
}

static bool start_build(ApiCall *call, GError **error)
{
    const json_t *body = call->body;
    g_auto(E2bReservation) reservation = {0};
    if (!find_reservation(call, &reservation, error))
        return false;
    if (reservation.has_started) /* the SDKs retry */
        return api_respond_empty(call, 202);
    auto_json json_t *logins = read_logins(body, error);
    BuildSpec spec = {.template = api_parameter(call, "template"),
                      .id = reservation.build_id,
                      .tags = reservation.tags,
                      .shape = reservation.shape,
                      .is_open_by_default = true,
                      .logins = logins};
    for (size_t i = 0; i < json_array_size(spec.tags); i++)
        json_array_set_new(
            spec.tags, i,
            json_string(e2b_tag_to_ours(json_string_value(json_array_get(spec.tags, i)))));
    if (!logins || !json_read_bool(body, "force", JSON_OPTIONAL, &spec.is_forced, error) ||
        !json_read_string(body, "startCmd", JSON_OPTIONAL, &spec.start_command, error) ||
        !json_read_string(body, "readyCmd", JSON_OPTIONAL, &spec.ready_command, error))
        return false;
    g_autoptr(Release) parent = NULL;
    Plan *plan = e2b_plan_read(&call->caller, body, &parent, error);
    if (parent && !spec.start_command && !spec.ready_command) {
        spec.start_command = json_get_string(parent->row, "start_command");
        spec.ready_command = json_get_string(parent->row, "ready_command");
    }
    auto_json json_t *build = plan ? build_submit(&call->caller, &spec, plan, error) : NULL;
    return build ? api_respond_empty(call, 202) : e2b_fail_if_full("template builds", error);
}

static json_t *log_entries(const json_t *lines, size_t limit)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < MIN(json_array_size(lines), limit); i++) {
        const json_t *line = json_array_get(lines, i);
        bool is_error = g_str_equal(json_get_string(line, "kind"), "error");
        json_array_append_new(entries, json_pack("{s:o, s:s, s:O}", "timestamp",
                                                 api_time(json_get_int(line, "at")), "level",
                                                 is_error ? "error" : "info", "message",
                                                 json_object_get(line, "message")));
    }
    return entries;
}

/* NULL unless it has failed. The message starts with the place, which for a step is its number. */
static json_t *reason_of(const json_t *build)
{
    const char *failure = json_get_string(build, "error");
    const char *place = json_get_string(build, "error_place");
    return failure
               ? json_pack("{s:s+, s:s*}", "message",
                           place && g_ascii_isdigit(*place) ? "step " : "", failure, "step", place)
               : NULL;
}

static bool get_status(ApiCall *call, GError **error)
{
    const char *id = api_parameter(call, "build");
    int64_t offset = 0;
    int64_t limit = INT32_MAX;
    g_auto(E2bReservation) reservation = {0};
    auto_json json_t *build = NULL;
    if (!find_reservation(call, &reservation, error) ||
        !e2b_query_int(call, "logsOffset", 0, INT32_MAX, &offset, error) ||
        !e2b_query_int(call, "limit", 0, INT32_MAX, &limit, error) ||
        (reservation.has_started &&
         !(build = build_read_log(&call->caller, reservation.build_id, offset, 0, error))))
        return false;
    return api_respond(call, 200,
                       json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID",
                                 api_parameter(call, "template"), "buildID", id, "status",
                                 e2b_build_status(build), "logs", "logEntries",
                                 log_entries(json_object_get(build, "log"), (size_t)limit),
                                 "reason", reason_of(build)));
}

const Route e2b_build_routes[] = {
    {"POST", "/v3/templates", request_build, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/templates/{template}/files/{hash}", look_for_files, ROLE_MEMBER},
    {"PUT", UPLOAD_PATH, upload_files, ROLE_NONE},
    {"POST", "/v2/templates/{template}/builds/{build}", start_build, ROLE_MEMBER, ROUTE_JSON},
    {"GET", "/templates/{template}/builds/{build}/status", get_status, ROLE_MEMBER},
    {0},
};
