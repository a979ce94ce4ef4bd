#include "model/network/action.h"

#include "base/json.h"
#include "model/network/graphql.h"
#include "model/network/gunzip.h"

#include <string.h>

/* Enough for nearly every push, so that few wait for more of their pack. */
#define PUSH_START_SIZE ((size_t)16 << 10)
#define TOKEN_FORM_MAX_SIZE ((size_t)16 << 10)
#define AUDIT_MAX_UNPACKED_SIZE ((size_t)2 << 20)
#define JSON "application/json"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

bool method_only_reads(const char *method)
{
    return g_strv_contains(WORDS("GET", "HEAD", "OPTIONS"), method);
}

/* In any case, and with or without a last slash, as some servers route. */
static bool ends_with(const char *path, const char *suffix)
{
    size_t size = strlen(path), suffix_size = strlen(suffix);
    size -= size > 0 && path[size - 1] == '/';
    return size >= suffix_size &&
           g_ascii_strncasecmp(path + size - suffix_size, suffix, suffix_size) == 0;
}

size_t action_find_repository(const char *path)
{
    static const char *const endings[] = {"/info/refs", "/git-upload-pack", "/git-upload-archive",
                                          "/git-receive-pack"};
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        if (ends_with(path, endings[i]))
            return strlen(path) - strlen(endings[i]) - g_str_has_suffix(path, "/");
    const char *lfs = strstr(path, "/info/lfs/");
    if (!lfs)
        lfs = strstr(path, "/gitlab-lfs/objects/");
    return lfs ? (size_t)(lfs - path) : 0;
}

static bool is_graphql(const char *path)
{
    return !path || ends_with(path, "/graphql") || ends_with(path, "/graphql.json");
}

/* A registry's token scopes, such as `repository:library/debian:pull`, parted by spaces. */
static bool has_scope_to_write(const char *text)
{
    g_auto(GStrv) scopes = g_strsplit(text, " ", -1);
    for (char **scope = scopes; *scope; scope++)
        if (g_str_has_prefix(*scope, "repository") && strchr(*scope, ':') &&
            !g_str_has_suffix(*scope, ":pull"))
            return true;
    return false;
}

static bool is_graphql_read(const Parameter *parameter)
{
    if (g_str_equal(parameter->name, "query"))
        return graphql_document_only_reads(parameter->value);
    return g_strv_contains(WORDS("variables", "operationname"), parameter->name);
}

static void mark_write(Action *action, const char *note)
{
    action->kind = ACTION_WRITE;
    action->note = note;
}

static void classify_parameter(Action *action, const Parameter *parameter)
{
    const char *path = action->path->text;
    if (g_str_equal(parameter->name, "service") && strcasestr(parameter->value, "receive-pack"))
        action->kind = MAX(action->kind, ACTION_BEFORE_PUSH);
    else if (g_str_equal(parameter->name, "scope") && has_scope_to_write(parameter->value))
        mark_write(action, "it asks for a token that can write");
    else if (is_graphql(path) && !is_graphql_read(parameter))
        mark_write(action, path ? "it is not plainly a GraphQL query" : NULL);
}

static void classify_get(Action *action, const EgressRequest *request)
{
    const char *path = action->path->text;
    action->kind = ACTION_READ;
    action->has_stray_body = request->has_body;
    if (request->has_body)
        mark_write(action, "a request that reads has no body");
    if (strstr(path ? path : request->target, "/xet-write-token"))
        mark_write(action, "it asks for a token that can write");
    g_autoptr(GArray) parameters = request_parameters(request);
    for (guint i = 0; parameters && i < parameters->len; i++)
        classify_parameter(action, &g_array_index(parameters, Parameter, i));
}

static bool wants_body(Action *action, const EgressRequest *request, size_t size)
{
    action->body_wanted = request_has_read(request, size) ? 0 : size;
    return action->body_wanted > 0;
}

/* True once the whole body is there, as the server will read it. */
static bool has_plain_body(Action *action, const EgressRequest *request, size_t max_size)
{
    if (wants_body(action, request, max_size))
        return false;
    const char *type = request_header(request, "Content-Type");
    const char *charset = type ? strcasestr(type, "charset") : NULL;
    if (request->is_body_whole && request->body_size <= max_size &&
        !request_header(request, "Content-Encoding") &&
        (!charset || g_ascii_strcasecmp(charset, "charset=utf-8") == 0))
        return true;
    action->note = "its body is missing, encoded, or too large to be read";
    return false;
}

