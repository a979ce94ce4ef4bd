/* Random policies and sites against a model of docs/network.md. The model parses and matches
 * nothing: a table says which names and addresses each destination holds. */
#include "unit.h"

#include "model/network/verdict.h"

#define SEED 20270101
#define POLICIES 1000
#define LIST_MAX 3
#define PICK(random, list) g_rand_int_range(random, 0, G_N_ELEMENTS(list))

enum {
    A = 1 << 0,
    X_A = 1 << 1,
    Y_X_A = 1 << 2,
    XA = 1 << 3,
    A_B = 1 << 4,
    BOOKS = 1 << 5,
    LOW = 1 << 6,
    HIGH = 1 << 7,
    LOW_BY_NAT64 = 1 << 8,
    IPV6 = 1 << 9,
    PRIVATE = 1 << 10,
    PRIVATE_BY_6TO4 = 1 << 11,
    LOOPBACK = 1 << 12,
    MULTICAST = 1 << 13,
    NAMES = LOW - 1,
};

typedef struct {
    const char *text;
    int bit;
    int leads_to; /* the IPv4 address inside it */
} Place;

static const Place names[] = {
    {NULL},
    {"a.com", A},
    {"x.a.com", X_A},
    {"y.x.a.com", Y_X_A},
    {"xa.com", XA},
    {"a.com.b.org", A_B},
    {"xn--bcher-kva.de", BOOKS},
};
static const Place addresses[] = {
    {NULL},
    {"203.0.113.127", LOW},
    {"203.0.113.128", HIGH},
    {"64:ff9b::203.0.113.127", LOW_BY_NAT64, LOW},
    {"2001:db8::1", IPV6},
    {"10.0.0.1", PRIVATE},
    {"2002:a00:1::", PRIVATE_BY_6TO4, PRIVATE},
    {"127.0.0.1", LOOPBACK},
    {"224.0.0.1", MULTICAST},
};
static const int ports[] = {22, 80, 443, 8443};

typedef struct {
    const char *kind, *text;
    int holds;
} Target;

static const Target name_targets[] = {
    {"domain", "a.com", A},
    {"domain", "X.A.Com.", X_A},
    {"domain", "Bücher.de", BOOKS},
    {"wildcard_domain", "*.a.com", X_A | Y_X_A},
    {"wildcard_domain", "*.X.a.com.", Y_X_A},
    {"wildcard_domain", "*.b.org", A_B},
};
static const Target address_targets[] = {
    {"ip", "203.0.113.128", HIGH},
    {"ip", "::ffff:203.0.113.127", LOW},
    {"ip", "127.0.0.1", LOOPBACK},
    {"cidr", "203.0.113.9/25", LOW},
    {"cidr", "10.0.0.0/8", PRIVATE},
    {"cidr", "0.0.0.0/0", LOW | HIGH | PRIVATE | LOOPBACK | MULTICAST},
    {"cidr", "::/0", LOW_BY_NAT64 | IPV6 | PRIVATE_BY_6TO4},
};

typedef struct {
    const Target *target; /* NULL ends a list */
    int ports[2];         /* zeros if it lists none */
} Entry;

typedef struct {
    bool allows_by_default, intercepts;
    Entry allow[LIST_MAX + 1], deny[LIST_MAX + 1], exempt[LIST_MAX + 1];
    Entry ceiling[LIST_MAX + 1], uninspected[LIST_MAX + 1], opened[LIST_MAX + 1];
} Model;

typedef struct {
    const Model *model;
    const NetworkRules *rules;
    const Place *name, *address;
    EgressRoute route;
    Verdict verdict;
} Trial;

static Entry random_entry(GRand *random, bool may_be_name)
{
    Entry entry = {may_be_name && g_rand_boolean(random)
                       ? &name_targets[PICK(random, name_targets)]
                       : &address_targets[PICK(random, address_targets)]};
    if (g_rand_boolean(random)) {
        entry.ports[0] = ports[PICK(random, ports)];
        entry.ports[1] = ports[PICK(random, ports)];
    }
    return entry;
}

static void fill(GRand *random, Entry *list, bool takes_names)
{
    for (int i = g_rand_int_range(random, 0, LIST_MAX + 1); i-- > 0;)
        list[i] = random_entry(random, takes_names);
}

/* A ceiling that is close to the policy, since one that is not would never admit it. */
static void fill_like(GRand *random, Entry *list, const Entry *other)
{
    for (; other->target; list++, other++) {
        *list = random_entry(random, true);
        if (g_rand_int_range(random, 0, 4) > 0)
            list->target = other->target;
    }
}

