#include "cli/common/egress.h"

#include "cli/common/usage.h"
#include "model/network/host_name.h"
#include "model/network/policy.h"

#define HTTPS_PORT 443
#define SECRET_FORM "NAME@HOST[:PORT][/PATH][,header=NAME][,bearer][,basic[=USER]]"

static struct {
    char **allowed, **denied, **secrets;
    gboolean allows_all, resets;
} given;

/* Lists of hosts by name, for the secrets that the server lacks and our environment has. */
static json_t *to_lend;

const GOptionEntry egress_options[] = {
    OPTION_LIST("allow", 0, &given.allowed, "HOST[:PORT]",
                "Let it reach a host, *.domain, address, range or profile (apt, pip, npm, github)"),
    OPTION_FLAG("allow-all", 0, &given.allows_all, "Let it reach every public address"),
    OPTION_LIST("deny", 0, &given.denied, "HOST[:PORT]", "Forbid this, whatever is allowed"),
    OPTION_LIST("secret", 0, &given.secrets, "NAME@HOST",
                "Allow the host, and add a stored secret, or else $NAME, to requests there"),
    OPTION_FLAG("reset-network", 0, &given.resets, "Start from a policy that allows nothing"),
    {0},
};

/* Takes `entry`. */
static void add_once(json_t *list, json_t *entry)
{
    auto_json json_t *taken = entry;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), taken))
            return;
    json_array_append(list, taken);
}

static json_t *list_in(json_t *object, const char *key)
{
    if (!json_is_array(json_object_get(object, key)))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

static bool add_destination(json_t *list, const char *text, GError **error)
{
    if (credential_name_is_valid(text) && !strchr(text, '.')) {
        add_once(list, json_pack("{s:s}", "profile", text));
        return true;
    }
    g_autoptr(Destination) destination = destination_from_text(text, error);
    if (destination)
        add_once(list, destination_to_json(destination));
    return destination != NULL;
}

static bool add_destinations(json_t *list, const char *option, char **values, GError **error)
{
    for (; values && *values; values++) {
        g_auto(GStrv) texts = g_strsplit(*values, ",", -1);
        for (char **text = texts; *text; text++) {
            if (strstr(*text, "://"))
                return fail(error, ERROR_INVALID, "%s takes a host, not a URL", option);
            if (!add_destination(list, g_strstrip(*text), error))
                return fail_prefix(error, "%s", option);
        }
    }
    return true;
}

static json_t *binding_from_words(const char *name, char **words, GError **error)
{
    auto_json json_t *binding = json_pack("{s:s}", "credential_name", name);
    const char *header = NULL;
    const char *format = NULL;
    for (; *words; words++) {
        if (g_str_has_prefix(*words, "header=")) {
            header = strchr(*words, '=') + 1;
        } else if (g_str_has_prefix(*words, "basic=")) {
            format = "basic";
            json_object_set_new(binding, "username", json_text(strchr(*words, '=') + 1));
        } else if (g_str_equal(*words, "basic") || g_str_equal(*words, "bearer")) {
            format = *words;
        } else {
            error_set(error, ERROR_INVALID, "it takes " SECRET_FORM);
            return NULL;
        }
    }
    json_object_set_new(binding, "header_name", json_text(header ? header : "authorization"));
    if (format || !header)
        json_object_set_new(binding, "value_format", json_string(format ? format : "bearer"));
    if (!strpbrk(name, ".-") && !g_ascii_isdigit(name[0]))
        json_object_set_new(binding, "placeholder_env", json_string(name));
    return g_steal_pointer(&binding);
}

static json_t *place_from_text(const char *text, json_t *allowed, GError **error)
{
    const char *path = strchr(text, '/');
    g_autofree char *authority = g_strndup(text, strcspn(text, "/"));
    g_autoptr(Destination) host = destination_from_text(authority, error);
    if (host && host->kind != DESTINATION_DOMAIN)
        error_set(error, ERROR_INVALID, "a secret goes to one host, by its name");
    if (!host || host->kind != DESTINATION_DOMAIN)
        return NULL;
    add_once(allowed, destination_to_json(host));
    return json_pack("{s:s, s:i, s:o*}", "exact_host", host->pattern, "port",
                     host->port_count ? host->ports[0] : HTTPS_PORT, "path_prefix",
                     path ? json_text(path) : NULL);
}

static bool is_bound_to(const json_t *credential, const char *host)
{
    const json_t *patterns = json_object_get(credential, "allowed_hosts");
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        if (pattern && host_pattern_matches(pattern, host))
            return true;
    }
    return false;
}

