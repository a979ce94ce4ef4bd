#include "api/e2b/network.h"

#include "api/e2b/reply.h"
#include "api/e2b/sandbox.h"
#include "api/e2b/secrets.h"
#include "base/tool.h"
#include "control/egress/credential.h"
#include "control/egress/network.h"

#include <string.h>

#define ALL_TRAFFIC "0.0.0.0/0"
/* Three times what two full lists need, unless the denied ranges overlap each other. */
#define COMPARISONS_MAX (4 << 20)
#define PLACEHOLDER "${e2b."
#define SECRET_PLACEHOLDER PLACEHOLDER "secrets."

static bool is_range(const Destination *destination)
{
    return destination->kind == DESTINATION_IP || destination->kind == DESTINATION_CIDR;
}

/* *ret_has_all says whether it has ALL_TRAFFIC, which to E2B means every address and name. */
static GPtrArray *read_list(const json_t *network, const char *key, bool *ret_has_all,
                            GError **error)
{
    json_t *texts = NULL;
    if (!json_read_array(network, key, JSON_OPTIONAL, &texts, error))
        return NULL;
    g_autoptr(GPtrArray) list = destinations_new();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        if (!text || i == POLICY_MAX_DESTINATIONS) {
            error_set(error, ERROR_INVALID, "`%s` must be at most %d strings", key,
                      POLICY_MAX_DESTINATIONS);
            return NULL;
        }
        Destination *destination = destination_from_text(text, error);
        if (!destination) {
            error_prefix(error, "`%s`", key);
            return NULL;
        }
        *ret_has_all |= g_str_equal(text, ALL_TRAFFIC);
        g_ptr_array_add(list, destination);
    }
    return g_steal_pointer(&list);
}

/* For E2B an allow beats a deny, and for us a deny wins. So this denies what is left of the range
 * without the allowed ones, by halving it. It fails once the list is too long to be admitted, or
 * the comparisons are used up. */
static bool deny_rest(json_t *deny, Destination range, const GPtrArray *allow, int64_t *comparisons)
{
    if ((*comparisons -= allow->len) < 0 || json_array_size(deny) > POLICY_MAX_DESTINATIONS)
        return false;
    g_autoptr(GPtrArray) inside = g_ptr_array_new();
    for (guint i = 0; i < allow->len; i++) {
        const Destination *allowed = allow->pdata[i];
        if (!is_range(allowed) || allowed->port_count > 0)
            continue;
        if (allowed->range.length <= range.range.length &&
            address_range_contains(&allowed->range, &range.range.base))
            return true;
        if (address_range_contains(&range.range, &allowed->range.base))
            g_ptr_array_add(inside, allow->pdata[i]);
    }
    if (inside->len == 0)
        return json_array_append_new(deny, destination_to_json(&range)) == 0;
    int bit = range.range.length++;
    Destination upper = range;
    upper.range.base.bytes[bit / 8] |= (uint8_t)(0x80U >> (unsigned)(bit % 8));
    return deny_rest(deny, range, inside, comparisons) &&
           deny_rest(deny, upper, inside, comparisons);
}

