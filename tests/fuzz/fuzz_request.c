/* What the gateway reads of a request in order to judge it: its path, its overrides, git's
 * commands and GraphQL. */
#include "fuzz.h"

#include "model/network/graphql.h"
#include "model/network/request_verdict.h"

#define MAX_HEADERS 8
#define MAX_GLOB_SIZE 24

static const char *const allow_lists[] = {
    "{\"domain\": \"a.com\", \"access\": \"read\"}",
    "{\"domain\": \"a.com\", \"methods\": [\"GET\", \"POST\"], \"paths\": [\"/pub/**\"]}",
    ("{\"domain\": \"a.com\", \"push\": {\"repository\": \"acme/app\", \"refs\": [\"agent/*\"]}}"),
};

static NetworkRules rules_allowing(const char *entry, const char *default_action)
{
    g_autofree char *text = g_strdup_printf(
        "{\"egress\": {\"default_action\": \"%s\", \"allow\": [%s]}}", default_action, entry);
    auto_json json_t *json = json_parse(text, strlen(text), NULL);
    return (NetworkRules){network_site_from_json(NULL, NULL),
                          network_policy_from_json(json, NULL, NULL)};
}

static const EgressRoute route = {"a.com", .port = 443};

static RequestVerdict decide(const NetworkRules *rules, EgressRequest request, FuzzInput body)
{
    Verdict route_verdict = verdict_for_route(rules, &route);
    for (;;) {
        RequestVerdict verdict = verdict_for_request(rules, &route, &route_verdict, &request);
        if (verdict.outcome != REQUEST_NEEDS_BODY)
            return verdict;
        g_assert_cmpuint(verdict.body_wanted, >, request.body_size);
        request.body = body.data;
        request.body_size = MIN(body.size, verdict.body_wanted);
        request.is_body_whole = request.body_size == body.size;
    }
}

/* What a person approves for good is a rule that every reader of policies accepts. */
static void check_need(const RequestVerdict *verdict, const char *path)
{
    g_free(request_verdict_explain(verdict, &route, path));
    Need need = request_verdict_need(verdict, &route, path);
    g_autoptr(Destination) rule = need_destination(&need, true);
    if (!rule)
        return;
    g_assert_nonnull(rule->limit);
    auto_json json_t *json = destination_to_json(rule);
    g_autoptr(Destination) again = destination_from_json(json, NULL);
    g_assert_cmpstr(rule->label, ==, again->label);
}

/* A method, a target, lines of headers and a body, parted by form feeds. */
static void fuzz_request(FuzzInput input)
{
    static NetworkRules rules[2 * G_N_ELEMENTS(allow_lists)];
    g_autofree char *method = fuzz_take_text(&input);
    g_autofree char *target = fuzz_take_text(&input);
    g_autofree char *header_text = fuzz_take_text(&input);
    g_auto(GStrv) words = g_strsplit_set(header_text, ":\n", 2 * MAX_HEADERS);
    HttpHeader headers[MAX_HEADERS];
    EgressRequest request = {method, target, headers, .is_tls = true, .has_body = input.size > 0};
    for (char **word = words; word[0] && word[1]; word += 2)
        headers[request.header_count++] = (HttpHeader){word[0], word[1]};
    g_autofree char *path = g_strndup(target, strcspn(target, "?"));
    RequestOutcome outcomes[G_N_ELEMENTS(rules)];
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++) {
        if (!rules[i].policy)
            rules[i] = rules_allowing(allow_lists[i / 2], i % 2 ? "ask" : "deny");
        RequestVerdict verdict = decide(&rules[i], request, input);
        outcomes[i] = verdict.outcome;
        g_assert_true(i > 0 || (verdict.outcome == REQUEST_ALLOWED) == !verdict.may_write);
        if (i < 2)
            check_need(&verdict, path);
    }
    if (outcomes[0] == REQUEST_ALLOWED)
        g_assert_true(method_only_reads(method) ? input.size == 0 : g_str_equal(method, "POST"));
    if (outcomes[2] == REQUEST_ALLOWED || outcomes[4] == REQUEST_ALLOWED) {
        g_autofree char *decoded = g_uri_unescape_string(path, NULL);
        g_assert_true(
            g_str_has_prefix(decoded, outcomes[2] == REQUEST_ALLOWED ? "/pub" : "/acme/app"));
        g_assert_null(strstr(decoded, "/../"));
    }
}

