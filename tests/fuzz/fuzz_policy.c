/* Network and idle policies, their parts as text, and the config file. A policy is stored in its
 * normal form, so that must be accepted and mean the same. */
#include "fuzz.h"

#include "model/duration.h"
#include "model/idle_policy.h"
#include "model/network/host_name.h"
#include "model/network/verdict.h"

static void check_verdicts(NetworkPolicy *policy, NetworkPolicy *stored, const char *where)
{
    g_autoptr(NetworkSite) site = network_site_from_json(NULL, NULL);
    g_autoptr(Destination) place = destination_from_text(where, NULL);
    if (!place || place->kind == DESTINATION_WILDCARD)
        return;
    EgressRoute route = {place->pattern, place->pattern ? NULL : &place->range.base,
                         place->port_count ? place->ports[0] : 443};
    Verdict one = verdict_for_route(&(NetworkRules){site, policy}, &route);
    Verdict other = verdict_for_route(&(NetworkRules){site, stored}, &route);
    g_assert_true(one.is_allowed == other.is_allowed && one.is_intercepted == other.is_intercepted);
    g_assert_cmpstr(one.rule, ==, other.rule);
}

static void check_credential_rules(const NetworkPolicy *policy, const char *target)
{
    g_autofree char *path = g_strndup(target, strcspn(target, "?"));
    for (size_t i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        g_assert_false(credential_rule_applies(rule, "TRACE", target));
        if (!credential_rule_applies(rule, "GET", target))
            continue;
        g_assert_true(g_str_has_prefix(path, rule->path_prefix ? rule->path_prefix : "/"));
        g_assert_true(!strstr(path, "/../") && !g_str_has_suffix(path, "/.."));
    }
}

/* A policy, a place to go and a request's target, parted by form feeds. */
static void fuzz_network_policy(FuzzInput input)
{
    static json_t *profiles;
    if (!profiles)
        profiles = network_profiles_from_settings(NULL);
    auto_json json_t *json = fuzz_take_json(&input);
    g_autoptr(GError) error = NULL;
    g_autoptr(NetworkPolicy) policy = network_policy_from_json(json, profiles, &error);
    if (!fuzz_outcome(policy, &error) || !json)
        return;
    auto_json json_t *normal = network_policy_to_json(policy);
    g_autoptr(NetworkPolicy) stored = network_policy_from_json(normal, NULL, &error);
    g_assert_no_error(error);
    auto_json json_t *normal_again = network_policy_to_json(stored);
    fuzz_assert_same_json(normal, normal_again);
    g_autofree char *where = fuzz_take_text(&input);
    check_verdicts(policy, stored, where);
    g_autofree char *target = fuzz_take_text(&input);
    check_credential_rules(stored, target);
}

static void fuzz_destination(FuzzInput input)
{
    g_autofree char *text = fuzz_take_text(&input);
    g_autoptr(GError) error = NULL;
    g_autoptr(Destination) destination = destination_from_text(text, &error);
    if (!fuzz_outcome(destination, &error))
        return;
    g_autofree char *normal = destination_to_text(destination);
    g_autoptr(GPtrArray) list = destinations_new();
    destinations_add_texts(list, (char *[]){normal, NULL}, &error);
    g_assert_no_error(error);
    auto_json json_t *json = destination_to_json(destination);
    auto_json json_t *json_again = destination_to_json(list->pdata[0]);
    fuzz_assert_same_json(json, json_again);
    g_assert_true(destinations_cover(list, destination, UNLISTED_PORTS_WEB));
}

static void fuzz_idle_policy(FuzzInput input)
{
    auto_json json_t *json = fuzz_take_json(&input);
    g_autoptr(GError) error = NULL;
    IdlePolicy policy, stored;
    if (!fuzz_outcome(idle_policy_parse(json, &policy, &error), &error))
        return;
    auto_json json_t *normal = idle_policy_to_json(&policy);
    idle_policy_parse(normal, &stored, &error);
    g_assert_no_error(error);
    auto_json json_t *normal_again = idle_policy_to_json(&stored);
    fuzz_assert_same_json(normal, normal_again);
}

static void fuzz_duration(FuzzInput input)
{
    g_autofree char *text = fuzz_take_text(&input);
    g_autoptr(GError) error = NULL;
    int64_t duration = 0, again = 0;
    if (!fuzz_outcome(duration_parse(text, &duration, &error), &error))
        return;
    g_assert_true(duration > 0 && duration <= DURATION_MAX);
    g_autofree char *normal = duration_format(duration);
    g_assert_true(duration_parse(normal, &again, NULL));
    g_assert_cmpint(again, ==, duration);
}

static void fuzz_config(FuzzInput input)
{
    bool flag = false;
    int64_t number = 1;
    const char *word = "default";
    g_auto(GStrv) list = NULL;
    const Setting table[] = {{"flag", SETTING_BOOL, &flag},
                             {"number", SETTING_INT, &number, NULL, 1, 100},
                             {"word", SETTING_STRING, (void *)&word},
                             {"list", SETTING_LIST, (void *)&list},
                             {0}};
    g_autoptr(GString) text = g_string_new_len(input.data, (gssize)input.size);
    g_autoptr(GError) error = NULL;
    if (!fuzz_outcome(config_apply_text((const Setting *const[]){table, NULL}, "space.conf",
                                        text->str, text->len, false, &error),
                      &error))
        return;
    g_assert_true(number >= 1 && number <= 100 && word[0] && !strpbrk(word, "\r\n"));
    for (char **item = list; item && *item; item++)
        g_assert_true(**item && !strpbrk(*item, ",\r\n"));
}

const FuzzMode fuzz_modes[] = {
    {'n', fuzz_network_policy}, {'d', fuzz_destination}, {'i', fuzz_idle_policy},
    {'t', fuzz_duration},       {'c', fuzz_config},      {0},
};