static json_t *read_egress(const json_t *network, bool has_internet, GError **error)
{
    bool allows_all = false;
    bool denies_all = !has_internet;
    g_autoptr(GPtrArray) allow = read_list(network, "allowOut", &allows_all, error);
    g_autoptr(GPtrArray) deny = allow ? read_list(network, "denyOut", &denies_all, error) : NULL;
    if (!deny)
        return NULL;
    if (denies_all && !allows_all)
        return json_pack("{s:s, s:o}", "default_action", "deny", "allow",
                         destinations_to_json(allow));
    /* Here a deny wins, and a name cannot be cut out of a range. */
    for (guint i = 0; i < allow->len && deny->len > 0 && !allows_all; i++) {
        if (!is_range(allow->pdata[i])) {
            error_set(error, ERROR_INVALID,
                      "a domain in `allowOut` needs " ALL_TRAFFIC " in `denyOut`");
            return NULL;
        }
    }
    auto_json json_t *denied = json_array();
    int64_t comparisons = COMPARISONS_MAX;
    for (guint i = 0; i < deny->len; i++) {
        const Destination *entry = deny->pdata[i];
        if (!is_range(entry)) {
            json_array_append_new(denied, destination_to_json(entry));
        } else if (!deny_rest(denied, *entry, allow, &comparisons)) {
            error_set(error, ERROR_INVALID, "`allowOut` cuts `denyOut` into too many ranges");
            return NULL;
        }
    }
    const GPtrArray *ceiling = network_ceiling();
    json_t *allowed = destinations_to_json(ceiling);
    if (ceiling->len > 0 && !allows_all) { /* so that what is beyond the ceiling is refused */
        auto_json json_t *asked = destinations_to_json(allow);
        json_array_extend(allowed, asked);
    }
    return json_pack("{s:s, s:o, s:O}", "default_action", ceiling->len > 0 ? "deny" : "allow",
                     "allow", allowed, "deny", denied);
}

typedef struct {
    const Caller *caller;
    const char *host;
    json_t *hosts_by_secret; /* from a credential's id to the hosts that it is to go to */
} RuleReader;

static bool add_secret(const RuleReader *reader, json_t *parts, const char *name, GError **error)
{
    g_autoptr(GError) cause = NULL;
    auto_json json_t *secret = e2b_secret_find(reader->caller, name, &cause);
    if (!secret) /* a 404 would speak of the sandbox */
        return fail(error, error_is(cause, ERROR_NOT_FOUND) ? ERROR_INVALID : error_code(cause),
                    "%s", cause->message);
    const char *id = json_get_string(secret, "id");
    if (!json_object_get(reader->hosts_by_secret, id))
        json_object_set_new(reader->hosts_by_secret, id, json_array());
    json_array_append_new(json_object_get(reader->hosts_by_secret, id), json_string(reader->host));
    json_array_append_new(parts, json_pack("{s:s}", "credential_reference_id", id));
    return true;
}

static bool add_parts(const RuleReader *reader, json_t *parts, const char *value, GError **error)
{
    for (const char *mark; (mark = strstr(value, PLACEHOLDER));) {
        const char *end = strchr(mark, '}');
        if (!end || !g_str_has_prefix(mark, SECRET_PLACEHOLDER))
            return fail(error, ERROR_INVALID, "only %s<name>} can stand in a header's value",
                        SECRET_PLACEHOLDER);
        if (json_array_size(parts) > CREDENTIAL_BINDING_MAX_PARTS)
            return fail(error, ERROR_INVALID, "a header's value names too many secrets");
        if (mark > value)
            json_array_append_new(parts, json_pack("{s:s%}", "text", value, mark - value));
        const char *start = mark + strlen(SECRET_PLACEHOLDER);
        g_autofree char *name = g_strndup(start, (size_t)(end - start));
        if (!add_secret(reader, parts, name, error))
            return false;
        value = end + 1;
    }
    if (*value || json_array_size(parts) == 0)
        json_array_append_new(parts, json_pack("{s:s}", "text", value));
    return true;
}

/* Of a host's rules together. A later value for a header replaces an earlier one. */
static json_t *merge_headers(const json_t *rules, GError **error)
{
    auto_json json_t *merged = json_object();
    bool is_ok = json_is_array(rules) || fail(error, ERROR_INVALID, "it must be a list of rules");
    for (size_t i = 0; is_ok && i < json_array_size(rules); i++) {
        json_t *transform = NULL;
        json_t *headers = NULL;
        is_ok = json_read_object(json_array_get(rules, i), "transform", JSON_OPTIONAL, &transform,
                                 error) &&
                json_read_object(transform, "headers", JSON_OPTIONAL, &headers, error);
        json_object_update(merged, headers);
    }
    return is_ok ? g_steal_pointer(&merged) : NULL;
}