/* The plain definition, which takes exponential time. */
static bool glob_matches(const char *pattern, const char *path)
{
    if (g_str_has_prefix(pattern, "/**"))
        return glob_matches(pattern + 3, path) ||
               (*path == '/' && glob_matches(pattern, strchrnul(path + 1, '/')));
    if (*pattern == '*')
        return glob_matches(pattern + 1, path) ||
               (*path && *path != '/' && glob_matches(pattern, path + 1));
    return *pattern == *path && (!*path || glob_matches(pattern + 1, path + 1));
}

/* A pattern and a path. */
static void fuzz_path(FuzzInput input)
{
    g_autofree char *text = fuzz_take_text(&input);
    g_autofree char *path = fuzz_take_text(&input);
    g_autoptr(GError) error = NULL;
    g_autoptr(PathPattern) pattern = path_pattern_new(text, &error);
    path[strcspn(path, "?")] = '\0';
    g_auto(PathReadings) readings;
    path_readings_init(&readings, path);
    g_autofree char *own_text = path_pattern_for(path);
    g_autoptr(PathPattern) own = path_pattern_new(own_text, NULL);
    for (size_t i = 0; readings.items[0].text && i < readings.count; i++)
        g_assert_true(path_pattern_matches(own, &readings.items[i], MATCH_SURELY));
    if (!fuzz_outcome(pattern, &error))
        return;
    const PathReading *first = &readings.items[0];
    bool is_sure = path_pattern_matches(pattern, first, MATCH_SURELY);
    g_assert_true(!is_sure || path_pattern_matches(pattern, first, MATCH_POSSIBLY));
    g_assert_true(path_pattern_covers(pattern, pattern));
    if (first->text && !strchr(text, '%') && strlen(text) + strlen(path) <= MAX_GLOB_SIZE &&
        !strstr(first->text, "//") && !g_str_has_suffix(first->text, "/"))
        g_assert_cmpint(is_sure, ==, glob_matches(text, first->text));
}

static void fuzz_push(FuzzInput input)
{
    git_is_fetch(input.data, input.size, true);
    git_is_fetch(input.data, input.size, false);
    g_auto(GitPush) push = git_push_parse(input.data, input.size);
    g_string_free(git_push_refusal(&push, "no"), TRUE);
    for (guint i = 0; i < push.refs->len; i++)
        g_assert_true(git_ref_is_valid(push.refs->pdata[i], false));
    /* A start that is taken for all of the commands has every ref. */
    g_auto(GitPush) start = git_push_parse(input.data, input.size / 2);
    g_assert_true(start.fault || start.refs->len == push.refs->len);
}

static void fuzz_graphql(FuzzInput input)
{
    graphql_body_only_reads(input.data, input.size);
    g_autofree char *document = fuzz_take_text(&input);
    if (!graphql_document_only_reads(document))
        return;
    g_autofree char *with_query = g_strconcat(document, "\nquery {a}", NULL);
    g_autofree char *with_mutation = g_strconcat(document, "\nmutation {a}", NULL);
    g_assert_true(graphql_document_only_reads(with_query));
    g_assert_false(graphql_document_only_reads(with_mutation));
}

const FuzzMode fuzz_modes[] = {
    {'r', fuzz_request}, {'p', fuzz_path}, {'g', fuzz_push}, {'q', fuzz_graphql}, {0},
};
