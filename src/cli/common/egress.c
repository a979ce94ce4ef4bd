#include "cli/common/egress.h"

#include "base/text_lines.h"
#include "cli/common/usage.h"
#include "model/network/host_name.h"
#include "model/network/policy.h"
#include "model/network/profile.h"

#define HTTPS_PORT 443
#define SECRET_FORM                                                                                \
    "NAME@HOST[:PORT][/PATH][,header=NAME|,query=KEY|,form=KEY][,bearer][,basic[=USER]]"

static struct {
    char **allowed, **read, **pushed, **denied, **disallowed, **secrets;
    char *policy_path;
    gboolean allows_all, asks, resets;
} given;

/* Lists of hosts by name, for the secrets that the server lacks and our environment has. */
static json_t *to_lend;
/* Read once, since it may be a pipe. */
static json_t *file_policy;

const GOptionEntry egress_options[] = {
    OPTION_LIST("allow", 0, &given.allowed, "HOST[:PORT][/PATH]",
                "Give it full access to a host, *.domain, address or range, or what a profile "
                "(pip, npm, github, github:write, ...) allows"),
    OPTION_LIST("allow-read", 0, &given.read, "HOST[:PORT][/PATH]", "Let it only read there"),
    OPTION_LIST("allow-push", 0, &given.pushed, "HOST/REPO[:REF]",
                "Let it fetch a git repository, and push to those refs"),
    OPTION_FLAG("allow-all", 0, &given.allows_all, "Let it reach every public address"),
    OPTION_FLAG("ask", 0, &given.asks, "Hold other requests for `space approve`"),
    OPTION_LIST("deny", 0, &given.denied, "HOST[:PORT][/PATH]", "Forbid this, whatever is allowed"),
    OPTION_LIST("disallow", 0, &given.disallowed, "HOST[:PORT]",
                "Take away what the policy allows for a host or a profile"),
    OPTION_LIST("secret", 0, &given.secrets, "NAME@HOST",
                "Add a stored secret, or else $NAME, to requests there, and allow the host unless "
                "another option names it"),
    OPTION_TEXT("policy", 0, &given.policy_path, "FILE", "Start from the policy in a JSON file"),
    OPTION_FLAG("reset-network", 0, &given.resets, "Start from a policy that allows nothing"),
    {0},
};

static json_t *list_in(json_t *object, const char *key)
{
    if (!json_is_array(json_object_get(object, key)))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

/* A policy in the making. Its profiles are left for the server to expand. */
typedef struct {
    Client *client;
    json_t *policy, *egress;
    json_t *profiles; /* the server's, once they are needed */
} Draft;

static void draft_clear(Draft *draft)
{
    json_decref(draft->policy);
    json_decref(draft->profiles);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Draft, draft_clear)

static const json_t *profiles_of(Draft *draft, GError **error)
{
    if (!draft->profiles)
        draft->profiles = client_call(draft->client, "GET", "/v1/network-profiles", NULL, error);
    return json_object_get(draft->profiles, "profiles");
}

/* The destinations of `allow`, with its profiles expanded. */
static GPtrArray *list_allowed(Draft *draft, GError **error)
{
    const json_t *profiles = profiles_of(draft, error);
    g_autoptr(NetworkPolicy) policy =
        profiles ? network_policy_from_json(draft->policy, profiles, error) : NULL;
    return policy ? g_ptr_array_ref(policy->allow) : NULL;
}

/* The whole hosts of a profile, or the one that the text names. */
static json_t *hosts_of(Draft *draft, const char *text, GError **error)
{
    if (profile_is_name(text)) {
        const json_t *profiles = profiles_of(draft, error);
        return profiles ? profile_expand(profiles, text, false, error) : NULL;
    }
    g_autoptr(Destination) host = destination_from_text(text, error);
    return host ? json_pack("[o]", destination_to_json(host)) : NULL;
}

/* Takes `entry`, which may be NULL. */
static bool add_entry(Draft *draft, const char *list, json_t *entry)
{
    if (entry)
        json_array_add_once(list_in(draft->egress, list), entry);
    return entry != NULL;
}

static json_t *entry_of(const char *text, GError **error)
{
    return profile_is_name(text) ? json_pack("{s:s}", "profile", text)
                                 : destination_json_from_place(text, NULL, error);
}

static bool allow(Draft *draft, const char *text, GError **error)
{
    return add_entry(draft, "allow", entry_of(text, error));
}

static bool deny(Draft *draft, const char *text, GError **error)
{
    return add_entry(draft, "deny", entry_of(text, error));
}

static bool allow_read(Draft *draft, const char *text, GError **error)
{
    auto_json json_t *limit = json_pack("{s:s}", "access", "read");
    if (!profile_is_name(text))
        return add_entry(draft, "allow",
                         destination_json_from_place(text, g_steal_pointer(&limit), error));
    auto_json json_t *hosts = hosts_of(draft, text, error);
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        json_t *entry = json_copy(limit);
        json_object_update_missing(entry, json_array_get(hosts, i));
        add_entry(draft, "allow", entry);
    }
    return hosts;
}

