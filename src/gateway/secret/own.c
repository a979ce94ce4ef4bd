#include "gateway/secret/own.h"

#include "gateway/secret/form.h"
#include "gateway/secret/token.h"
#include "model/network/request.h"

#include <string.h>

static const char *const known_headers[] = {
    "Authorization", "Cookie",       "Private-Token",  "Job-Token",
    "Deploy-Token",  "X-Auth-Token", "X-Access-Token",
};
static const char *const known_endings[] = {"Api-Key", "Apikey"};
static const char *const known_parameters[] = {
    "access_token", "private_token", "job_token", "oauth_token", "api_key", "apikey", NULL,
};

static bool is_known_header(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(known_headers); i++)
        if (request_header_is(name, known_headers[i]))
            return true;
    size_t size = strlen(name);
    for (size_t i = 0; i < G_N_ELEMENTS(known_endings); i++)
        if (size >= strlen(known_endings[i]) &&
            request_header_is(name + size - strlen(known_endings[i]), known_endings[i]))
            return true;
    return false;
}

typedef enum {
    UNBOUND,
    BOUND,     /* some rule of the host sets a header that servers take for this one */
    BOUND_NOW, /* a rule sets this very header in this request */
} Binding;

static Binding find_binding(const NetworkPolicy *policy, const char *host, uint64_t applying,
                            const char *name)
{
    Binding found = UNBOUND;
    for (guint i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        for (size_t j = 0; j < rule->binding_count && g_str_equal(rule->host, host); j++) {
            const char *bound = rule->bindings[j].name;
            if (rule->bindings[j].place != BINDING_HEADER)
                continue;
            if ((applying >> i & 1) && g_ascii_strcasecmp(name, bound) == 0)
                return BOUND_NOW;
            if (request_header_is(name, bound))
                found = BOUND;
        }
    }
    return found;
}

static bool has_credential(const char *text, bool takes_key)
{
    g_autoptr(GArray) parameters = parameters_parse(text, strlen(text));
    for (guint i = 0; i < parameters->len; i++) {
        const char *name = g_array_index(parameters, Parameter, i).name;
        if (g_strv_contains(known_parameters, name) || (takes_key && g_str_equal(name, "key")))
            return true;
    }
    return false;
}

static void drop_parameters(HttpHead *request, const char *query, bool takes_key)
{
    if (!has_credential(query + 1, takes_key))
        return;
    g_autoptr(GString) target = g_string_new_len(request->target, query - request->target);
    g_auto(GStrv) pieces = g_strsplit(query + 1, "&", -1);
    char separator = '?';
    for (char **piece = pieces; *piece; piece++) {
        if (has_credential(*piece, takes_key))
            continue;
        g_string_append(g_string_append_c(target, separator), *piece);
        separator = '&';
    }
    http_head_set_target(request, target->str);
}

static void drop_bound_parameters(HttpHead *request, const NetworkPolicy *policy, const char *host)
{
    for (guint i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        for (size_t j = 0; j < rule->binding_count && g_str_equal(rule->host, host); j++)
            if (rule->bindings[j].place == BINDING_QUERY)
                form_set_in_query(request, rule->bindings[j].name, NULL);
    }
}

void own_credentials_drop(HttpHead *request, const NetworkPolicy *policy, const char *host,
                          uint64_t applying)
{
    for (size_t i = request->header_count; i > 0; i--) {
        const char *name = request->headers[i - 1].name;
        Binding binding = find_binding(policy, host, applying, name);
        if ((binding == BOUND || (binding == UNBOUND && is_known_header(name))) &&
            !token_is_borne(host, request, name))
            http_header_remove_at(request, i - 1);
    }
    drop_bound_parameters(request, policy, host);
    /* Elsewhere than at Google, `key` is seldom a credential. */
    const char *query = strchr(request->target, '?');
    if (query)
        drop_parameters(request, query,
                        find_binding(policy, host, applying, "x-goog-api-key") != UNBOUND);
}