static Model random_model(GRand *random)
{
    Model model = {.allows_by_default = g_rand_int_range(random, 0, 3) == 0};
    model.intercepts = g_rand_int_range(random, 0, 4) > 0;
    fill(random, model.allow, true);
    fill(random, model.deny, true);
    fill(random, model.opened, false);
    fill(random, model.uninspected, true);
    if (g_rand_boolean(random))
        fill(random, model.exempt, true);
    if (g_rand_boolean(random))
        fill_like(random, model.ceiling, model.allow);
    else if (g_rand_boolean(random))
        fill(random, model.ceiling, true);
    return model;
}

static json_t *list_to_json(const Entry *list)
{
    json_t *json = json_array();
    for (; list->target; list++) {
        json_t *listed =
            list->ports[0] ? json_pack("[i, i]", list->ports[0], list->ports[1]) : NULL;
        json_array_append_new(json, json_pack("{s:s, s:o*}", list->target->kind, list->target->text,
                                              "ports", listed));
    }
    return json;
}

static NetworkRules rules_of(const Model *model)
{
    auto_json json_t *policy = json_pack(
        "{s:{s:s, s:o, s:o}, s:s, s:o}", "egress", "default_action",
        model->allows_by_default ? "allow" : "deny", "allow", list_to_json(model->allow), "deny",
        list_to_json(model->deny), "tls_interception", model->intercepts ? "on" : "off",
        "tls_interception_exemptions", list_to_json(model->exempt));
    auto_json json_t *site =
        json_pack("{s:o, s:o, s:o}", "opened", list_to_json(model->opened), "ceiling",
                  list_to_json(model->ceiling), "uninspected", list_to_json(model->uninspected));
    NetworkRules rules = {network_site_from_json(site, NULL),
                          network_policy_from_json(policy, NULL, NULL)};
    assert_true(rules.site && rules.policy);
    return rules;
}

static bool is_web(int port)
{
    return port == 80 || port == 443;
}

/* Where a list grants access, a name with no ports has only the web's. */
static bool has(const Entry *list, int places, int port, bool grants)
{
    for (; list->target; list++) {
        bool has_port = list->ports[0] ? list->ports[0] == port || list->ports[1] == port
                                       : is_web(port) || !grants || !(list->target->holds & NAMES);
        if (has_port && (list->target->holds & places))
            return true;
    }
    return false;
}

static bool is_reachable(const Trial *trial)
{
    int end = trial->address->leads_to ? trial->address->leads_to : trial->address->bit;
    int port = trial->route.port;
    if (end == PRIVATE)
        return has(trial->model->opened, PRIVATE, port, false);
    for (const Entry *entry = trial->model->opened; end == LOOPBACK && entry->target; entry++)
        if (entry->target->holds == LOOPBACK &&
            (entry->ports[0] == port || entry->ports[1] == port))
            return true;
    return end != LOOPBACK && end != MULTICAST;
}

static bool is_denied(const Trial *trial)
{
    int places = trial->name->bit | trial->address->bit | trial->address->leads_to;
    return has(trial->model->deny, places, trial->route.port, false);
}

/* The name that a domain rule may grant, or 0. */
static int usable_name(const Trial *trial)
{
    const EgressRoute *route = &trial->route;
    return route->is_udp || (route->is_unnamed && is_web(route->port)) ? 0 : trial->name->bit;
}

static bool model_allows(const Trial *trial)
{
    const Model *model = trial->model;
    int name = usable_name(trial), address = trial->address->bit, port = trial->route.port;
    bool has_no_ceiling = !model->ceiling[0].target;
    if (!is_reachable(trial) || is_denied(trial))
        return false;
    if (has(model->allow, name, port, true))
        return has_no_ceiling || has(model->ceiling, name, port, true);
    if (model->allows_by_default)
        return has_no_ceiling || has(model->ceiling, name | address, port, true);
    return has(model->allow, address, port, true) &&
           (has_no_ceiling || has(model->ceiling, address, port, true));
}

/* Says whether the property had anything to say about this trial. */
typedef bool (*Property)(const Trial *trial);

static void expect(const Trial *trial, bool holds)
{
    if (holds)
        return;
    auto_json json_t *rules = json_pack("[o, o]", network_policy_to_json(trial->rules->policy),
                                        network_site_to_json(trial->rules->site));
    g_autofree char *text = json_format(rules);
    const EgressRoute *route = &trial->route;
    print_error("%s\nname %s, address %s, port %d, udp %d, unnamed %d: %s by %s\n", text,
                route->name ? route->name : "none", route->address ? trial->address->text : "none",
                route->port, route->is_udp, route->is_unnamed, trial->verdict.reason,
                trial->verdict.rule);
    assert_true(holds);
}

