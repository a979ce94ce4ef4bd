#include "unit.h"

#include "model/network/host_name.h"
#include "rules.h"

#include <string.h>

#define RULE(destination, rest)                                                                    \
    "{'rule_id': 'r', 'destination': {'exact_host': 'api.a.com'" destination "}, " rest "}"
#define BINDING(fields) "'credential_header_bindings': [{" fields "}]"
#define TOKEN BINDING("'header_name': 'Authorization', 'credential_name': 'T'")
#define WITH_RULES(rules)                                                                          \
    "{'egress': {'default_action': 'deny'}, 'network_credential_rules': [" rules "]}"

static void assert_normal(const char *text, const char *expected)
{
    g_autofree char *name = host_name_normalize(text, strlen(text), NULL);
    assert_non_null(name);
    assert_string_equal(name, expected);
}

UNIT_TEST(spellings_of_a_name_are_one)
{
    assert_normal("API.Example.COM.", "api.example.com");
    assert_normal("Bücher.example", "xn--bcher-kva.example");
    assert_normal("BU\u0308CHER.example.", "xn--bcher-kva.example");
    assert_normal("XN--BCHER-KVA.example", "xn--bcher-kva.example");
    assert_normal("ｅｘａｍｐｌｅ。com", "example.com");
    assert_normal("_srv.a-b.com", "_srv.a-b.com");
}

UNIT_TEST(odd_names_are_refused)
{
    g_autofree char *label = g_strnfill(64, 'a');
    g_autofree char *long_label = g_strconcat(label, ".com", NULL);
    g_autofree char *long_name = g_strjoin(".", label + 1, label + 1, label + 1, label + 2, NULL);
    const char *names[] = {"",         ".",        "com",      "a..com",   ".a.com",   "a.com..",
                           "a%2e.com", "a.com%1",  "[a.com]",  "a.com]",   "a b.com",  "a.com:80",
                           "a.com/b",  "a@b.com",  "*.a.com",  "1.2.3.4",  "127.1",    "0x7f.0x1",
                           "a\n.com",  "\xff.com", "a％b.com", "a／b.com", long_label, long_name};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        assert_null(host_name_normalize(names[i], strlen(names[i]), NULL));
    assert_null(host_name_normalize("a.com\0.b.com", 12, NULL));
}

UNIT_TEST(a_wildcard_matches_only_below_its_name)
{
    assert_true(host_pattern_matches("*.a.com", "x.a.com"));
    assert_true(host_pattern_matches("*.a.com", "x.y.z.a.com"));
    assert_false(host_pattern_matches("*.a.com", "a.com"));
    assert_false(host_pattern_matches("*.a.com", "xa.com"));
    assert_false(host_pattern_matches("*.a.com", "x.a.com.b.com"));
    assert_false(host_pattern_matches("a.com", "x.a.com"));
}