/* Whether the entry was the host's. With ports on both sides, only those in common go. */
static bool take_away(GPtrArray *list, guint index, const Destination *host)
{
    Destination *entry = list->pdata[index];
    if (!destination_covers_target(host, entry))
        return false;
    Destination rest = *entry;
    if (rest.port_count == 0 && rest.pattern)
        rest = (Destination){.ports = {80, HTTPS_PORT}, .port_count = 2};
    size_t count = 0;
    for (size_t i = 0; i < rest.port_count; i++)
        if (!destination_has_port(host, rest.ports[i], UNLISTED_PORTS_ALL))
            rest.ports[count++] = rest.ports[i];
    if (count == rest.port_count && host->port_count > 0)
        return false;
    memcpy(entry->ports, rest.ports, sizeof rest.ports);
    entry->port_count = count;
    if (count == 0)
        g_ptr_array_remove_index(list, index);
    return true;
}

/* Else the user would think that the host is out of reach. */
static bool check_is_gone(const Draft *draft, const GPtrArray *list, const Destination *host,
                          GError **error)
{
    if (g_strcmp0(json_get_string(draft->egress, "default_action"), "allow") == 0)
        return fail(error, ERROR_INVALID, "the policy allows every host; forbid one with --deny");
    for (guint i = 0; i < list->len; i++) {
        if (!destinations_overlap(list->pdata[i], host))
            continue;
        g_autofree char *text = destination_to_text(list->pdata[i]);
        return fail(error, ERROR_INVALID, "`%s` allows that too; take it away first, or use --deny",
                    text);
    }
    return true;
}

static bool disallow(Draft *draft, const char *text, GError **error)
{
    auto_json json_t *hosts = hosts_of(draft, text, error);
    g_autoptr(GPtrArray) list = hosts ? list_allowed(draft, error) : NULL;
    bool has_taken = false;
    for (size_t i = 0; list && i < json_array_size(hosts); i++) {
        g_autoptr(Destination) host = destination_from_json(json_array_get(hosts, i), error);
        for (guint at = list->len; host && at > 0; at--)
            has_taken |= take_away(list, at - 1, host);
        if (!host || !check_is_gone(draft, list, host, error))
            return false;
    }
    if (!list)
        return false;
    json_object_set_new(draft->egress, "allow", destinations_to_json(list));
    return has_taken || fail(error, ERROR_NOT_FOUND, "the policy does not allow `%s`", text);
}

typedef bool (*Edit)(Draft *draft, const char *text, GError **error);

static bool edit_each(Draft *draft, const char *option, char **values, Edit edit, GError **error)
{
    for (; values && *values; values++) {
        g_auto(GStrv) texts = g_strsplit(*values, ",", -1);
        for (char **text = texts; *text; text++) {
            if (strstr(*text, "://"))
                return fail(error, ERROR_INVALID, "%s takes a host, not a URL", option);
            if (!edit(draft, g_strstrip(*text), error))
                return fail_prefix(error, "%s", option);
        }
    }
    return true;
}

static bool edit_lists(Draft *draft, GError **error)
{
    if (!edit_each(draft, "--disallow", given.disallowed, disallow, error) ||
        !edit_each(draft, "--allow", given.allowed, allow, error) ||
        !edit_each(draft, "--allow-read", given.read, allow_read, error) ||
        !edit_each(draft, "--deny", given.denied, deny, error))
        return false;
    for (char **text = given.pushed; text && *text; text++)
        if (!add_entry(draft, "allow", destination_json_from_push(*text, error)))
            return fail_prefix(error, "--allow-push");
    if (given.allows_all || given.asks)
        json_object_set_new(draft->egress, "default_action",
                            json_string(given.asks ? "ask" : "allow"));
    bool allows_all = g_strcmp0(json_get_string(draft->egress, "default_action"), "allow") == 0;
    if ((allows_all && (given.read || given.pushed)) || (given.allows_all && given.asks))
        return fail(error, ERROR_INVALID,
                    "--allow-all lets every request pass, so --allow-read, --allow-push and "
                    "--ask would limit nothing");
    return true;
}

static const char *place_member_of(const char *word)
{
    if (g_str_has_prefix(word, "header="))
        return "header_name";
    if (g_str_has_prefix(word, "query="))
        return "query_parameter";
    return g_str_has_prefix(word, "form=") ? "form_field" : NULL;
}

