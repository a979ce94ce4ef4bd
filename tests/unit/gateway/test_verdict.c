/* No packet is sent here, so these tests can name any address. */
#include "unit.h"

#include "rules.h"

#include <string.h>

#define SEED 20260101
#define ROUNDS 3000
#define PICK(random, list) (list)[g_rand_int_range(random, 0, G_N_ELEMENTS(list))]

static Verdict judge(const NetworkRules *rules, const char *name, const char *dialled, int port)
{
    Address address;
    assert_true(!dialled || address_parse(dialled, &address));
    return verdict_for_route(rules, &(EgressRoute){name, dialled ? &address : NULL, port});
}

static bool reaches(const NetworkRules *rules, const char *text, int port, bool is_own)
{
    Address address;
    assert_true(address_parse(text, &address));
    return verdict_for_peer(rules, &address, port, is_own).is_allowed;
}

UNIT_TEST(no_policy_allows_nothing)
{
    g_auto(NetworkRules) rules = rules_of(NULL, NULL);
    assert_false(judge(&rules, "a.com", NULL, 443).is_allowed);
    assert_false(judge(&rules, NULL, "203.0.113.1", 443).is_allowed);
    assert_false(verdict_for_lookup(&rules, "a.com").is_allowed);
}

UNIT_TEST(inner_addresses_are_denied_in_every_form)
{
    static const char *const ipv4[] = {
        "0.0.0.0",     "127.0.0.1",       "127.255.0.1", "169.254.169.254", "10.11.0.1",
        "172.16.0.1",  "172.31.255.255",  "192.168.1.1", "100.64.0.1",      "100.127.0.1",
        "224.0.0.1",   "255.255.255.255", "240.0.0.1",   "198.18.0.1",      "198.19.255.1",
        "192.0.0.192", "168.63.129.16",
    };
    static const char *const ipv6[] = {"::",      "::1",     "fe80::1",       "fc00::1",
                                       "fec0::1", "ff02::1", "fd00:ec2::254", "::8.8.8.8",
                                       "2001::1", "100::1",  "64:ff9b:1::1",  "::ffff:0:a00:1"};
    g_auto(NetworkRules) rules =
        rules_of(ALLOWING("'allow': [{'cidr': '0.0.0.0/0'}, {'cidr': '::/0'}]"), NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(ipv4); i++) {
        Address address;
        address_parse(ipv4[i], &address);
        uint32_t value = address_to_ipv4(&address);
        g_autofree char *mapped = g_strconcat("::ffff:", ipv4[i], NULL);
        g_autofree char *nat64 = g_strconcat("64:ff9b::", ipv4[i], NULL);
        g_autofree char *tunnel = g_strdup_printf("2002:%x:%x::1", value >> 16, value & 0xffff);
        const char *forms[] = {ipv4[i], mapped, nat64, tunnel};
        for (size_t j = 0; j < G_N_ELEMENTS(forms); j++)
            assert_false(reaches(&rules, forms[j], 80, false) ||
                         judge(&rules, "a.com", forms[j], 80).is_allowed);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(ipv6); i++)
        assert_false(reaches(&rules, ipv6[i], 80, false));
    static const char *const public[] = {"203.0.113.1", "198.51.100.1", "172.32.0.1",
                                         "100.128.0.1", "2001:db8::1",  "64:ff9b::203.0.113.1"};
    for (size_t i = 0; i < G_N_ELEMENTS(public); i++)
        assert_true(reaches(&rules, public[i], 80, false) && !reaches(&rules, public[i], 80, true));
}

UNIT_TEST(an_opened_range_does_not_open_the_host)
{
    g_auto(NetworkRules) rules = rules_of(
        ALLOW_ALL, "{'opened': [{'cidr': '0.0.0.0/0'}, {'ip': '10.0.0.2', 'ports': [5432]}]}");
    assert_true(reaches(&rules, "10.0.0.1", 80, false));
    assert_false(reaches(&rules, "10.0.0.1", 80, true));
    assert_true(reaches(&rules, "10.0.0.2", 5432, true));
    assert_false(reaches(&rules, "10.0.0.2", 8080, true));
    assert_false(reaches(&rules, "169.254.169.254", 80, false));
    assert_false(reaches(&rules, "127.0.0.1", 80, false));
}

