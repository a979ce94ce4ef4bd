#include "gateway/secret/inject.h"

#include "gateway/secret/lease.h"

#include <string.h>

#define MAX_HEADER_VALUE_SIZE 32768

/* With these, a server may act on another method, path or host than the rule was matched to. */
static const char *const steering_headers[] = {
    "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL",
    "X-Rewrite-URL",          "Forwarded",     "X-Forwarded-Host",
};

typedef struct {
    const Flow *flow;
    HttpHead *request;
    Mask *mask;
    GPtrArray *set_headers; /* their names; the first rule to set a header wins */
    /* A credential in several headers is still one use of it, for its rate limit. */
    GPtrArray *used_parts, *leases;
    GPtrArray *used_rules; /* for each lease; and with a NULL lease, a rule with only text */
} Injection;

static void injection_clear(Injection *injection)
{
    g_ptr_array_unref(injection->set_headers);
    g_ptr_array_unref(injection->used_parts);
    g_ptr_array_unref(injection->leases);
    g_ptr_array_unref(injection->used_rules);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Injection, injection_clear)

static bool record(const Injection *injection, const CredentialRule *rule, AuditEvent *event)
{
    const HttpHead *request = injection->request;
    g_autofree char *rule_text = g_strconcat("credential:", rule->id, NULL);
    g_autofree char *path = g_strndup(request->target, strcspn(request->target, "?"));
    event->rule = rule_text;
    event->method = request->method;
    event->path = path;
    return audit_record(event);
}

static void record_refusal(const Injection *injection, const CredentialRule *rule,
                           const GError *cause)
{
    AuditEvent event = flow_event(injection->flow, AUDIT_DENY);
    event.detail = cause->message;
    if (error_is(cause, ERROR_RATE_LIMITED))
        event.reason = "rate_limited";
    else if (error_is(cause, ERROR_NOT_FOUND) || error_is(cause, ERROR_FORBIDDEN))
        event.reason = "credential_missing";
    else
        event.reason = "credential_unavailable";
    record(injection, rule, &event);
}

static void note_use(Injection *injection, const CredentialRule *rule, const ValuePart *part,
                     Lease *lease)
{
    g_ptr_array_add(injection->used_rules, (void *)rule);
    g_ptr_array_add(injection->used_parts, (void *)part);
    g_ptr_array_add(injection->leases, lease);
}

static const char *value_of(Injection *injection, const CredentialRule *rule, const ValuePart *part,
                            GError **error)
{
    if (part->kind == VALUE_PART_TEXT)
        return part->text;
    for (size_t i = 0; i < injection->leases->len; i++) {
        const ValuePart *used = injection->used_parts->pdata[i];
        if (used && used->kind == part->kind && g_str_equal(used->text, part->text))
            return ((const Lease *)injection->leases->pdata[i])->value;
    }
    Lease *lease = lease_get(part, rule->host, error);
    if (!lease)
        return NULL;
    note_use(injection, rule, part, lease);
    mask_add(injection->mask, lease->value);
    return lease->value;
}

static void format_value(GString *value, const HeaderBinding *binding, Mask *mask)
{
    if (binding->format == VALUE_FORMAT_BEARER)
        g_string_prepend(value, "Bearer ");
    if (binding->format != VALUE_FORMAT_BASIC)
        return;
    g_string_prepend(g_string_prepend_c(value, ':'), binding->username);
    g_autofree char *encoded = g_base64_encode((const uint8_t *)value->str, value->len);
    g_string_printf(value, "Basic %s", encoded);
    /* Without its padding, so that it is found either way. */
    encoded[strcspn(encoded, "=")] = '\0';
    mask_add(mask, encoded);
}

static bool set_header(Injection *injection, const CredentialRule *rule,
                       const HeaderBinding *binding, GError **error)
{
    if (g_ptr_array_find_with_equal_func(injection->set_headers, binding->header_name, g_str_equal,
                                         NULL))
        return true;
    g_autoptr(GString) value = g_string_new(NULL);
    for (size_t i = 0; i < binding->part_count; i++) {
        const char *text = value_of(injection, rule, &binding->parts[i], error);
        if (!text)
            return false;
        g_string_append(value, text);
    }
    if (value->len > MAX_HEADER_VALUE_SIZE)
        return fail(error, ERROR_FORBIDDEN, "the header `%s` would be over %d bytes",
                    binding->header_name, MAX_HEADER_VALUE_SIZE);
    format_value(value, binding, injection->mask);
    http_header_set(injection->request, binding->header_name, value->str);
    g_ptr_array_add(injection->set_headers, (void *)binding->header_name);
    return true;
}

static bool apply_rule(Injection *injection, const CredentialRule *rule, GError **error)
{
    size_t uses_before = injection->leases->len;
    size_t headers_before = injection->set_headers->len;
    for (size_t i = 0; headers_before == 0 && i < G_N_ELEMENTS(steering_headers); i++)
        http_header_remove(injection->request, steering_headers[i]);
    g_autoptr(GError) cause = NULL;
    for (size_t i = 0; i < rule->binding_count; i++)
        if (!set_header(injection, rule, &rule->bindings[i], &cause)) {
            record_refusal(injection, rule, cause);
            g_propagate_error(error, g_steal_pointer(&cause));
            return fail_prefix(error, "rule credential:%s", rule->id);
        }
    if (injection->leases->len == uses_before && injection->set_headers->len > headers_before)
        note_use(injection, rule, NULL, NULL);
    return true;
}

static bool record_uses(const Injection *injection, GError **error)
{
    for (size_t i = 0; i < injection->leases->len; i++) {
        const Lease *lease = injection->leases->pdata[i];
        AuditEvent event = flow_event(injection->flow, AUDIT_INJECT);
        event.credential_id = lease ? lease->credential_id : NULL;
        if (!record(injection, injection->used_rules->pdata[i], &event))
            return fail(error, ERROR_UNAVAILABLE, "its audit record cannot be kept");
    }
    return true;
}

bool inject_credentials(const Flow *flow, HttpHead *request, Mask *mask, GError **error)
{
    const NetworkPolicy *policy = flow->rules.policy;
    if (!flow->is_upstream_verified || !flow->verdict.is_by_name ||
        !network_policy_find_credential_rule(policy, flow->route.name, flow->route.port))
        return true;
    g_auto(Injection) injection = {flow,
                                   request,
                                   mask,
                                   g_ptr_array_new(),
                                   g_ptr_array_new(),
                                   g_ptr_array_new_with_free_func((GDestroyNotify)lease_unref),
                                   g_ptr_array_new()};
    for (size_t i = 0; i < policy->credential_rules->len; i++) {
        const CredentialRule *rule = policy->credential_rules->pdata[i];
        if (rule->port == flow->route.port && g_str_equal(rule->host, flow->route.name) &&
            credential_rule_applies(rule, request->method, request->target) &&
            !apply_rule(&injection, rule, error))
            return false;
    }
    return record_uses(&injection, error);
}
