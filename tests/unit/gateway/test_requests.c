/* Rules by action: the verdict for each request. */
#include "unit.h"

#include "model/network/graphql.h"
#include "model/network/profile.h"
#include "model/network/request_verdict.h"
#include "rules.h"

#include <zlib.h>

#define ID "1111111111111111111111111111111111111111"
#define JSON "Content-Type: application/json"
#define FORM "Content-Type: application/x-www-form-urlencoded"
#define FETCH "Content-Type: application/x-git-upload-pack-request"
#define LFS "Content-Type: application/vnd.git-lfs+json; charset=utf-8"
#define READ LIMITED("'access': 'read'")
#define PUSH LIMITED("'push': {'repository': 'acme/app', 'refs': ['agent/*']}")
#define BUT(members) ALLOWING("'deny': [{'domain': 'a.com', " members "}]")
#define MAX_HEADERS 4

static const char *site, *host = "a.com";

/* `text` is "METHOD TARGET", a header on each further line, and perhaps a blank line and a body, in
 * which ' stands for " and ~ for NUL. The body is given as the verdict asks for it. */
static RequestVerdict decide(const char *policy, const char *text)
{
    g_auto(GStrv) halves = g_strsplit(text, "\n\n", 2);
    g_auto(GStrv) lines = g_strsplit(halves[0], "\n", MAX_HEADERS + 1);
    size_t size = halves[1] ? strlen(halves[1]) : 0;
    HttpHeader headers[MAX_HEADERS];
    EgressRequest request = {lines[0],       strchr(lines[0], ' ') + 1, headers,
                             .is_tls = true, .has_body = size > 0,      .body = halves[1]};
    *strchr(lines[0], ' ') = '\0';
    for (char **line = lines + 1; *line; line++) {
        char *colon = strchr(*line, ':');
        *colon = '\0';
        headers[request.header_count++] = (HttpHeader){*line, colon + 2};
        request.is_upgrade |= g_str_equal(*line, "Upgrade");
    }
    for (size_t i = 0; i < size; i++)
        halves[1][i] = (char)(halves[1][i] == '~' ? 0 : halves[1][i] == '\'' ? '"' : halves[1][i]);
    g_auto(NetworkRules) rules = rules_of(policy, site);
    EgressRoute route = {host, .port = 443};
    Verdict route_verdict = verdict_for_route(&rules, &route);
    for (;;) {
        RequestVerdict verdict = verdict_for_request(&rules, &route, &route_verdict, &request);
        if (verdict.outcome != REQUEST_NEEDS_BODY)
            return verdict;
        assert_in_range(verdict.body_wanted, request.body_size + 1, REQUEST_MAX_BODY_WANTED);
        request.body_size = MIN(size, verdict.body_wanted);
        request.is_body_whole = request.body_size == size;
    }
}

static void expect_all(const char *policy, RequestOutcome outcome, const char *const *requests)
{
    for (; *requests; requests++)
        if (decide(policy, *requests).outcome != outcome)
            assert_string_equal(*requests, policy);
}
#define EXPECT(policy, outcome, ...)                                                               \
    expect_all(policy, outcome, (const char *const[]){__VA_ARGS__, NULL})
#define ALLOWS(policy, ...) EXPECT(policy, REQUEST_ALLOWED, __VA_ARGS__)
#define DENIES(policy, ...) EXPECT(policy, REQUEST_DENIED, __VA_ARGS__)

static int reset(G_GNUC_UNUSED void **state)
{
    site = NULL;
    host = "a.com";
    return 0;
}

/* Each of the NULL-terminated `lines` is a ref to update, or with a first `!`, a pkt-line's data.
 */