static json_t *binding_from_words(const char *name, char **words, GError **error)
{
    auto_json json_t *binding = json_pack("{s:s}", "credential_name", name);
    bool has_place = false;
    const char *format = NULL;
    for (; *words; words++) {
        const char *place = place_member_of(*words);
        if (place && !has_place) {
            has_place = true;
            json_object_set_new(binding, place, json_text(strchr(*words, '=') + 1));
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
    if (!has_place)
        json_object_set_new(binding, "header_name", json_string("authorization"));
    if (format || !has_place)
        json_object_set_new(binding, "value_format", json_string(format ? format : "bearer"));
    if (!strpbrk(name, ".-") && !g_ascii_isdigit(name[0]))
        json_object_set_new(binding, "placeholder_env", json_string(name));
    return g_steal_pointer(&binding);
}

/* It allows the host unless `named`, the other destinations, has it. */
static json_t *place_from_text(Draft *draft, const GPtrArray *named, const char *text,
                               GError **error)
{
    const char *path = strchr(text, '/');
    g_autofree char *authority = g_strndup(text, strcspn(text, "/"));
    g_autoptr(Destination) host = destination_from_text(authority, error);
    if (host && host->kind != DESTINATION_DOMAIN)
        error_set(error, ERROR_INVALID, "a secret goes to one host, by its name");
    if (!host || host->kind != DESTINATION_DOMAIN)
        return NULL;
    if (!destinations_find_name(named, host->pattern, PORT_ANY, UNLISTED_PORTS_WEB))
        add_entry(draft, "allow", destination_to_json(host));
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
    json_array_add_once(list_in(to_lend, name), json_string(host));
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

static bool add_secret(Draft *draft, const GPtrArray *named, const char *sandbox_id,
                       const char *text, GError **error)
{
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    g_auto(GStrv) halves = g_strsplit(words[0] ? words[0] : "", "@", 2);
    if (g_strv_length(halves) != 2 || !credential_name_is_valid(halves[0]))
        return fail(error, ERROR_INVALID, "it takes " SECRET_FORM);
    auto_json json_t *place = place_from_text(draft, named, halves[1], error);
    auto_json json_t *binding = place ? binding_from_words(halves[0], words + 1, error) : NULL;
    if (!binding || !find_secret(draft->client, sandbox_id, halves[0],
                                 json_get_string(place, "exact_host"), error))
        return false;
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, words[0], -1);
    g_autofree char *id = g_strdup_printf("%.100s-%.8s", halves[0], hash);
    put_rule(list_in(draft->policy, "network_credential_rules"),
             json_pack("{s:s, s:O, s:[O]}", "rule_id", id, "destination", place,
                       "credential_header_bindings", binding));
    return true;
}

static bool add_secrets(Draft *draft, const char *sandbox_id, GError **error)
{
    if (!given.secrets)
        return true;
    g_autoptr(GPtrArray) named = list_allowed(draft, error);
    for (char **text = given.secrets; named && *text; text++)
        if (!add_secret(draft, named, sandbox_id, *text, error))
            return fail_prefix(error, "--secret");
    return named;
}

/* It is checked here, so that a fault names the file, and so that no option hides one. */
static json_t *read_policy_file(Draft *draft, GError **error)
{
    if (!file_policy)
        file_policy = text_file_read_object(given.policy_path, error);
    const json_t *profiles = file_policy ? profiles_of(draft, error) : NULL;
    if (!profiles)
        return NULL;
    g_autoptr(NetworkPolicy) policy = network_policy_from_json(file_policy, profiles, error);
    if (!policy)
        error_prefix(error, "%s", given.policy_path);
    return policy ? json_deep_copy(file_policy) : NULL;
}

static json_t *first_policy(Draft *draft, const char *sandbox_id, char **ret_etag, GError **error)
{
    if (given.policy_path)
        return read_policy_file(draft, error);
    if (!sandbox_id || given.resets)
        return json_pack("{s:{s:s}}", "egress", "default_action", "deny");
    g_autofree char *path = client_path("/v1/sandboxes/%s/network-policy", sandbox_id);
    return client_send(draft->client, &(ClientRequest){"GET", path, .ret_etag = ret_etag}, error);
}

/* `sandbox_id` and `ret_etag` are NULL for one that is yet to be made. */
static json_t *make_policy(Client *client, const char *sandbox_id, char **ret_etag, GError **error)
{
    g_auto(Draft) draft = {client};
    draft.policy = first_policy(&draft, sandbox_id, ret_etag, error);
    draft.egress = json_object_get(draft.policy, "egress");
    return draft.policy && edit_lists(&draft, error) && add_secrets(&draft, sandbox_id, error)
               ? g_steal_pointer(&draft.policy)
               : NULL;
}

static bool begin(void)
{
    json_decref(to_lend);
    to_lend = json_object();
    return given.allowed || given.read || given.pushed || given.denied || given.disallowed ||
           given.secrets || given.policy_path || given.allows_all || given.asks || given.resets;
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