static void classify_fetch(Action *action, const EgressRequest *request)
{
    const char *encoding = request_header(request, "Content-Encoding");
    if (wants_body(action, request, GIT_FETCH_START_SIZE) ||
        ((request_has_type(request, "application/x-git-upload-pack-request") ||
          request_has_type(request, "application/x-git-upload-archive-request")) &&
         git_is_fetch(request->body, request->body_size, encoding != NULL)))
        action->kind = ACTION_READ;
    else
        action->note = "it is not what git sends to fetch";
}

static void classify_push(Action *action, const EgressRequest *request)
{
    action->kind = ACTION_PUSH;
    action->dialect = DIALECT_GIT_PUSH;
    if (wants_body(action, request, PUSH_START_SIZE))
        return;
    action->push = git_push_parse(request->body, request->body_size);
    if (request_header(request, "Content-Encoding"))
        action->push.fault = "the refs of a compressed push are not read";
    else if (action->push.is_cut_short)
        wants_body(action, request, REQUEST_MAX_BODY_WANTED);
    bool has_no_refs = !action->push.fault && action->push.refs->len == 0;
    if (has_no_refs && request->is_body_whole)
        action->kind = ACTION_BEFORE_PUSH;
    else if (has_no_refs)
        action->push.fault = "the push goes on after an empty list of refs";
    action->note = action->push.fault;
}

/* Go matches a member's name in any case, so no other spelling of `operation` may be there. */
static bool is_lfs_download(const EgressRequest *request)
{
    auto_json json_t *json = json_parse_untrusted(request->body, request->body_size, NULL);
    return g_strcmp0(json_get_string(json, "operation"), "download") == 0 &&
           json_check_members(json, WORDS("operation", "objects", "transfers", "ref", "hash_algo"),
                              NULL);
}

static bool is_lfs_lock_query(const EgressRequest *request)
{
    auto_json json_t *json = json_parse_untrusted(request->body, request->body_size, NULL);
    return json_is_object(json) && json_check_members(json, WORDS("ref", "cursor", "limit"), NULL);
}

static void classify_lfs(Action *action, const EgressRequest *request, const char *rest)
{
    action->kind = ACTION_PUSH;
    action->dialect = DIALECT_JSON;
    if (!g_str_equal(action->method, "POST") || strchr(request->target, '?') ||
        !request_has_type(request, "application/vnd.git-lfs+json"))
        return;
    if (g_str_equal(rest, "/info/lfs/locks/verify") &&
        has_plain_body(action, request, REQUEST_MAX_BODY_WANTED) && is_lfs_lock_query(request))
        action->kind = ACTION_BEFORE_PUSH;
    else if (g_str_equal(rest, "/info/lfs/objects/batch") &&
             has_plain_body(action, request, REQUEST_MAX_BODY_WANTED) && is_lfs_download(request))
        action->kind = ACTION_READ;
}

static void classify_graphql(Action *action, const EgressRequest *request)
{
    action->dialect = DIALECT_JSON;
    if (!has_plain_body(action, request, GRAPHQL_MAX_BODY_SIZE))
        return;
    if (graphql_body_only_reads(request->body, request->body_size))
        action->kind = ACTION_READ;
    else
        action->note = "it is not plainly a GraphQL query";
}

static bool asks_for_pull_token(const EgressRequest *request)
{
    g_autoptr(GArray) form = parameters_parse(request->body, request->body_size);
    bool has_scope = false;
    for (guint i = 0; i < form->len; i++) {
        const Parameter *field = &g_array_index(form, Parameter, i);
        if (g_str_equal(field->name, "scope")) {
            has_scope = true;
            if (!g_str_has_prefix(field->value, "repository:") || has_scope_to_write(field->value))
                return false;
        } else if (!g_strv_contains(WORDS("service", "grant_type", "client_id", "access_type",
                                          "username", "password", "refresh_token"),
                                    field->name)) {
            return false;
        }
    }
    return has_scope;
}