/* The gateway would refuse too, but only once the command runs. */
static bool find_secret(Client *client, const char *sandbox_id, const char *name, const char *host,
                        GError **error)
{
    g_autofree char *path = client_path("/v1/credentials?name=%s", name);
    auto_json json_t *credentials = client_list(client, path, error);
    bool is_stored = false;
    for (size_t i = 0; i < json_array_size(credentials); i++) {
        const json_t *credential = json_array_get(credentials, i);
        const char *owner = json_get_string(credential, "sandbox_id");
        if (owner && g_strcmp0(owner, sandbox_id) != 0)
            continue;
        if (is_bound_to(credential, host))
            return true;
        is_stored = true;
    }
    if (!credentials)
        return false;
    if (is_stored)
        return fail(error, ERROR_FORBIDDEN, "the secret %s is not bound to %s", name, host);
    if (!g_getenv(name))
        return fail(
            error, ERROR_NOT_FOUND,
            "there is no such secret or variable; store it with `space secret add --host %s %s`",
            host, name);
    add_once(list_in(to_lend, name), json_string(host));
    return true;
}

/* It replaces an earlier rule of the same id, and comes first, since the first match wins. */
static void put_rule(json_t *rules, json_t *rule)
{
    for (size_t i = json_array_size(rules); i > 0; i--)
        if (json_equal(json_object_get(json_array_get(rules, i - 1), "rule_id"),
                       json_object_get(rule, "rule_id")))
            json_array_remove(rules, i - 1);
    json_array_insert_new(rules, 0, rule);
}

static bool add_secret(Client *client, const char *sandbox_id, json_t *policy, const char *text,
                       GError **error)
{
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    g_auto(GStrv) halves = g_strsplit(words[0] ? words[0] : "", "@", 2);
    if (g_strv_length(halves) != 2 || !credential_name_is_valid(halves[0]))
        return fail(error, ERROR_INVALID, "it takes " SECRET_FORM);
    json_t *allowed = list_in(json_object_get(policy, "egress"), "allow");
    auto_json json_t *place = place_from_text(halves[1], allowed, error);
    auto_json json_t *binding = place ? binding_from_words(halves[0], words + 1, error) : NULL;
    if (!binding ||
        !find_secret(client, sandbox_id, halves[0], json_get_string(place, "exact_host"), error))
        return false;
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, words[0], -1);
    g_autofree char *id = g_strdup_printf("%.100s-%.8s", halves[0], hash);
    put_rule(list_in(policy, "network_credential_rules"),
             json_pack("{s:s, s:O, s:[O]}", "rule_id", id, "destination", place,
                       "credential_header_bindings", binding));
    return true;
}

/* `sandbox_id` and `ret_etag` are NULL for one that is yet to be made. */
static json_t *make_policy(Client *client, const char *sandbox_id, char **ret_etag, GError **error)
{
    g_autofree char *path = sandbox_id && !given.resets
                                ? client_path("/v1/sandboxes/%s/network-policy", sandbox_id)
                                : NULL;
    auto_json json_t *policy =
        path ? client_send(client, &(ClientRequest){"GET", path, .ret_etag = ret_etag}, error)
             : json_pack("{s:{s:s}}", "egress", "default_action", "deny");
    json_t *egress = json_object_get(policy, "egress");
    if (!policy || !add_destinations(list_in(egress, "allow"), "--allow", given.allowed, error) ||
        !add_destinations(list_in(egress, "deny"), "--deny", given.denied, error))
        return NULL;
    if (given.allows_all)
        json_object_set_new(egress, "default_action", json_string("allow"));
    for (char **text = given.secrets; text && *text; text++) {
        if (!add_secret(client, sandbox_id, policy, *text, error)) {
            error_prefix(error, "--secret");
            return NULL;
        }
    }
    return g_steal_pointer(&policy);
}

static bool begin(void)
{
    json_decref(to_lend);
    to_lend = json_object();
    return given.allowed || given.denied || given.secrets || given.allows_all || given.resets;
}

bool egress_add_to_create(Client *client, json_t *request, GError **error)
{
    return !begin() || json_object_set_new(request, "network_policy",
                                           make_policy(client, NULL, NULL, error)) == 0;
}

bool egress_add_to_update(Client *client, const char *sandbox_id, json_t *request, char **ret_etag,
                          GError **error)
{
    return !begin() ||
           json_object_set_new(request, "network_policy",
                               json_pack("{s:s, s:o}", "mode", "set", "policy",
                                         make_policy(client, sandbox_id, ret_etag, error))) == 0;
}

bool egress_lend_secrets(Client *client, const char *sandbox_id, GError **error)
{
    const char *name = NULL;
    json_t *hosts = NULL;
    json_object_foreach (to_lend, name, hosts) {
        auto_json json_t *request =
            json_pack("{s:s, s:O, s:s, s:s, s:b}", "name", name, "allowed_hosts", hosts, "scope",
                      "sandbox", "sandbox_id", sandbox_id, "copy_to_forks", true);
        if (!usage_set_text(request, "value", g_getenv(name), error) ||
            !client_do(client, "POST", "/v1/credentials", request, error))
            return fail_prefix(error, "$%s", name);
    }
    return true;
}

bool egress_refuse_lending(GError **error)
{
    return json_object_size(to_lend) == 0 ||
           fail(error, ERROR_INVALID, "store the secret %s first, with `space secret`",
                json_object_iter_key(json_object_iter(to_lend)));
}

json_t *egress_secrets_to_lend(void)
{
    return to_lend;
}
