#include "control/node/protocol.h"

#include "control/node/node.h"

#include <string.h>

/* All that a 0.1 worker reads in a policy's normal form. */
static const char *const first_policy_members[] = {"version",
                                                   "egress",
                                                   "default_action",
                                                   "allow",
                                                   "deny",
                                                   "ip",
                                                   "cidr",
                                                   "domain",
                                                   "wildcard_domain",
                                                   "ports",
                                                   "tls_interception",
                                                   "tls_interception_exemptions",
                                                   "network_credential_rules",
                                                   "rule_id",
                                                   "destination",
                                                   "exact_host",
                                                   "port",
                                                   "path_prefix",
                                                   "supported_http_methods",
                                                   "credential_header_bindings",
                                                   "header_name",
                                                   "credential_reference_id",
                                                   "credential_name",
                                                   "value_parts",
                                                   "text",
                                                   "value_format",
                                                   "username",
                                                   "placeholder_env",
                                                   NULL};

static bool is_new_member(const char *name, const json_t *value)
{
    const char *text = json_string_value(value) ?: "";
    return !g_strv_contains(first_policy_members, name) ||
           (g_str_equal(name, "default_action") && g_str_equal(text, "ask")) ||
           (g_str_equal(name, "path_prefix") && strchr(text, '%'));
}

static bool has_new_member(json_t *json)
{
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    g_ptr_array_add(parts, json);
    for (guint next = 0; next < parts->len; next++) {
        json_t *part = parts->pdata[next];
        for (size_t i = 0; i < json_array_size(part); i++)
            g_ptr_array_add(parts, json_array_get(part, i));
        const char *name = NULL;
        json_t *value = NULL;
        json_object_foreach (part, name, value) {
            if (is_new_member(name, value))
                return true;
            g_ptr_array_add(parts, value);
        }
    }
    return false;
}

/* Names the first thing that a 0.1 worker lacks, or is NULL. */
static const char *find_new_feature(const SandboxSpec *spec)
{
    if (has_new_member(spec->network_policy))
        return "this network policy";
    if (json_array_size(spec->volume_mounts) > 0)
        return "volumes";
    if (json_array_size(spec->networks) > 0)
        return "networks";
    return json_array_size(spec->services) > 0 ? "services" : NULL;
}

int64_t protocol_of_spec(const SandboxSpec *spec)
{
    return find_new_feature(spec) ? PROTOCOL_0_2 : PROTOCOL_0_1;
}

bool protocol_check(const char *node_id, const SandboxSpec *spec, GError **error)
{
    const char *feature = find_new_feature(spec);
    return !feature || node_require_protocol(node_id, PROTOCOL_0_2, feature, error);
}