UNIT_TEST(a_domain_covers_its_ports_over_tcp)
{
    g_auto(NetworkRules) rules = rules_of(
        DENYING("'allow': [{'domain': 'a.com'}, {'domain': 'b.com', 'ports': [22]}]"), NULL);
    Verdict verdict = judge(&rules, "a.com", "203.0.113.1", 443);
    assert_true(verdict.is_allowed && verdict.is_by_name && verdict.is_intercepted);
    assert_string_equal(verdict.rule, "allow:a.com");
    assert_true(judge(&rules, "a.com", NULL, 80).is_allowed);
    assert_false(judge(&rules, "a.com", NULL, 22).is_allowed);
    assert_false(judge(&rules, "b.com", NULL, 443).is_allowed);
    assert_true(verdict_for_lookup(&rules, "b.com").is_allowed);
    assert_true(
        verdict_for_route(&rules, &(EgressRoute){"b.com", NULL, 22, false, true}).is_allowed);
    assert_false(
        verdict_for_route(&rules, &(EgressRoute){"a.com", NULL, 443, false, true}).is_allowed);
    assert_false(
        verdict_for_route(&rules, &(EgressRoute){"b.com", NULL, 22, true, true}).is_allowed);
}

UNIT_TEST(dialling_an_exempt_address_does_not_exempt_a_name)
{
    g_auto(NetworkRules) rules =
        rules_of("{'egress': {'default_action': 'deny', 'allow': [{'domain': 'a.com'}]},"
                 " 'tls_interception_exemptions': [{'ip': '203.0.113.1'}]}",
                 NULL);
    assert_true(judge(&rules, "a.com", "203.0.113.1", 443).is_intercepted);
}

UNIT_TEST(a_credential_follows_its_name_whatever_is_dialled)
{
    g_auto(NetworkRules) rules = rules_of(
        "{'egress': {'default_action': 'allow'},"
        " 'network_credential_rules': [{'rule_id': 'r', 'destination': {'exact_host': 'a.com'},"
        " 'credential_header_bindings': [{'header_name': 'a', 'credential_name': 'T'}]}]}",
        NULL);
    Verdict verdict = judge(&rules, "a.com", "203.0.113.1", 443);
    assert_true(verdict.is_allowed && verdict.is_by_name && verdict.is_intercepted);
    assert_false(judge(&rules, "b.com", "203.0.113.1", 443).is_by_name);
}

UNIT_TEST(a_deny_beats_an_allow)
{
    g_auto(NetworkRules) rules = rules_of(
        ALLOWING("'allow': [{'wildcard_domain': '*.a.com'}], 'deny': [{'domain': "
                 "'x.a.com'}, {'domain': 'y.a.com', 'ports': [80]}, {'ip': '203.0.113.9'}]"),
        NULL);
    assert_string_equal(judge(&rules, "x.a.com", "203.0.113.1", 22).rule, "deny:x.a.com");
    assert_false(verdict_for_lookup(&rules, "x.a.com").is_allowed);
    assert_true(verdict_for_lookup(&rules, "y.a.com").is_allowed);
    assert_false(judge(&rules, "y.a.com", NULL, 80).is_allowed);
    assert_false(reaches(&rules, "203.0.113.9", 443, false));
    assert_false(reaches(&rules, "64:ff9b::203.0.113.9", 443, false));
}

UNIT_TEST(a_ceiling_binds_policies_and_traffic)
{
    const char *site = "{'ceiling': [{'wildcard_domain': '*.a.com'}, {'cidr': '203.0.113.0/25'}]}";
    static const char *const over[] = {
        ALLOW_ALL,
        DENYING("'allow': [{'domain': 'a.com'}]"),
        DENYING("'allow': [{'domain': 'x.a.com', 'ports': [443, 22]}]"),
        DENYING("'allow': [{'cidr': '203.0.113.0/24'}]"),
        "{'egress': {'default_action': 'deny', 'allow': [{'domain': 'x.a.com'}]},"
        " 'tls_interception': 'off'}",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(over); i++) {
        g_auto(NetworkRules) rules = rules_of(over[i], site);
        assert_false(network_site_admits(rules.site, rules.policy, NULL));
        assert_false(judge(&rules, "a.com", NULL, 443).is_allowed);
        assert_false(judge(&rules, "x.a.com", NULL, 22).is_allowed);
        assert_false(judge(&rules, NULL, "203.0.113.200", 80).is_allowed);
        assert_false(verdict_for_lookup(&rules, "a.com").is_allowed);
        assert_true(judge(&rules, "x.a.com", NULL, 443).is_intercepted);
    }
    g_auto(NetworkRules) rules = rules_of(
        DENYING("'allow': [{'wildcard_domain': '*.x.a.com'}, {'ip': '203.0.113.1'}]"), site);
    assert_true(network_site_admits(rules.site, rules.policy, NULL));
}

/* A small universe, so that random rules and routes often meet. */
static const char *const names[] = {"a.com", "x.a.com", "y.x.a.com", "xa.com", "b.com"};
static const char *const addresses[] = {"203.0.113.1", "203.0.113.200", "198.51.100.1", "10.0.0.1"};
static const int ports[] = {22, 80, 443, 8443};