UNIT_TEST(bad_policies_are_refused_with_the_cause)
{
    static const char *const cases[][2] = {
        {"{}", "`egress` is required"},
        {"{'version': 'v2'}", "version"},
        {"{'egress': {'default_action': 'Allow'}}", "default_action"},
        {DENYING("'alow': []"), "unknown field `alow`"},
        {DENYING("'allow': ['a.com']"), "one of `ip`"},
        {DENYING("'allow': [{'domain': 'a.com', 'ip': '1.1.1.1'}]"), "one of `ip`"},
        {DENYING("'allow': [{'domain': 'a.com', 'port': 22}]"), "unknown field `port`"},
        {DENYING("'allow': [{'wildcard_domain': '*.com'}]"), "two labels"},
        {DENYING("'allow': [{'wildcard_domain': '*.0.113.1'}]"), "number"},
        {DENYING("'allow': [{'wildcard_domain': 'a.com'}]"), "starts with"},
        {DENYING("'allow': [{'wildcard_domain': '*.*.a.com'}]"), "only letters"},
        {DENYING("'deny': [{'ip': '1.2.3'}]"), "deny[0]: `1.2.3` is not an IP"},
        {DENYING("'deny': [{'cidr': '1.2.3.0/33'}]"), "not a range"},
        {DENYING("'allow': [{'domain': 'a.com', 'ports': []}]"), "ports"},
        {DENYING("'allow': [{'domain': 'a.com', 'ports': [65536]}]"), "ports"},
        {DENYING("'allow': [{'domain': 'a.com', 'ports': ['22']}]"), "ports"},
        {DENYING("'allow': [{'profile': 'none'}]"), "no profile"},
        {DENYING("'allow': [{'profile': 'pip:read'}]"), "may end in :write"},
        {"{'egress': {'default_action': 'deny'}, 'tls': 'off'}", "unknown field `tls`"},
        {LIMITED("'access': 'readonly'"), "allow[0]: `access` must be"},
        {LIMITED("'access': 'read', 'methods': ['GET']"), "two destinations"},
        {LIMITED("'methods': []"), "1 to 256"},
        {LIMITED("'methods': ['GET', 'P T']"), "allow[0]: methods[1]: `P T` is not a method"},
        {LIMITED("'paths': '/a'"), "`paths`"},
        {LIMITED("'paths': [1]"), "strings"},
        {LIMITED("'paths': ['/a', 'b']"), "allow[0]: paths[1]: a path must start with `/`"},
        {LIMITED("'paths': ['/a?b=c']"), "no query"},
        {LIMITED("'paths': ['/a/../b']"), "dot segment"},
        {LIMITED("'paths': ['/a//b']"), "`//`"},
        {LIMITED("'paths': ['/a%']"), "bad escape"},
        {LIMITED("'paths': ['/a**']"), "whole segment"},
        {LIMITED("'push': {}"), "`repository` is required"},
        {LIMITED("'push': {'repository': '/'}"), "such as acme/app"},
        {LIMITED("'push': {'repository': 'a', 'ref': 'b'}"), "unknown field `ref`"},
        {LIMITED("'push': {'repository': 'a', 'refs': ['b..c']}"), "push: refs[0]: `b..c`"},
        {LIMITED("'push': {'repository': 'a'}, 'access': 'read'"), "of its own"},
        {LIMITED("'access': 'read', 'ports': [22]"), "SSH"},
        {DENYING("'allow': [{'ip': '1.2.3.4', 'access': 'read'}]"), "only a name"},
        {"{'egress': {'default_action': 'ask'}, 'tls_interception': 'off'}", "needs `tls_"},
        {"{'egress': {'default_action': 'deny', 'allow': [{'profile': 'github'}]},"
         " 'tls_interception': 'off'}",
         "`github:write`"},
        {"{'egress': {'default_action': 'allow', 'deny': [{'domain': 'x.a.com', 'paths': ['/']}]},"
         " 'tls_interception_exemptions': [{'wildcard_domain': '*.a.com'}]}",
         "deny[0]: `x.a.com /` is a rule for requests"},
        {"{'egress': {'default_action': 'deny'},"
         " 'tls_interception_exemptions': [{'domain': 'a.com', 'access': 'read'}]}",
         "whole host"},
        {"{'egress': {'default_action': 'deny'}, 'tls_interception': 'off',"
         " 'network_credential_rules': [" RULE("", TOKEN) "]}",
         "tls_interception"},
        {WITH_RULES(RULE("", TOKEN) "," RULE("", TOKEN)), "used twice"},
        {WITH_RULES(RULE(", 'port': 80", TOKEN)), "TLS"},
        {WITH_RULES(RULE(", 'path_prefix': '/a/../b'", TOKEN)), "path_prefix"},
        {WITH_RULES(RULE("", TOKEN ", 'supported_http_methods': ['TRACE']")), "TRACE"},
        {WITH_RULES(RULE("", BINDING("'header_name': 'Host', 'credential_name': 'T'"))), "`host`"},
        {WITH_RULES(RULE("", BINDING("'header_name': 'a'"))), "one source"},
        {WITH_RULES(RULE("", BINDING("'header_name': 'a', 'value_parts': [{'text': 'a\\r\\nb'}]"))),
         "one line"},
    };
    auto_json json_t *profiles = network_profiles_from_settings(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_json json_t *json = quoted_json(cases[i][0]);
        g_autoptr(GError) error = NULL;
        assert_null(network_policy_from_json(json, profiles, &error));
        if (!strstr(error->message, cases[i][1]))
            assert_string_equal(error->message, cases[i][1]);
    }
}

