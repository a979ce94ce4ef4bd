#include "control/egress/trust.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/portable.h"
#include "control/egress/authority.h"
#include "control/egress/network.h"
#include "control/guest/agent.h"
#include "store/store.h"
#include "wire/trust.h"

#include <openssl/x509.h>

#define INSTALL_TIMEOUT SECONDS(20)
#define HOST_BUNDLE_MAX (FRAME_PAYLOAD_MAX / 2)
#define PLACEHOLDER "space-placeholder-the-gateway-adds-the-real-value"

/* For tools that bring their own list of authorities. */
static const struct {
    const char *name, *path;
} bundle_variables[] = {
    {"SSL_CERT_FILE", TRUST_BUNDLE_PATH},
    {"REQUESTS_CA_BUNDLE", TRUST_BUNDLE_PATH},
    {"CURL_CA_BUNDLE", TRUST_BUNDLE_PATH},
    {"PIP_CERT", TRUST_BUNDLE_PATH},
    {"GIT_SSL_CAINFO", TRUST_BUNDLE_PATH},
    {"AWS_CA_BUNDLE", TRUST_BUNDLE_PATH},
    {"NODE_EXTRA_CA_CERTS", TRUST_ROOT_PATH},
    {"DENO_CERT", TRUST_ROOT_PATH},
    {"HTTPLIB2_CA_CERTS", TRUST_BUNDLE_PATH},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", TRUST_BUNDLE_PATH},
};

/* Lists that get an item in front of the user's. Of two equal options Java takes the later. */
typedef struct {
    const char *name, *item, *separator;
} ListVariable;

static const ListVariable list_variables[] = {
    {"JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" TRUST_KEYSTORE_PATH, " "},
    {"PYTHONPATH", TRUST_PYTHON_PATH, ":"},
};

static bool may_intercept(const NetworkPolicy *policy)
{
    return policy->intercepts_tls &&
           (policy->asks ||
            policy->allow->len + policy->deny->len + policy->credential_rules->len > 0);
}

/* An image that names a bundle of its own keeps it, and that gets the root too. */
static size_t find_own_bundles(const json_t *variables, const char **ret_paths)
{
    size_t count = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(bundle_variables); i++) {
        const char *path = json_get_string(variables, bundle_variables[i].name);
        if (path && path[0] == '/')
            ret_paths[count++] = path;
    }
    return count;
}

static void put_request(FrameWriter *request, const json_t *variables, const char *public_roots)
{
    const char *own_bundles[G_N_ELEMENTS(bundle_variables) + 1] = {0};
    find_own_bundles(variables, own_bundles);
    frame_put_string(request, authority_pem());
    frame_put_u32(request, (uint32_t)X509_subject_name_hash(authority_certificate()));
    frame_put_strings(request, own_bundles);
    frame_put_u32(request, public_roots != NULL);
    frame_put_string(request, public_roots);
    GBytes *database = authority_nss_database();
    frame_put_rest(request, g_bytes_get_data(database, NULL), g_bytes_get_size(database));
}

static char *read_public_roots(void)
{
    char *roots = file_read(portable_certificates(), HOST_BUNDLE_MAX, NULL, NULL);
    return roots ? roots : g_strdup("");
}

static bool send_root(const char *sandbox_id, const json_t *variables, const char *public_roots,
                      bool *ret_needs_roots, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_PROBE, error);
    if (!call)
        return false;
    put_request(agent_begin(call, REQUEST_TRUST), variables, public_roots);
    Frame reply;
    if (!agent_receive(call, &reply, deadline_in(INSTALL_TIMEOUT), error))
        return false;
    *ret_needs_roots = frame_get_u32(&reply);
    return reply.type == REPLY_OK ? agent_check(&reply, error) : agent_fail_protocol(error);
}

/* The variables replace a tool's own list, so an image without a bundle gets the host's. */
static bool install(const Sandbox *sandbox, const json_t *variables)
{
    g_autoptr(GError) error = NULL;
    bool needs_roots = false;
    if (send_root(sandbox->id, variables, NULL, &needs_roots, &error) && needs_roots) {
        g_autofree char *roots = read_public_roots();
        send_root(sandbox->id, variables, roots, &needs_roots, &error);
    }
    if (error)
        log_warning("%s: cannot install the root CA: %s", sandbox->id, error->message);
    return !error;
}