static int try_routes(GRand *random, const Model *model, const NetworkRules *rules, Property holds)
{
    int count = 0;
    for (size_t i = 1; i < G_N_ELEMENTS(names) * G_N_ELEMENTS(addresses); i++) {
        Trial trial = {model, rules, &names[i % G_N_ELEMENTS(names)],
                       &addresses[i / G_N_ELEMENTS(names)]};
        Address address;
        assert_true(!trial.address->text || address_parse(trial.address->text, &address));
        trial.route =
            (EgressRoute){trial.name->text, trial.address->text ? &address : NULL,
                          ports[PICK(random, ports)], g_rand_int_range(random, 0, 5) == 0};
        trial.route.is_unnamed =
            trial.route.is_udp || !trial.name->text || g_rand_int_range(random, 0, 4) == 0;
        trial.verdict = verdict_for_route(rules, &trial.route);
        count += holds(&trial);
    }
    return count;
}

static void try_property(void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    int count = 0;
    for (int i = 0; i < POLICIES; i++) {
        Model model = random_model(random);
        g_auto(NetworkRules) rules = rules_of(&model);
        count += try_routes(random, &model, &rules, (Property)*state);
    }
    assert_in_range(count, 100, INT32_MAX);
}

static bool the_verdict_is_the_models(const Trial *trial)
{
    expect(trial, trial->verdict.is_allowed == model_allows(trial));
    return trial->verdict.is_allowed;
}

static bool a_deny_always_wins(const Trial *trial)
{
    expect(trial, !is_denied(trial) || !trial->verdict.is_allowed);
    return is_denied(trial);
}

static bool only_the_operator_opens_an_inner_address(const Trial *trial)
{
    if (!trial->route.address || is_reachable(trial))
        return false;
    expect(trial, !trial->verdict.is_allowed);
    expect(
        trial,
        !verdict_for_peer(trial->rules, trial->route.address, trial->route.port, false).is_allowed);
    return true;
}

/* By where the connection then goes, whatever the guest said or dialled besides. */
static bool the_ceiling_is_never_exceeded(const Trial *trial)
{
    if (!trial->verdict.is_allowed || !trial->model->ceiling[0].target)
        return false;
    int place = trial->verdict.is_by_name ? usable_name(trial) : trial->address->bit;
    expect(trial, has(trial->model->ceiling, place, trial->route.port, true));
    return true;
}

static bool an_admitted_policy_lies_under_the_ceiling(const Trial *trial)
{
    const Model *model = trial->model;
    if (!model->ceiling[0].target ||
        !network_site_admits(trial->rules->site, trial->rules->policy, NULL))
        return false;
    expect(trial, !model->allows_by_default);
    int port = trial->route.port;
    for (int place = 1; place <= MULTICAST; place <<= 1)
        expect(trial,
               !has(model->allow, place, port, true) || has(model->ceiling, place, port, true));
    return model->allow[0].target;
}

static bool a_domain_rule_follows_the_name_and_is_inspected(const Trial *trial)
{
    const Model *model = trial->model;
    int name = usable_name(trial), port = trial->route.port;
    if (!trial->verdict.is_allowed || !has(model->allow, name, port, true))
        return false;
    bool opts_out = !model->intercepts || has(model->exempt, name, port, false);
    bool may_opt_out = !model->ceiling[0].target || has(model->uninspected, name, port, false);
    expect(trial, trial->verdict.is_by_name);
    expect(trial, trial->verdict.is_intercepted == !(opts_out && may_opt_out));
    return true;
}

static bool some_port_grants(const Entry *list, int name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(ports); i++)
        if (has(list, name, ports[i], true))
            return true;
    return false;
}

/* Any other could carry data to a resolver. */
static bool only_a_name_that_is_allowed_resolves(const Trial *trial)
{
    const Model *model = trial->model;
    int name = trial->name->bit;
    if (!name)
        return false;
    bool is_wholly_denied = has(model->deny, name, 1, false); /* a port that no entry lists */
    bool resolves = !is_wholly_denied &&
                    (model->allows_by_default || some_port_grants(model->allow, name)) &&
                    (!model->ceiling[0].target || some_port_grants(model->ceiling, name));
    expect(trial, verdict_for_lookup(trial->rules, trial->name->text).is_allowed == resolves);
    return resolves;
}

#define PROPERTY(holds) {#holds, try_property, .initial_state = (void *)(holds)}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PROPERTY(the_verdict_is_the_models),
        PROPERTY(a_deny_always_wins),
        PROPERTY(only_the_operator_opens_an_inner_address),
        PROPERTY(the_ceiling_is_never_exceeded),
        PROPERTY(an_admitted_policy_lies_under_the_ceiling),
        PROPERTY(a_domain_rule_follows_the_name_and_is_inspected),
        PROPERTY(only_a_name_that_is_allowed_resolves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