static char *push_of(const char *head, const char *const *lines)
{
    GString *text = g_string_new(head);
    g_string_append(text, "\n\n");
    for (; *lines; lines++) {
        g_autofree char *line =
            **lines == '!' ? g_strdup(*lines + 1) : g_strconcat(ID " " ID " ", *lines, NULL);
        g_string_append_printf(text, "%04zx%s", strlen(line) + 4, line);
    }
    return g_string_free(g_string_append(text, "0000PACK"), FALSE);
}

static RequestVerdict decide_push(const char *policy, const char *const *lines)
{
    g_autofree char *text = push_of("POST /acme/app.git/git-receive-pack", lines);
    return decide(policy, text);
}
#define PUSHED(policy, ...) decide_push(policy, (const char *const[]){__VA_ARGS__, NULL})

/* NOLINTBEGIN(bugprone-suspicious-missing-comma): requests are joined from their headers */
UNIT_TEST(reading_is_get_head_and_options_with_no_body_or_upgrade)
{
    ALLOWS(READ, "GET /", "HEAD /a?b=c", "OPTIONS /a", "GET /@scope%2fname", "GET /a/../b");
    DENIES(READ, "POST /", "PUT /a\n\nx", "DELETE /a", "PATCH /a", "TRACE /", "get /",
           "GET /\n\nbody", "GET /\nUpgrade: websocket", "PROPFIND /",
           "GET /token?scope=repository:a/b:pull,push",
           "GET /token?scope=repository:a:pull&scope=repository:b:*",
           "GET /api/models/a/xet-write-token/main");
    ALLOWS(READ, "GET /token?scope=repository:a/b:pull&service=x", "GET /search?scope=issues");
    g_autofree char *filler = g_strnfill(READ_MAX_HEADERS_SIZE, 'x');
    g_autofree char *long_url = g_strconcat("GET /?", filler, NULL);
    g_autofree char *long_header = g_strconcat("GET /\nX: ", filler, NULL);
    DENIES(READ, long_url, long_header);
}

UNIT_TEST(the_posts_that_read_are_known_by_path_and_content)
{
    ALLOWS(READ, "POST /a.git/git-upload-pack\n" FETCH "\n\n0014command=ls-refs\n0000",
           "POST /a/git-upload-pack\n" FETCH "\n\n0032want " ID "\n0000",
           "POST /a/git-upload-pack\n" FETCH "\n\n0000",
           "POST /a.git/info/lfs/objects/batch\n" LFS "\n\n{'operation':'download','objects':[]}",
           "POST /npm/-/npm/v1/security/advisories/bulk\n" JSON "\n\n{}",
           "POST /token\n" FORM "\n\nservice=x&scope=repository%3Aa%3Apull");
    DENIES(READ, "POST /a/git-upload-pack\n" FETCH "\n\n{'title': 'x'}",
           "POST /a/git-upload-pack\n" JSON "\n\n0032want " ID,
           "POST /a/git-upload-pack?name=x\n" FETCH "\n\n0000",
           "POST /issues%3f/git-upload-pack\n" FETCH "\n\n0000",
           "POST /git-upload-pack/../issues\n" FETCH "\n\n0000",
           "PUT /a/git-upload-pack\n" FETCH "\n\n0000", "GET /a/info/refs?service=git-receive-pack",
           "GET /a/info/refs?service=git-upload-pack&%73ervice=git-receive-pack",
           "POST /a.git/info/lfs/objects/batch\n" LFS "\n\n{'operation':'upload'}",
           "POST /a.git/info/lfs/objects/batch\n" LFS
           "\n\n{'operation':'upload','operation':'download'}",
           "POST /a.git/info/lfs/objects/batch\n" LFS
           "\n\n{'operation':'download','Operation':'upload'}",
           "POST /-/npm/v1/security/audits/x\n" JSON "\n\n{}",
           "POST /token\n" FORM "\n\nscope=repository:a:push",
           "POST /token\n" FORM "\n\nscope=repository:a:pull&text=x");
}