/* If this is lost, the guest is only asked again. */
static void remember(const Sandbox *sandbox, int64_t epoch)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, NULL);
    if (transaction && sandbox_set_trusting_epoch(sandbox->id, epoch, NULL))
        store_commit(transaction, NULL);
}

static void set_default(json_t *variables, const char *name, const char *value)
{
    if (name && !json_object_get(variables, name))
        json_object_set_new(variables, name, json_string(value));
}

static void prepend_item(json_t *variables, const ListVariable *list)
{
    const char *rest = json_get_string(variables, list->name);
    g_autofree char *value =
        g_strjoin(list->separator, list->item, rest && *rest ? rest : NULL, NULL);
    json_object_set_new(variables, list->name, json_string(value));
}

static void add_trust_variables(json_t *variables)
{
    for (size_t i = 0; i < G_N_ELEMENTS(bundle_variables); i++)
        set_default(variables, bundle_variables[i].name, bundle_variables[i].path);
    for (size_t i = 0; i < G_N_ELEMENTS(list_variables); i++)
        prepend_item(variables, &list_variables[i]);
}

void trust_extend_overrides(const json_t *variables, json_t *overrides)
{
    for (size_t i = 0; i < G_N_ELEMENTS(list_variables); i++) {
        const ListVariable *list = &list_variables[i];
        const char *inherited = json_get_string(variables, list->name);
        if (inherited && g_str_has_prefix(inherited, list->item) &&
            json_object_get(overrides, list->name))
            prepend_item(overrides, list);
    }
}

void trust_prepare(const Sandbox *sandbox, int64_t epoch, bool is_for_template, json_t *variables)
{
    g_autoptr(NetworkPolicy) policy = network_policy_of(sandbox, NULL);
    if (!is_for_template && !(policy && may_intercept(policy)))
        return;
    for (guint i = 0; policy && i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        for (size_t j = 0; j < rule->binding_count; j++)
            set_default(variables, rule->bindings[j].placeholder_env, PLACEHOLDER);
    }
    if (sandbox->trusting_epoch != epoch) {
        if (!install(sandbox, variables))
            return;
        remember(sandbox, epoch);
    }
    add_trust_variables(variables);
}

void trust_offer(const Sandbox *sandbox, const json_t *policy)
{
    g_autoptr(NetworkPolicy) parsed = network_policy_from_json(policy, NULL, NULL);
    auto_json json_t *variables = sandbox_env(sandbox, NULL);
    if (parsed && may_intercept(parsed))
        install(sandbox, variables);
}

static GMutex offer_lock;
static TrustOffer offer;
static GHashTable *informed_nodes; /* the ids of those that have the offer's request */

static void make_offer(void)
{
    g_autofree char *roots = read_public_roots();
    FrameWriter request = {0};
    frame_begin(&request, REQUEST_TRUST);
    put_request(&request, NULL, roots);
    offer.key = g_compute_checksum_for_string(G_CHECKSUM_SHA256, authority_pem(), -1);
    offer.request = g_base64_encode(request.data, request.size);
    frame_writer_done(&request);
    informed_nodes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

TrustOffer trust_offer_to_pool(const Sandbox *sandbox)
{
    g_autoptr(NetworkPolicy) policy =
        sandbox->spec.network_policy ? network_policy_of(sandbox, NULL) : NULL;
    if (!policy || !may_intercept(policy))
        return (TrustOffer){0};
    auto_json json_t *variables = sandbox_env(sandbox, NULL);
    if (!variables ||
        find_own_bundles(variables, (const char * [G_N_ELEMENTS(bundle_variables)]){0}))
        return (TrustOffer){0};
    SCOPE_LOCK(&offer_lock);
    if (!offer.key)
        make_offer();
    bool is_news = g_hash_table_add(informed_nodes, g_strdup(sandbox->node_id));
    return (TrustOffer){offer.key, is_news ? offer.request : NULL};
}

void trust_forget_node(const char *node_id)
{
    SCOPE_LOCK(&offer_lock);
    if (informed_nodes)
        g_hash_table_remove(informed_nodes, node_id);
}
