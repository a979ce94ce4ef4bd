/* Policies and rules from JSON that is written with single quotes. */
#pragma once

#include "model/network/verdict.h"

#define DENYING(fields) "{'egress': {'default_action': 'deny', " fields "}}"
#define ALLOWING(fields) "{'egress': {'default_action': 'allow', " fields "}}"
#define ASKING(fields) "{'egress': {'default_action': 'ask', " fields "}}"
#define LIMITED(members) DENYING("'allow': [{'domain': 'a.com', " members "}]")
#define ALLOW_ALL ALLOWING("'deny': []")

static inline json_t *quoted_json(const char *text)
{
    g_autofree char *copy = g_strdelimit(g_strdup(text ? text : "null"), "'", '"');
    json_t *json = json_loads(copy, JSON_DECODE_ANY, NULL);
    g_assert(json);
    return json;
}

/* Either may be NULL. */
static inline NetworkRules rules_of(const char *policy, const char *site)
{
    auto_json json_t *policy_json = quoted_json(policy);
    auto_json json_t *site_json = quoted_json(site);
    auto_json json_t *profiles = network_profiles_from_settings(NULL);
    NetworkRules rules = {network_site_from_json(site_json, NULL),
                          network_policy_from_json(policy_json, profiles, NULL)};
    g_assert(rules.site && rules.policy);
    return rules;
}
