#include "base/file.h"
#include "base/text_lines.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "model/network/profile.h"
#include "model/network/request_verdict.h"

#include <string.h>

#define DATA_MAX_SIZE ((size_t)64 << 20)

static struct {
    char **headers;
    char *data;
} given;

static bool suggest(const char *name, GError **error)
{
    g_autoptr(Client) client = client_new(error);
    g_autofree char *id = client ? names_find_sandbox(client, name, error) : NULL;
    g_autofree char *path = id ? client_path("/v1/sandboxes/%s/suggested-policy", id) : NULL;
    auto_json json_t *result = path ? client_call(client, "GET", path, NULL, error) : NULL;
    if (!result)
        return false;
    output_json(json_object_get(result, "policy"));
    if (!json_get_bool(result, "is_complete"))
        output_note("the sandbox has too many records, so this covers only the earlier ones");
    return true;
}

/* {profiles, ceiling}: the server's, or else what is shipped. */
static json_t *find_site(void)
{
    g_autoptr(Client) client = client_new(NULL);
    json_t *site = client ? client_call(client, "GET", "/v1/network-profiles", NULL, NULL) : NULL;
    if (site)
        return site;
    output_note("no server answers, so this uses the shipped profiles and no ceiling");
    return json_pack("{s:o}", "profiles", profiles_shipped());
}

static bool load_rules(NetworkRules *rules, const char *path, GError **error)
{
    auto_json json_t *json = text_file_read_object(path, error);
    if (!json)
        return false;
    auto_json json_t *site = find_site();
    rules->site = network_site_from_json(site, error);
    if (rules->site)
        rules->policy = network_policy_from_json(json, json_object_get(site, "profiles"), error);
    return rules->policy || fail_prefix(error, "%s", path);
}

typedef struct {
    char *name, *body;
    Address address;
    EgressRoute route;
    HttpHead *head;
    EgressRequest request;
} Trial;

static void trial_clear(Trial *trial)
{
    g_free(trial->name);
    g_free(trial->body);
    http_head_free(trial->head);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trial, trial_clear)

