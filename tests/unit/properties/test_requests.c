/* Random rules by action against a model of docs/network.md. The model parses and matches nothing:
 * a table says which requests each limit holds, where it grants and where it forbids. */
#include "unit.h"

#include "model/network/request_verdict.h"

#define SEED 20270102
#define POLICIES 3000
#define LIST_MAX 3
#define PICK(random, list) g_rand_int_range(random, 0, G_N_ELEMENTS(list))
#define ID "1111111111111111111111111111111111111111"
#define PUSH_PATH "/acme/app.git/git-receive-pack"

/* The parts of requests, each of which a rule holds or does not. */
enum {
    GET_PUB = 1 << 0,
    GET_ADMIN = 1 << 1,
    GET_ODD_ADMIN = 1 << 2, /* a reading of //ADMIN */
    GET_UNCLEAR = 1 << 3,
    POST_PUB = 1 << 4,
    DELETE_PUB = 1 << 5,
    UPGRADE_PUB = 1 << 6,
    QUERY = 1 << 7,
    MUTATION = 1 << 8,
    FETCH = 1 << 9,
    PUSH_AGENT = 1 << 10,
    PUSH_MAIN = 1 << 11,
    ALL = (1 << 12) - 1,
    GETS = GET_PUB | GET_ADMIN | GET_ODD_ADMIN | GET_UNCLEAR,
    PUB = GET_PUB | POST_PUB | DELETE_PUB | UPGRADE_PUB,
    PUSHES = PUSH_AGENT | PUSH_MAIN,
    POSTS = POST_PUB | QUERY | MUTATION | FETCH | PUSHES,
    READS = GETS | QUERY | FETCH,
};

typedef struct {
    const char *members; /* as JSON with single quotes */
    int grants, forbids;
} Limit;

static const Limit limits[] = {
    {"'ports': [443]", ALL, ALL},
    {"'access': 'read'", READS, ALL},
    {"'access': 'write'", ALL, ALL & ~READS},
    {"'access': 'read', 'paths': ['/pub/**']", GET_PUB, PUB | GET_UNCLEAR},
    {"'methods': ['GET']", GETS, GETS | UPGRADE_PUB},
    {"'methods': ['POST']", POSTS, POSTS},
    {"'methods': ['DELETE', 'WEBSOCKET'], 'paths': ['/pub/*']", DELETE_PUB | UPGRADE_PUB,
     DELETE_PUB | UPGRADE_PUB},
    {"'paths': ['/pub/**']", PUB, PUB | GET_UNCLEAR},
    {"'paths': ['/admin']", GET_ADMIN, GET_ADMIN | GET_ODD_ADMIN | GET_UNCLEAR},
    {"'push': {'repository': 'acme/*'}", FETCH | PUSHES, PUSHES},
    {"'push': {'repository': 'acme/app', 'refs': ['agent/*']}", FETCH | PUSH_AGENT, PUSH_AGENT},
    {"'push': {'repository': 'acme/app', 'refs': ['main']}", FETCH | PUSH_MAIN, PUSH_MAIN},
};

typedef struct {
    const char *method, *target;
    int parts;
    HttpHeader header;
    const char *body;
} Sample;