static void add_random(GRand *random, GPtrArray *list)
{
    static const char *const targets[] = {"a.com",          "x.a.com",   "*.a.com",
                                          "*.x.a.com",      "b.com",     "203.0.113.1",
                                          "203.0.113.0/25", "0.0.0.0/0", "10.0.0.0/8"};
    static const char *const suffixes[] = {"", "", ":22", ":443"};
    for (int count = g_rand_int_range(random, 0, 4); count > 0; count--) {
        g_autofree char *text = g_strconcat(PICK(random, targets), PICK(random, suffixes), NULL);
        g_ptr_array_add(list, destination_from_text(text, NULL));
    }
}

static NetworkRules random_rules(GRand *random)
{
    NetworkRules rules = rules_of(g_rand_int_range(random, 0, 4) == 0 ? ALLOW_ALL : NULL, NULL);
    add_random(random, rules.policy->allow);
    add_random(random, rules.policy->deny);
    add_random(random, rules.policy->exemptions);
    return rules;
}

static EgressRoute random_route(GRand *random, Address *address)
{
    address_parse(PICK(random, addresses), address);
    EgressRoute route = {PICK(random, names), address, PICK(random, ports),
                         g_rand_int_range(random, 0, 5) == 0};
    route.is_unnamed = route.is_udp || g_rand_boolean(random);
    if (g_rand_boolean(random))
        route.address = NULL;
    else if (route.is_unnamed)
        route.name = NULL;
    return route;
}

UNIT_TEST(denies_and_ceilings_only_take_away)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    int allowed = 0;
    for (int round = 0; round < ROUNDS; round++) {
        g_auto(NetworkRules) rules = random_rules(random);
        Address address;
        EgressRoute route = random_route(random, &address);
        bool was_allowed = verdict_for_route(&rules, &route).is_allowed;
        add_random(random, g_rand_boolean(random) ? rules.policy->deny : rules.site->ceiling);
        assert_true(was_allowed || !verdict_for_route(&rules, &route).is_allowed);
        allowed += was_allowed;
    }
    assert_in_range(allowed, ROUNDS / 10, ROUNDS * 9 / 10);
}

UNIT_TEST(a_ceiling_that_admits_a_policy_takes_nothing_from_it)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    int compared = 0;
    for (int round = 0; round < 10 * ROUNDS; round++) {
        g_auto(NetworkRules) rules = random_rules(random);
        Address address;
        EgressRoute route = random_route(random, &address);
        bool was_allowed = verdict_for_route(&rules, &route).is_allowed;
        add_random(random, rules.site->ceiling);
        if (was_allowed && rules.site->ceiling->len > 0 &&
            network_site_admits(rules.site, rules.policy, NULL)) {
            assert_true(verdict_for_route(&rules, &route).is_allowed);
            compared++;
        }
    }
    assert_true(compared > 10);
}

UNIT_TEST(a_policy_judges_alike_after_a_round_trip)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (int round = 0; round < ROUNDS; round++) {
        g_auto(NetworkRules) rules = random_rules(random);
        auto_json json_t *json = network_policy_to_json(rules.policy);
        g_auto(NetworkRules) copy = {network_site_ref(rules.site),
                                     network_policy_from_json(json, NULL, NULL)};
        Address address;
        EgressRoute route = random_route(random, &address);
        Verdict one = verdict_for_route(&rules, &route), other = verdict_for_route(&copy, &route);
        assert_string_equal(one.rule, other.rule);
        assert_int_equal(one.is_intercepted, other.is_intercepted);
        /* What is allowed by name can be looked up, and what is allowed by address has one. */
        assert_true(!one.is_allowed ||
                    (one.is_by_name ? verdict_for_lookup(&rules, route.name).is_allowed
                                    : route.address != NULL));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_policy_allows_nothing),
        cmocka_unit_test(inner_addresses_are_denied_in_every_form),
        cmocka_unit_test(an_opened_range_does_not_open_the_host),
        cmocka_unit_test(a_domain_covers_its_ports_over_tcp),
        cmocka_unit_test(dialling_an_exempt_address_does_not_exempt_a_name),
        cmocka_unit_test(a_credential_follows_its_name_whatever_is_dialled),
        cmocka_unit_test(a_deny_beats_an_allow),
        cmocka_unit_test(a_ceiling_binds_policies_and_traffic),
        cmocka_unit_test(denies_and_ceilings_only_take_away),
        cmocka_unit_test(a_ceiling_that_admits_a_policy_takes_nothing_from_it),
        cmocka_unit_test(a_policy_judges_alike_after_a_round_trip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