/* Forges such as Gitea make a file at any path to which JSON is posted. */
UNIT_TEST(a_post_that_reads_holds_nothing_but_its_protocols_fields)
{
    ALLOWS(READ, "POST /-/npm/v1/security/advisories/bulk\n" JSON "\n\n{'a':['1.0.0']}",
           "POST /-/npm/v1/security/audits\n" JSON "\n\n{'name':'a','requires':{'b':'1'}}");
    DENIES(READ, "POST /contents/-/npm/v1/security/audits\n" JSON "\n\n{'content':'eA=='}",
           "POST /-/npm/v1/security/audits\n" JSON "\n\nPUT /a HTTP/1.1",
           "POST /-/npm/v1/security/audits\n" JSON "\nContent-Encoding: br\n\n{}",
           "POST /-/npm/v1/security/audits\n" JSON);
    const char *asking = ASKING("'allow': [{'domain': 'a.com', 'access': 'read'}]");
    ALLOWS(asking, "POST /a/info/lfs/locks/verify\n" LFS "\n\n{'ref':{'name':'refs/heads/a'}}");
    EXPECT(asking, REQUEST_ASKS,
           "POST /contents/info/lfs/locks/verify\n" LFS "\n\n{'content':'eA=='}");
}

static ActionKind kind_of_packed_audit(const char *json, size_t extra_size)
{
    uint8_t packed[16384] = {0};
    z_stream stream = {.next_in = (Bytef *)json,
                       .avail_in = (uInt)strlen(json),
                       .next_out = packed,
                       .avail_out = sizeof packed};
    deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    deflateEnd(&stream);
    const HttpHeader headers[] = {{"Content-Type", "application/json"},
                                  {"Content-Encoding", "gzip"}};
    char path[] = "/-/npm/v1/security/advisories/bulk";
    EgressRequest request = {"POST",
                             path,
                             headers,
                             G_N_ELEMENTS(headers),
                             .has_body = true,
                             .body = (const char *)packed,
                             .body_size = stream.total_out + extra_size,
                             .is_body_whole = true};
    g_auto(Action) action = action_of(&request, "POST", &(PathReading){path});
    return action.kind;
}

UNIT_TEST(a_compressed_audit_is_read_to_its_end)
{
    assert_int_equal(kind_of_packed_audit("{\"a\":[\"1\"]}", 0), ACTION_READ);
    assert_int_equal(kind_of_packed_audit("{\"a\":[\"1\"]}", 1), ACTION_WRITE);
    assert_int_equal(kind_of_packed_audit("{\"content\":\"eA==\"}", 0), ACTION_WRITE);
    g_autofree char *padded = g_strdup_printf("{}%*s", 2 << 20, "");
    assert_int_equal(kind_of_packed_audit(padded, 0), ACTION_WRITE);
}

UNIT_TEST(an_empty_list_of_refs_that_ends_where_reading_stops_is_not_a_whole_push)
{
    /* One line fills the first 16 KiB, but for the flush. */
    g_autofree char *line = g_strdup_printf("!shallow " ID "~%*s", 16384 - 8 - 49, "");
    assert_int_equal(PUSHED(PUSH, line).outcome, REQUEST_DENIED);
}