#define JSON {"Content-Type", "application/json"}
static const Sample samples[] = {
    {"GET", "/pub/a", GET_PUB},
    {"GET", "/%70ub/a%2bb?c=/../d", GET_PUB},
    {"GET", "/admin", GET_ADMIN},
    {"GET", "//ADMIN", GET_ODD_ADMIN},
    {"GET", "/pub/%2e%2e/admin", GET_UNCLEAR},
    {"GET", "/pub/a", GET_UNCLEAR, {"X-Original-URL", "/admin"}},
    {"GET", "/pub/a", UPGRADE_PUB, {"Upgrade", "websocket"}},
    {"GET", "/pub/a?_method=delete", GET_PUB | DELETE_PUB},
    {"POST", "/pub/a", POST_PUB, JSON, "{}"},
    {"POST", "/pub/a", POST_PUB | DELETE_PUB, {"X-HTTP-Method", "DELETE"}},
    {"POST", "/pub/a", POST_PUB | DELETE_PUB, {0}, "_method=DELETE"},
    {"DELETE", "/pub/a", DELETE_PUB},
    {"POST", "/graphql", QUERY, JSON, "{\"query\": \"{a}\"}"},
    {"POST", "/graphql", MUTATION, JSON, "{\"query\": \"{a} mutation {b}\"}"},
    {"POST",
     "/acme/app/git-upload-pack",
     FETCH,
     {"Content-Type", "application/x-git-upload-pack-request"},
     "0032want " ID "\n0000"},
    {"POST", PUSH_PATH, PUSH_AGENT, {0}, "0068" ID " " ID " refs/heads/agent/a0000"},
    {"POST",
     PUSH_PATH,
     PUSHES,
     {0},
     "0068" ID " " ID " refs/heads/agent/a0065" ID " " ID " refs/heads/main0000"},
};

static const struct {
    const char *member;
    bool holds;
} hosts[] = {
    {"'domain': 'x.a.com'", true},
    {"'wildcard_domain': '*.a.com'", true},
    {"'domain': 'a.com'", false},
};

typedef struct {
    const char *default_action;
    int allowed, forbidden, ceiling;
    NetworkRules rules;
} Model;

/* Returns the parts that the list holds. */
static int fill(GRand *random, GString *text, int count, bool grants)
{
    int parts = 0;
    for (int i = 0; i < count; i++) {
        int host = PICK(random, hosts);
        const Limit *limit = &limits[PICK(random, limits)];
        g_string_append_printf(text, "%s{%s, %s}", i ? "," : "", hosts[host].member,
                               limit->members);
        if (hosts[host].holds)
            parts |= grants ? limit->grants : limit->forbids;
    }
    return parts;
}

static Model random_model(GRand *random)
{
    static const char *const defaults[] = {"deny", "deny", "ask", "allow"};
    Model model = {defaults[PICK(random, defaults)]};
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "{'egress': {'default_action': '%s', 'allow': [", model.default_action);
    model.allowed = fill(random, text, g_rand_int_range(random, 0, LIST_MAX + 1), true);
    g_string_append(text, "], 'deny': [");
    model.forbidden = fill(random, text, g_rand_int_range(random, 0, LIST_MAX), false);
    g_string_append(text, "]}}|{'ceiling': [");
    int count = g_rand_boolean(random) ? g_rand_int_range(random, 1, 3 * LIST_MAX) : 0;
    model.ceiling = count ? fill(random, text, count, true) : ALL;
    g_string_append(text, "]}");
    g_auto(GStrv) halves = g_strsplit(g_strdelimit(text->str, "'", '"'), "|", 2);
    auto_json json_t *policy = json_loads(halves[0], 0, NULL);
    auto_json json_t *site = json_loads(halves[1], 0, NULL);
    assert_true(policy && site);
    model.rules = (NetworkRules){network_site_from_json(site, NULL),
                                 network_policy_from_json(policy, NULL, NULL)};
    assert_true(model.rules.site && model.rules.policy);
    if (g_str_equal(model.default_action, "allow"))
        model.allowed = ALL;
    return model;
}

static RequestOutcome model_outcome(const Model *model, const Sample *sample)
{
    int unmatched = sample->parts & ~model->allowed;
    if (sample->parts & (model->forbidden | ~model->ceiling))
        return REQUEST_DENIED;
    if (!unmatched)
        return REQUEST_ALLOWED;
    /* A person is shown one method and one path. */
    bool can_be_shown =
        unmatched != GET_UNCLEAR && (unmatched == DELETE_PUB || !(unmatched & DELETE_PUB));
    return g_str_equal(model->default_action, "ask") && can_be_shown ? REQUEST_ASKS
                                                                     : REQUEST_DENIED;
}