/* By hand, since a parser of URLs would tidy the path that is to be judged as it stands. */
static bool read_url(Trial *trial, const char *method, const char *url, GError **error)
{
    trial->request.is_tls = g_ascii_strncasecmp(url, "https://", strlen("https://")) == 0;
    if (!trial->request.is_tls && g_ascii_strncasecmp(url, "http://", strlen("http://")) != 0)
        return fail(error, ERROR_INVALID, "the URL must start with https:// or http://");
    const char *start = strstr(url, "//") + 2;
    g_autofree char *authority = g_strndup(start, strcspn(start, "/?#"));
    g_autoptr(Destination) host = destination_from_text(authority, error);
    if (!host)
        return false;
    if (host->kind == DESTINATION_WILDCARD)
        return fail(error, ERROR_INVALID, "a URL names one host");
    trial->name = g_strdup(host->pattern);
    trial->address = host->range.base;
    int port = trial->request.is_tls ? 443 : 80;
    trial->route =
        (EgressRoute){trial->name, trial->name ? NULL : &trial->address,
                      host->port_count ? host->ports[0] : port, .is_unnamed = !trial->name};
    const char *rest = start + strlen(authority);
    g_autofree char *target =
        g_strdup_printf("%s%.*s", rest[0] == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
    g_autofree char *upper = g_ascii_strup(method, -1);
    trial->head = http_request_new(upper, target);
    return method_is_valid(upper) || fail(error, ERROR_INVALID, "`%.64s` is not a method", method);
}

static bool read_headers(Trial *trial, GError **error)
{
    for (char **text = given.headers; text && *text; text++) {
        g_auto(GStrv) halves = g_strsplit(*text, ":", 2);
        if (g_strv_length(halves) != 2 || !http_is_token(halves[0]))
            return fail(error, ERROR_INVALID, "--header takes `NAME: VALUE`");
        http_header_add(trial->head, halves[0], g_strstrip(halves[1]));
    }
    if (!http_header_get(trial->head, "Content-Type"))
        http_header_add(trial->head, "Content-Type", "application/json");
    return true;
}

static bool read_request(Trial *trial, GError **error)
{
    EgressRequest *request = &trial->request;
    if (given.data && given.data[0] == '@') {
        trial->body = file_read(given.data + 1, DATA_MAX_SIZE, &request->body_size, error);
        if (!trial->body)
            return false;
    } else if (given.data) {
        trial->body = g_strdup(given.data);
        request->body_size = strlen(given.data);
    }
    request->method = trial->head->method;
    request->target = trial->head->target;
    request->headers = trial->head->headers;
    request->header_count = trial->head->header_count;
    request->is_upgrade = http_header_has_token(trial->head, "Upgrade", "websocket");
    request->has_body = given.data ? request->body_size > 0 : g_str_equal(request->method, "POST");
    request->body = trial->body;
    request->is_body_whole = given.data && request->body_size <= REQUEST_MAX_BODY_WANTED;
    request->body_size = MIN(request->body_size, REQUEST_MAX_BODY_WANTED);
    return true;
}

static char *describe(const RequestVerdict *verdict, const Trial *trial)
{
    if (verdict->outcome == REQUEST_ALLOWED)
        return g_strdup_printf("allowed (rule %s)", verdict->rule);
    if (verdict->outcome == REQUEST_ASKS)
        return g_strdup_printf("waits for approval (rule %s)", verdict->rule);
    if (verdict->outcome == REQUEST_NEEDS_BODY)
        return g_strdup("depends on its body: give that with --data");
    char address[ADDRESS_TEXT_SIZE];
    EgressRoute route = trial->route;
    route.name = route.name ? route.name : address_format(&trial->address, address);
    g_autofree char *path = g_strndup(trial->head->target, strcspn(trial->head->target, "?"));
    g_autofree char *text = request_verdict_explain(verdict, &route, path);
    return g_strconcat("denied: ", text, NULL);
}

static bool check(char **arguments, bool *ret_is_allowed, GError **error)
{
    g_auto(NetworkRules) rules = {0};
    g_auto(Trial) trial = {0};
    if (!read_url(&trial, arguments[1], arguments[2], error) || !read_headers(&trial, error) ||
        !read_request(&trial, error) || !load_rules(&rules, arguments[0], error))
        return false;
    Verdict route = verdict_for_route(&rules, &trial.route);
    /* A whole host's body is read only for the record. */
    trial.request.is_body_whole |= !route.needs_requests;
    RequestVerdict verdict = verdict_for_request(&rules, &trial.route, &route, &trial.request);
    g_autofree char *line = describe(&verdict, &trial);
    output_line(line);
    *ret_is_allowed = verdict.outcome == REQUEST_ALLOWED;
    return true;
}

int verb_policy(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_LIST("header", 'H', &given.headers, "NAME: VALUE", "With check: a request header"),
        OPTION_TEXT("data", 'd', &given.data, "TEXT|@FILE",
                    "With check: the body, JSON unless a header says otherwise"),
        {0},
    };
    const Usage usage = {
        "check FILE METHOD URL | suggest SANDBOX",
        "`check` prints a policy's verdict on a request and the rule, and exits with 0 only if it "
        "passes. `suggest` prints the narrowest policy that covers what a sandbox did or was "
        "denied.",
        2, 4, OPTION_TABLES(options)};
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) arguments = usage_parse(&usage, argv, &error);
    guint count = arguments ? g_strv_length(arguments) : 0;
    bool is_allowed = false;
    if (count == 2 && g_str_equal(arguments[0], "suggest") && !given.headers && !given.data)
        return suggest(arguments[1], &error) ? 0 : output_error(error);
    if (count == 4 && g_str_equal(arguments[0], "check") &&
        check(arguments + 1, &is_allowed, &error))
        return is_allowed ? 0 : 1;
    if (!error)
        error_set(&error, ERROR_INVALID, "usage: space policy %s", usage.arguments);
    output_error(error);
    return EXIT_USAGE;
}