static bool is_npm_audit(const char *path)
{
    const char *rest = strstr(path, "/-/npm/v1/security/");
    return rest && g_strv_contains(WORDS("advisories/bulk", "audits", "audits/quick"),
                                   rest + strlen("/-/npm/v1/security/"));
}

/* Lists of versions by package; or the tree that older npm, Yarn and pnpm send. */
static bool is_list_of_packages(const char *body, size_t size)
{
    auto_json json_t *json = json_parse_untrusted(body, size, NULL);
    const char *name = NULL;
    json_t *versions = NULL;
    bool is_bulk = true;
    json_object_foreach (json, name, versions)
        is_bulk &= json_is_string(json_array_get(versions, 0));
    return json_is_object(json) &&
           (is_bulk || json_check_members(json,
                                          WORDS("name", "version", "requires", "dependencies",
                                                "packages", "lockfileVersion", "install", "remove",
                                                "metadata", "dev", "integrity", "node_version",
                                                "npm_version", "platform", "arch", "node_env"),
                                          NULL));
}

static void classify_npm_audit(Action *action, const EgressRequest *request)
{
    if (wants_body(action, request, REQUEST_MAX_BODY_WANTED))
        return;
    bool is_packed = request_header(request, "Content-Encoding"), is_all = !is_packed;
    g_autoptr(GString) text =
        is_packed
            ? gunzip_start(request->body, request->body_size, AUDIT_MAX_UNPACKED_SIZE, &is_all)
            : g_string_new_len(request->body, (gssize)request->body_size);
    if (request->is_body_whole && is_all && is_list_of_packages(text->str, text->len))
        action->kind = ACTION_READ;
    else
        action->note = "it is not what npm sends for an audit, or is too large to be read";
}

/* Each of these is known by its path, its type and its body, since a path alone could belong to
 * any handler. */
static void classify_post(Action *action, const EgressRequest *request)
{
    const char *path = action->path->text;
    if (ends_with(path, "/git-upload-pack") || ends_with(path, "/git-upload-archive"))
        classify_fetch(action, request);
    else if (is_graphql(path) && request_has_type(request, JSON))
        classify_graphql(action, request);
    else if (is_npm_audit(path) && request_has_type(request, JSON))
        classify_npm_audit(action, request);
    else if (ends_with(path, "/token") &&
             request_has_type(request, "application/x-www-form-urlencoded") &&
             has_plain_body(action, request, TOKEN_FORM_MAX_SIZE) && asks_for_pull_token(request))
        action->kind = ACTION_READ;
}

static void classify_other(Action *action, const EgressRequest *request)
{
    const char *path = action->path->text;
    const char *rest = path + action->repository_size;
    bool is_post = g_str_equal(action->method, "POST");
    bool is_lfs = action->repository_size > 0 &&
                  (g_str_has_prefix(rest, "/info/lfs/") || g_str_has_prefix(rest, "/gitlab-lfs/"));
    if (is_post && ends_with(path, "/git-receive-pack"))
        classify_push(action, request);
    else if (is_lfs && (is_post || g_str_equal(action->method, "PUT")))
        classify_lfs(action, request, rest);
    else if (is_post && !strchr(request->target, '?'))
        classify_post(action, request);
}

static bool has_long_head(const EgressRequest *request)
{
    size_t size = 0;
    for (size_t i = 0; i < request->header_count; i++)
        size += strlen(request->headers[i].name) + strlen(request->headers[i].value);
    return size > READ_MAX_HEADERS_SIZE || strlen(request->target) > READ_MAX_TARGET_SIZE;
}

Action action_of(const EgressRequest *request, const char *method, const PathReading *path)
{
    Action action = {ACTION_WRITE, .method = method, .path = path,
                     .repository_size = path->text ? action_find_repository(path->text) : 0};
    if (method_only_reads(method))
        classify_get(&action, request);
    else if (path->text)
        classify_other(&action, request);
    if (action.kind <= ACTION_BEFORE_PUSH && has_long_head(request))
        mark_write(&action, "a request that reads has at most 8 KiB of URL and 16 KiB of headers");
    return action;
}

void action_clear(Action *action)
{
    git_push_clear(&action->push);
}