static const EgressRoute route = {"x.a.com", .port = 443};

static RequestVerdict decide(const Model *model, const Sample *sample)
{
    Verdict route_verdict = verdict_for_route(&model->rules, &route);
    EgressRequest request = {sample->method,          sample->target,
                             &sample->header,         sample->header.name != NULL,
                             .is_tls = true,          .is_upgrade = sample->parts == UPGRADE_PUB,
                             .has_body = sample->body};
    RequestVerdict verdict = verdict_for_request(&model->rules, &route, &route_verdict, &request);
    if (verdict.outcome != REQUEST_NEEDS_BODY)
        return verdict;
    request.body = sample->body;
    request.body_size = strlen(sample->body);
    request.is_body_whole = true;
    return verdict_for_request(&model->rules, &route, &route_verdict, &request);
}

static void expect(const Model *model, const Sample *sample, bool holds)
{
    if (holds)
        return;
    auto_json json_t *rules = json_pack("[o, o]", network_policy_to_json(model->rules.policy),
                                        network_site_to_json(model->rules.site));
    g_autofree char *text = json_format(rules);
    print_error("%s\nsample %td: %s %s\n", text, sample - samples, sample->method, sample->target);
    assert_true(holds);
}

/* Says whether the property had anything to say about this trial. */
typedef bool (*Property)(const Model *model, const Sample *sample);

static void try_property(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    int count = 0;
    for (int i = 0; i < POLICIES; i++) {
        Model model = random_model(random);
        for (size_t j = 0; j < G_N_ELEMENTS(samples); j++)
            count += ((Property)*state)(&model, &samples[j]);
        network_rules_clear(&model.rules);
    }
    assert_in_range(count, 100, INT32_MAX);
}

static bool the_verdict_is_the_models(const Model *model, const Sample *sample)
{
    RequestOutcome outcome = decide(model, sample).outcome;
    expect(model, sample, outcome == model_outcome(model, sample));
    return outcome == REQUEST_ASKS;
}

static bool a_flow_that_could_carry_a_forbidden_request_is_read(const Model *model,
                                                                const Sample *sample)
{
    Verdict verdict = verdict_for_route(&model->rules, &route);
    if (!verdict.is_allowed || model_outcome(model, sample) == REQUEST_ALLOWED)
        return false;
    expect(model, sample, verdict.needs_requests && verdict.is_intercepted && verdict.is_by_name);
    expect(model, sample, !verdict_may_leave_unread(&model->rules, &route, &verdict));
    return true;
}

static bool an_admitted_policy_lies_under_the_ceiling(const Model *model, const Sample *sample)
{
    if (model->ceiling == ALL || !network_site_admits(model->rules.site, model->rules.policy, NULL))
        return false;
    expect(model, sample, !(sample->parts & model->allowed & ~model->ceiling));
    return sample->parts & model->allowed;
}

static bool the_rule_that_is_offered_allows_the_request(const Model *model, const Sample *sample)
{
    RequestVerdict verdict = decide(model, sample);
    if (verdict.outcome != REQUEST_ASKS)
        return false;
    g_autofree char *path = g_strndup(sample->target, strcspn(sample->target, "?"));
    Need need = request_verdict_need(&verdict, &route, path);
    GPtrArray *allow = model->rules.policy->allow;
    g_ptr_array_add(allow, need_destination(&need, true));
    expect(model, sample, decide(model, sample).outcome == REQUEST_ALLOWED);
    g_ptr_array_remove_index(allow, allow->len - 1);
    return true;
}

#define PROPERTY(holds) {#holds, try_property, .initial_state = (void *)(holds)}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PROPERTY(the_verdict_is_the_models),
        PROPERTY(a_flow_that_could_carry_a_forbidden_request_is_read),
        PROPERTY(an_admitted_policy_lies_under_the_ceiling),
        PROPERTY(the_rule_that_is_offered_allows_the_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