UNIT_TEST(the_normal_form_is_stable_and_states_interception)
{
    auto_json json_t *profiles = network_profiles_from_settings(NULL);
    auto_json json_t *given =
        quoted_json(DENYING("'allow': [{'domain': 'A.com.', 'ports': [22]}, {'cidr': '10.1.2.3/8'},"
                            "{'ip': '::ffff:1.2.3.4'}, {'profile': 'pip'}]"));
    auto_json json_t *expected =
        quoted_json("{'version': 'v1', 'tls_interception': 'on', 'egress': {'default_action': "
                    "'deny', 'deny': [], 'allow': [{'domain': 'a.com', 'ports': [22]}, {'cidr': "
                    "'10.0.0.0/8'}, {'ip': '1.2.3.4'}, {'domain': 'pypi.org', 'access': 'read'}, "
                    "{'domain': 'files.pythonhosted.org', 'access': 'read'}]}}");
    const json_t *inputs[] = {given, expected};
    for (size_t i = 0; i < G_N_ELEMENTS(inputs); i++) {
        g_autoptr(NetworkPolicy) policy = network_policy_from_json(inputs[i], profiles, NULL);
        auto_json json_t *normal = network_policy_to_json(policy);
        assert_true(json_equal(normal, expected));
    }
}

UNIT_TEST(destinations_have_a_text_form)
{
    static const char *const good[] = {"a.com",          "*.a.com:8443", "1.2.3.4:22", "::1",
                                       "10.0.0.0/8:443", "[fd00::1]:80", "fd00::/8"};
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        g_autoptr(Destination) destination = destination_from_text(good[i], NULL);
        g_autofree char *text = destination_to_text(destination);
        assert_string_equal(text, good[i]);
    }
    static const char *const bad[] = {"", "a.com:", "a.com:0", "[a.com]", "https://a.com", "*"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_null(destination_from_text(bad[i], NULL));
}

static bool applies(const char *rule_text, const char *method, const char *target)
{
    auto_json json_t *json = quoted_json(rule_text);
    g_autoptr(CredentialRule) rule = credential_rule_from_json(json, NULL);
    return credential_rule_applies(rule, method, target);
}

UNIT_TEST(a_credential_skips_paths_that_could_lead_elsewhere)
{
    const char *host = RULE("", TOKEN), *prefix = RULE(", 'path_prefix': '/v1'", TOKEN);
    assert_true(applies(host, "PATCH", "/@scope%2fname/..a?x=/../"));
    assert_true(applies(prefix, "DELETE", "/v1?a=%2e"));
    assert_true(applies(prefix, "GET", "/v1/a.b"));
    static const char *const nowhere[] = {"/v1/../a",  "/v1/..",     "/v1/./a",   "/v1/%2e%2E/a",
                                          "/v1/..;/a", "/v1\\..\\a", "/v1/..%2f", "*"};
    for (size_t i = 0; i < G_N_ELEMENTS(nowhere); i++)
        assert_false(applies(host, "GET", nowhere[i]) || applies(prefix, "GET", nowhere[i]));
    assert_false(applies(prefix, "GET", "/v10"));
    const char *project = RULE(", 'path_prefix': '/p/a%2Fb/'", TOKEN);
    assert_true(applies(project, "GET", "/p/a%2fb/issues"));
    assert_false(applies(project, "GET", "/p/a%2Fb") || applies(project, "GET", "/p/a/b/issues") ||
                 applies(project, "GET", "/p/a%2Fbc/") || applies(host, "GET", "/%252e%252e/a"));
    assert_false(applies(prefix, "GET", "/v1//a"));
    assert_false(applies(host, "TRACE", "/") || applies(host, "trace", "/"));
    assert_false(applies(RULE("", TOKEN ", 'supported_http_methods': ['GET']"), "POST", "/"));
    const char *get = RULE("", TOKEN ", 'supported_http_methods': ['GET']");
    assert_true(applies(get, "GET", "/?_method=get") && applies(host, "GET", "/?_method=DELETE"));
    assert_false(applies(get, "GET", "/?a&_method=DELETE") ||
                 applies(get, "GET", "/?_method=PUT,") || applies(host, "GET", "/?_method=TRACE"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_a_name_are_one),
        cmocka_unit_test(odd_names_are_refused),
        cmocka_unit_test(a_wildcard_matches_only_below_its_name),
        cmocka_unit_test(bad_policies_are_refused_with_the_cause),
        cmocka_unit_test(the_normal_form_is_stable_and_states_interception),
        cmocka_unit_test(destinations_have_a_text_form),
        cmocka_unit_test(a_credential_skips_paths_that_could_lead_elsewhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