UNIT_TEST(a_graphql_document_reads_only_if_every_operation_is_a_query)
{
    static const char *const reads[] = {
        "{a}",
        "query Q($a: [In!] = {b: \"}\"}) @x {mutation: a(b: \"\\\"} mutation {\")}",
        "# mutation {\r\nquery {...F} fragment F on T {a(b: \"\"\"\n} \" mutation {\"\"\")}",
        "query A {__type(name: \"é\") {a}}, query B {b(c: -1.5e+3)}",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(reads); i++)
        assert_true(graphql_document_only_reads(reads[i]));
    static const char *const others[] = {
        "",
        "mutation {a}",
        "subscription {a}",
        "query A {a} mutation B {b}",
        "{a},mutation query {b}",
        "query A mutation {b}",
        "fragment F on T {a}",
        "{a} #\rmutation {b}",
        "{a} #\u2028mutation {b}",
        "{a(b: \"\"\"\\\"\"\")} mutation {c(d: \"\"\")}",
        "{a(b: \"x)}",
        "{a)",
        "{a}}",
        "{a",
        "{a} \ufeffmutation {b}",
        "type T {a: Int} {a}",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        if (graphql_document_only_reads(others[i]))
            assert_string_equal(others[i], "a document that is refused");
}

UNIT_TEST(graphql_requests_are_judged_by_their_documents)
{
    ALLOWS(READ, "POST /graphql\n" JSON "; charset=utf-8\n\n{'query':'{a}','variables':{}}",
           "POST /api/graphql\n" JSON "\n\n[{'query':'{a}'},{'query':'query B {b}'}]",
           "GET /graphql?query=%7Ba%7D", "GET /graphql");
    DENIES(READ, "POST /graphql\n" JSON "\n\n{'query':'mutation{a}'}",
           "POST /graphql\n" JSON "\n\n{'query':'\\u006dutation{a}'}",
           "POST /graphql\n" JSON "\n\n[{'query':'{a}'},{'query':'mutation{a}'}]",
           "POST /graphql\n" JSON "\n\n{'query':'mutation{a}','query':'{a}'}",
           "POST /graphql\n" JSON "\n\n{'query':'{a}','Query':'mutation{a}'}",
           "POST /graphql\n" JSON "\n\n{'query':'{a}','extensions':{'persistedQuery':{}}}",
           "POST /graphql?query=mutation{a}\n" JSON "\n\n{'query':'{a}'}",
           "POST /graphql\n" FORM "\n\n{'query':'{a}','variables':'&query=mutation{a}&'}",
           "POST /graphql\n" JSON "; charset=utf-7\n\n{'query':'{a}'}",
           "POST /graphql\n" JSON "\n" FORM "\n\n{'query':'{a}'}",
           "POST /graphql\n" JSON "\nContent-Encoding: br\n\n{'query':'{a}'}",
           "POST /issues\n" JSON "\n\n{'query':'{a}'}", "GET /graphql?query=mutation{a}",
           "GET /x/../graphql?query=mutation{a}", "GET /graphql?documentId=1");
    g_autofree char *spaces = g_strnfill(GRAPHQL_MAX_BODY_SIZE, ' ');
    g_autofree char *large =
        g_strconcat("POST /graphql\n" JSON "\n\n{'query':'{a}'}", spaces, NULL);
    DENIES(READ, large);
}

UNIT_TEST(a_path_must_pass_in_every_reading)
{
    const char *policy = LIMITED("'paths': ['/pub/**', '/v1/*/x', '/p/a%2Fb', '/n/*.tgz']");
    ALLOWS(policy, "GET /pub", "PUT /pub/", "GET /pub/a/b?c=/../d", "GET /%70ub/a", "GET /pub/./a",
           "GET /pub//a", "GET /pub/a%2fb;c", "GET /pub/a%2bb%2520", "GET /v1/a/x", "GET /p/a%2fb",
           "GET /n/a.b.tgz", "GET /pub/a..b/...x");
    DENIES(policy, "GET /public", "GET /PUB/a", "GET /pub/../a", "GET /pub/%2e%2E/a",
           "GET /pub/..;/a", "GET /pub/..%2fa", "GET /pub/a\\..\\..\\b", "GET /pub/%252e%252e/a",
           "GET /pub/%2525252525252e./a", "GET /pub/..%20/a", "GET /pub/%00", "GET /pub/%c0%ae",
           "GET /pub/%u002e", "GET /pub/#", "GET //pub/a", "GET /pub%2fa", "GET /v1//x",
           "GET /v1/./x", "GET /v1/;/x", "GET /v1/a%2fb/x", "GET /v1/a%3f/x", "GET /v1/a/b/x",
           "GET /p/a/b", "GET /n/a;.tgz", "OPTIONS *", "GET /pub\nX_Original_URL: /a");

    policy = BUT("'paths': ['/admin/**', '/a/**/key', '/p/a%2Fb']");
    ALLOWS(policy, "GET /", "PUT /administrator", "GET /a/key/b", "GET /x%2fadmin");
    DENIES(policy, "GET /admin", "GET /ADMIN/", "GET //admin", "GET /./admin", "GET /%61dmin",
           "GET /%2561dmin", "GET /admin;x/a", "GET /admin%2fa", "GET /admin\\a", "GET /admin%3f",
           "GET /admin#", "GET /x/../admin", "GET /;/admin", "GET /a/key/", "GET /a/b/c/key",
           "GET /p/a/b", "GET /\nX-Rewrite-URL: /admin");
}

UNIT_TEST(an_override_counts_as_its_method)
{
    const char *policies[] = {LIMITED("'methods': ['get', 'POST']"), BUT("'methods': ['DELETE']")};
    for (size_t i = 0; i < G_N_ELEMENTS(policies); i++) {
        ALLOWS(policies[i], "GET /", "POST /\n" FORM "\n\na=_method&b=DELETE", "GET /?_method=post",
               "POST /\nContent-Type: multipart/form-data\n\n--\nC-D: x; name='method'\n");
        DENIES(policies[i], "DELETE /", "GET /\nX-HTTP-Method-Override: delete",
               "POST /\nx_http_method: DELETE", "POST /\nX-Method-Override: GET, DELETE",
               "GET /?a=b;%5Fmethod=DELETE", "GET /?.method=DELETE", "GET /?_method[]=DELETE",
               "GET /?_method=GET&_method=DELETE", "POST /\n" FORM "\n\na=b&_method=DELETE",
               "POST /\n\n_method=DELETE", "POST /\n" FORM "\nContent-Encoding: gzip\n\nx",
               "POST /\nContent-Type: multipart/form-data\n\n--\nC-D: x; NAME = '\\_method'\n");
    }
    DENIES(READ, "GET /\nX-HTTP-Method-Override: POST", "GET /?_method=PUT");
    DENIES(policies[0], "GET /\n\nbody", "GET /\nUpgrade: websocket");
    ALLOWS(LIMITED("'methods': ['WEBSOCKET']"), "GET /\nUpgrade: websocket");
    DENIES(BUT("'methods': ['GET']"), "HEAD /", "GET /\nUpgrade: websocket");

    g_autofree char *filler = g_strnfill(REQUEST_MAX_BODY_WANTED, 'x');
    g_autofree char *large = g_strconcat("POST /\n" FORM "\n\n", filler, "&_method=DELETE", NULL);
    DENIES(policies[0], large);
    ALLOWS(LIMITED("'methods': ['POST', 'PUT', 'PATCH', 'DELETE']"), large);
    ALLOWS(LIMITED("'paths': ['/']"), large);
    RequestVerdict verdict = decide(ASKING("'allow': []"), large);
    assert_int_equal(verdict.outcome, REQUEST_ASKS);
    Need need = request_verdict_need(&verdict, &(EgressRoute){host, .port = 443}, "/");
    g_autoptr(Destination) rule = need_destination(&need, true);
    assert_string_equal(rule->label, "a.com /");
    DENIES(ASKING("'deny': [{'domain': 'a.com', 'methods': ['DELETE']}]"), large);
}

UNIT_TEST(a_push_is_decided_by_its_repository_and_each_ref)
{
    ALLOWS(PUSH, "GET /acme/app/info/refs?service=git-receive-pack",
           "GET /acme/app.git/info/refs?service=git-upload-pack",
           "POST /acme/app.git/git-receive-pack\n\n0000",
           "POST /acme/app.git/info/lfs/objects/batch\n" LFS "\n\n{'operation':'upload'}",
           "PUT /acme/app.git/info/lfs/objects/1\n\nx");
    DENIES(PUSH, "GET /acme/app2/info/refs?service=git-receive-pack", "GET /acme/app",
           "POST /acme/app/issues\n\nx", "PUT /acme/other.git/info/lfs/objects/1\n\nx",
           "DELETE /acme/app.git/info/lfs/objects/1", "PUT /acme/app/git-receive-pack\n\n0000",
           "POST /acme/app/../b/git-receive-pack\n\n0000",
           "POST /acme/app/git-receive-pack\n\n00000000", "POST /acme/app/git-receive-pack\n\n00");
    assert_int_equal(
        PUSHED(PUSH, "!shallow " ID, "refs/heads/agent/a~ report-status", "refs/heads/agent/b/c\n")
            .outcome,
        REQUEST_ALLOWED);
    RequestVerdict verdict = PUSHED(PUSH, "refs/heads/agent/a~", "refs/heads/main", "refs/tags/v1");
    assert_int_equal(verdict.outcome, REQUEST_DENIED);
    assert_string_equal(verdict.refs, "refs/heads/main refs/tags/v1");
    static const char *const tricks[] = {"refs/heads/agent/../main",         "refs/heads/agent/a b",
                                         "refs/heads/agent/a~ push-options", "!push-cert~",
                                         "!shallow " ID " refs/heads/main",  "HEAD"};
    const char *all_but_main = BUT("'push': {'repository': 'ACME/*', 'refs': ['main']}");
    for (size_t i = 0; i < G_N_ELEMENTS(tricks); i++) {
        assert_int_equal(PUSHED(PUSH, "refs/heads/agent/a", tricks[i]).outcome, REQUEST_DENIED);
        assert_int_equal(PUSHED(all_but_main, tricks[i]).outcome, REQUEST_DENIED);
    }
    assert_int_equal(PUSHED(all_but_main, "refs/heads/a").outcome, REQUEST_ALLOWED);
    assert_int_equal(PUSHED(all_but_main, "refs/heads/a", "refs/heads/main").outcome,
                     REQUEST_DENIED);
    g_autofree char *zipped = push_of("POST /acme/app/git-receive-pack\nContent-Encoding: gzip",
                                      (const char *const[]){"refs/heads/agent/a", NULL});
    DENIES(PUSH, zipped);

    const char *many[1002] = {0};
    for (size_t i = 0; i < 1000; i++)
        many[i] = "refs/heads/agent/a";
    assert_int_equal(decide_push(PUSH, many).outcome, REQUEST_ALLOWED);
    many[1000] = "refs/heads/main";
    assert_int_equal(decide_push(PUSH, many).outcome, REQUEST_DENIED);
}

UNIT_TEST(a_repositorys_path_holds_it_with_and_without_dot_git)
{
    const char *policy = LIMITED("'access': 'read', 'paths': ['/acme/app/**']");
    ALLOWS(policy, "GET /acme/app.git/info/refs", "GET /acme/app/info/refs");
    DENIES(policy, "GET /acme/app.git/other", "GET /acme/apple.git/info/refs");
    DENIES(BUT("'paths': ['/acme/app.git/**']"), "GET /acme/app/info/refs");
}

UNIT_TEST(profiles_only_read_in_allow_and_are_whole_hosts_elsewhere)
{
    host = "api.github.com";
    ALLOWS(DENYING("'allow': [{'profile': 'github'}]"), "GET /user");
    RequestVerdict verdict = decide(DENYING("'allow': [{'profile': 'github'}]"), "POST /gists");
    g_autofree char *text =
        request_verdict_explain(&verdict, &(EgressRoute){host, .port = 443}, "/gists");
    assert_string_equal(text, "the sandbox may not POST api.github.com/gists (rule "
                              "default_action:deny, not_allowed); allow it with --allow "
                              "api.github.com/gists or --allow github:write");
    ALLOWS(DENYING("'allow': [{'profile': 'github:write'}]"), "POST /gists");
    DENIES(ALLOWING("'deny': [{'profile': 'github'}]"), "GET /", "POST /");
    host = "api.anthropic.com";
    ALLOWS(DENYING("'allow': [{'profile': 'anthropic'}]"),
           "POST /v1/messages?beta=true\n" JSON "\n\n{}");
    DENIES(DENYING("'allow': [{'profile': 'anthropic'}]"), "POST /v1/files\n\nx");

    auto_json json_t *profiles = profiles_shipped();
    const char *name = NULL;
    json_t *entries = NULL;
    json_object_foreach (profiles, name, entries)
        for (size_t i = 0; i < json_array_size(entries); i++) {
            g_autoptr(Destination) entry = destination_from_json(json_array_get(entries, i), NULL);
            assert_int_equal(!entry->limit, g_str_has_suffix(name, PROFILE_WRITE));
        }
}

UNIT_TEST(a_ceiling_limits_requests_and_the_policies_that_are_admitted)
{
    site = "{'ceiling': [{'domain': 'a.com', 'access': 'read'},"
           " {'domain': 'a.com', 'methods': ['POST'], 'paths': ['/v1/*', '/b/**']},"
           " {'domain': 'a.com', 'push': {'repository': 'acme/*', 'refs': ['agent/*']}}]}";
    ALLOWS(LIMITED("'ports': [443]"), "GET /", "POST /v1/a");
    assert_string_equal(decide(LIMITED("'ports': [443]"), "PUT /v1/a").reason, "over_ceiling");
    assert_string_equal(decide(ASKING("'allow': []"), "PUT /v1/a").reason, "over_ceiling");
    static const struct {
        const char *policy;
        bool is_admitted;
    } cases[] = {
        {READ, true},
        {PUSH, true},
        {LIMITED("'methods': ['GET', 'POST'], 'paths': ['/v1/a*', '/b/*/**']"), true},
        {LIMITED("'ports': [443]"), false},
        {LIMITED("'methods': ['POST']"), false},
        {LIMITED("'methods': ['POST'], 'paths': ['/v1/**']"), false},
        {LIMITED("'paths': ['/b']"), false},
        {LIMITED("'push': {'repository': 'acme/app'}"), false},
        {LIMITED("'push': {'repository': 'acme/app', 'refs': ['a*']}"), false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(NetworkRules) rules = rules_of(cases[i].policy, site);
        assert_int_equal(network_site_admits(rules.site, rules.policy, NULL), cases[i].is_admitted);
    }
    g_auto(NetworkRules) pulls =
        rules_of(NULL, "{'ceiling': [{'domain': 'a.com', 'paths': ['/v2/a/**']}]}");
    assert_true(destinations_grant_get(pulls.site->ceiling, host, 443, "/v2/a/manifests/1"));
    assert_false(destinations_grant_get(pulls.site->ceiling, host, 443, "/v2/b/manifests/1"));
}

UNIT_TEST(only_what_no_rule_matches_and_can_be_shown_is_asked)
{
    const char *policy = ASKING("'allow': [{'domain': 'a.com', 'access': 'read'}],"
                                "'deny': [{'domain': 'a.com', 'methods': ['DELETE']}]");
    ALLOWS(policy, "GET /", "GET /a/info/refs?service=git-receive-pack");
    EXPECT(policy, REQUEST_ASKS, "POST /a", "POST /a\n" FORM "\n\nb=c");
    DENIES(policy, "DELETE /a", "POST /a\n" FORM "\n\n_method=DELETE", "POST /a/../b",
           "POST /a\nX-HTTP-Method: PUT");
    RequestVerdict verdict = PUSHED(policy, "refs/heads/a", "refs/heads/b");
    assert_int_equal(verdict.outcome, REQUEST_ASKS);
    assert_string_equal(verdict.refs, "refs/heads/a refs/heads/b");
    g_autofree char *name = g_strnfill(NEED_TEXT_SIZE, 'x');
    g_autofree char *ref = g_strconcat("refs/heads/", name, NULL);
    assert_int_equal(PUSHED(policy, "refs/heads/a", ref).outcome, REQUEST_DENIED);
}

UNIT_TEST(the_guests_credentials_are_dropped_wherever_a_secret_may_be_meant)
{
    const char *policy =
        "{'egress': {'default_action': 'allow'}, 'network_credential_rules': [{'rule_id': 'r',"
        " 'destination': {'exact_host': 'a.com', 'path_prefix': '/v1'},"
        " 'credential_header_bindings': [{'header_name': 'X-Key', 'credential_name': 'T'}]}]}";
    assert_int_equal(decide(policy, "GET /v1/a").credential_rules, 1);
    static const char *const meant[] = {"GET /v1/a", "GET /V1/a", "GET //v1", "GET /x/../v1"};
    for (size_t i = 0; i < G_N_ELEMENTS(meant); i++)
        assert_true(decide(policy, meant[i]).drops_credentials);
    assert_false(decide(policy, "GET /v2").drops_credentials);
}

UNIT_TEST(an_option_is_safe_to_paste_and_has_no_pattern_of_the_guests)
{
    static const struct {
        Need need;
        const char *option;
    } cases[] = {
        {{NEED_CONNECT, "a.com"}, "--allow a.com"},
        {{NEED_CONNECT, "*.a.com"}, NULL},
        {{NEED_READ, "a.com", 8443, "GET", "/x"}, "--allow-read a.com:8443"},
        {{NEED_WRITE, "a.com", 443, "PUT", "/*,$(x)'"}, "--allow 'a.com/%2A%2C$(x)'\\'''"},
        {{NEED_WRITE, "a.com", 443, "PUT", "/a/b;c/d"}, "--allow 'a.com/a/**'"},
        {{NEED_PUSH, "a.com", 443, "POST", "/a/b.git/git-receive-pack", "refs/heads/c refs/tags/d"},
         "--allow-push a.com/a/b:c,refs/tags/d"},
        {{NEED_PUSH, "a.com", 443, "POST", "/a/git-receive-pack", "refs/heads/*"}, NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *option = need_option(&cases[i].need);
        assert_string_equal(option ? option : "none", cases[i].option ? cases[i].option : "none");
    }
}

/* NOLINTEND(bugprone-suspicious-missing-comma) */

#define TEST(name) cmocka_unit_test_setup(name, reset)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(reading_is_get_head_and_options_with_no_body_or_upgrade),
        TEST(the_posts_that_read_are_known_by_path_and_content),
        TEST(a_post_that_reads_holds_nothing_but_its_protocols_fields),
        TEST(a_compressed_audit_is_read_to_its_end),
        TEST(an_empty_list_of_refs_that_ends_where_reading_stops_is_not_a_whole_push),
        TEST(a_graphql_document_reads_only_if_every_operation_is_a_query),
        TEST(graphql_requests_are_judged_by_their_documents),
        TEST(a_path_must_pass_in_every_reading),
        TEST(an_override_counts_as_its_method),
        TEST(a_push_is_decided_by_its_repository_and_each_ref),
        TEST(a_repositorys_path_holds_it_with_and_without_dot_git),
        TEST(profiles_only_read_in_allow_and_are_whole_hosts_elsewhere),
        TEST(a_ceiling_limits_requests_and_the_policies_that_are_admitted),
        TEST(only_what_no_rule_matches_and_can_be_shown_is_asked),
        TEST(the_guests_credentials_are_dropped_wherever_a_secret_may_be_meant),
        TEST(an_option_is_safe_to_paste_and_has_no_pattern_of_the_guests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