static bool add_rule(const RuleReader *reader, json_t *ours, const json_t *theirs, GError **error)
{
    auto_json json_t *headers = merge_headers(theirs, error);
    if (json_object_size(headers) == 0)
        return headers != NULL;
    if (json_object_size(headers) > CREDENTIAL_RULE_MAX_BINDINGS ||
        json_array_size(ours) == POLICY_MAX_CREDENTIAL_RULES)
        return fail(error, ERROR_INVALID, "at most %d hosts may have at most %d headers each",
                    POLICY_MAX_CREDENTIAL_RULES, CREDENTIAL_RULE_MAX_BINDINGS);
    json_t *bindings = json_array();
    g_autofree char *id = g_strdup_printf("e2b-%zu", json_array_size(ours) + 1);
    json_array_append_new(ours, json_pack("{s:s, s:{s:s}, s:o}", "rule_id", id, "destination",
                                          "exact_host", reader->host, "credential_header_bindings",
                                          bindings));
    const char *name = NULL;
    json_t *json = NULL;
    json_object_foreach (headers, name, json) {
        json_t *parts = json_array();
        json_array_append_new(bindings,
                              json_pack("{s:s, s:o}", "header_name", name, "value_parts", parts));
        const char *value = NULL;
        if (!json_read_string(headers, name, JSON_REQUIRED, &value, error) ||
            !add_parts(reader, parts, value, error))
            return false;
    }
    return true;
}

static bool read_rules(const Caller *caller, const json_t *network, json_t *ours, GError **error)
{
    json_t *theirs = NULL;
    if (!json_read_object(network, "rules", JSON_OPTIONAL, &theirs, error))
        return false;
    auto_json json_t *hosts_by_secret = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (theirs, key, value)
        if (!add_rule(&(RuleReader){caller, key, hosts_by_secret}, ours, value, error))
            return fail_prefix(error, "`rules` for %.253s", key);
    json_object_foreach (hosts_by_secret, key, value)
        if (!credential_bind(caller, key, value, error))
            return false;
    return true;
}

json_t *e2b_network_policy(const Caller *caller, const json_t *network, bool has_internet,
                           GError **error)
{
    auto_json json_t *rules = json_array();
    if (!e2b_refuse_fields(network, ARGV("egressProxy", "dnsServers"), error) ||
        !read_rules(caller, network, rules, error))
        return NULL;
    json_t *egress = read_egress(network, has_internet, error);
    return egress ? json_pack("{s:o, s:O}", "egress", egress, "network_credential_rules", rules)
                  : NULL;
}

bool e2b_network_check_ingress(const json_t *network, const HttpHead *request, GError **error)
{
    bool is_public = false;
    bool exposes_loopback = true;
    const char *host = NULL;
    if (!e2b_refuse_fields(network, ARGV("httpsPorts"), error) ||
        !json_read_bool(network, "allowPublicTraffic", JSON_OPTIONAL, &is_public, error) ||
        !json_read_bool(network, "exposeLocalhostPorts", JSON_OPTIONAL, &exposes_loopback, error) ||
        !json_read_string(network, "maskRequestHost", JSON_OPTIONAL, &host, error))
        return false;
    if (!exposes_loopback)
        return fail_field(error, "exposeLocalhostPorts",
                          "`exposeLocalhostPorts: false` is not supported; `allowPublicTraffic: "
                          "false` guards every port");
    if (host && (strlen(host) > UINT8_MAX || !http_is_header_value(host)))
        return fail_field(error, "maskRequestHost", "`maskRequestHost` is not a host");
    return !is_public || e2b_allows_public_ports(request) ||
           fail(error, ERROR_FORBIDDEN,
                "`allowPublicTraffic` needs the operator's consent, --e2b-public-ports");
}
