#include "gateway/secret/inject.h"

#include "gateway/secret/form.h"
#include "model/network/request.h"

#include <string.h>

#define MAX_VALUE_SIZE 32768

/* With these, a server may act on another method, path or host than the rule was matched to. */
static const char *const steering_headers[] = {
    "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL",
    "X-Rewrite-URL",          "Forwarded",     "X-Forwarded-Host",
};

/* What gets a record. A credential in several headers is still one use of it, for its rate limit.
 */
typedef struct {
    const CredentialRule *rule;
    const ValuePart *credential; /* NULL for a rule that adds only text */
    Lease *lease;
} Use;

typedef struct {
    const CredentialRule *rule;
    const HeaderBinding *binding;
} Choice;

static void use_clear(void *use)
{
    lease_unref(((Use *)use)->lease);
}

void injection_clear(Injection *injection)
{
    token_watch_clear(&injection->tokens);
    call_free(injection->query.call);
    json_decref(injection->unchecked);
    g_clear_pointer(&injection->uses, g_array_unref);
}

static bool is_wanted(const Choice *choice, const HttpHead *request)
{
    const HeaderBinding *binding = choice->binding;
    if (binding->place == BINDING_HEADER)
        return !token_is_borne(choice->rule->host, request, binding->name);
    return binding->place == BINDING_QUERY || form_is_announced(request);
}

/* The first rule to set something wins. */
static GArray *choose_bindings(const Injection *injection)
{
    GArray *choices = g_array_new(FALSE, FALSE, sizeof(Choice));
    const GPtrArray *rules = injection->policy->credential_rules;
    for (size_t i = 0; i < rules->len; i++) {
        const CredentialRule *rule = rules->pdata[i];
        for (size_t j = 0; (injection->rules >> i & 1) && j < rule->binding_count; j++) {
            Choice choice = {rule, &rule->bindings[j]};
            bool is_taken = false;
            for (size_t k = 0; k < choices->len; k++)
                is_taken |=
                    bindings_collide(g_array_index(choices, Choice, k).binding, choice.binding);
            if (!is_taken && is_wanted(&choice, injection->request->head))
                g_array_append_val(choices, choice);
        }
    }
    return choices;
}

bool injection_reads_form(const Injection *injection, const char *host)
{
    if (injection->rules == 0 || !form_is_announced(injection->request->head))
        return false;
    g_autoptr(GArray) choices = choose_bindings(injection);
    for (size_t i = 0; i < choices->len; i++)
        if (g_array_index(choices, Choice, i).binding->place == BINDING_FORM)
            return true;
    return token_is_asked_for(host, injection->request->head);
}

static const Lease *find_lease(const Injection *injection, const ValuePart *credential)
{
    for (size_t i = 0; i < injection->uses->len; i++) {
        const Use *use = &g_array_index(injection->uses, Use, i);
        if (use->credential && use->credential->kind == credential->kind &&
            g_str_equal(use->credential->text, credential->text))
            return use->lease;
    }
    return NULL;
}

static Progress fetch_leases(Injection *injection, const Choice *choice, Task *task, GError **error)
{
    for (size_t i = 0; i < choice->binding->part_count; i++) {
        Use use = {choice->rule, &choice->binding->parts[i]};
        if (use.credential->kind == VALUE_PART_TEXT || find_lease(injection, use.credential))
            continue;
        Progress progress =
            lease_get(&injection->query, task, &(LeaseWish){*use.credential, choice->rule->host},
                      &use.lease, error);
        if (progress != PROGRESS_DONE)
            return progress;
        g_array_append_val(injection->uses, use);
        mask_add(injection->mask, use.lease->value);
    }
    return PROGRESS_DONE;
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

static bool apply_binding(Injection *injection, const Choice *choice, GError **error)
{
    const HeaderBinding *binding = choice->binding;
    g_autoptr(GString) value = g_string_new(NULL);
    for (size_t i = 0; i < binding->part_count; i++) {
        const ValuePart *part = &binding->parts[i];
        g_string_append(value, part->kind == VALUE_PART_TEXT ? part->text
                                                             : find_lease(injection, part)->value);
    }
    if (value->len > MAX_VALUE_SIZE)
        return fail(error, ERROR_FORBIDDEN, "the value of `%s` would be over %d bytes",
                    binding->name, MAX_VALUE_SIZE);
    format_value(value, binding, injection->mask);
    HttpMessage *request = injection->request;
    if (binding->place == BINDING_HEADER)
        http_header_set(request->head, binding->name, value->str);
    else if (binding->place == BINDING_QUERY)
        form_set_in_query(request->head, binding->name, value->str);
    else if (request->has_ended && http_message_size(request) <= FORM_MAX_SIZE)
        form_set_in_body(request, binding->name, value->str);
    else
        return fail(error, ERROR_TOO_LARGE, "the form is over %d bytes", FORM_MAX_SIZE);
    bool has_use = false;
    for (size_t i = 0; i < injection->uses->len; i++)
        has_use |= g_array_index(injection->uses, Use, i).rule == choice->rule;
    if (!has_use)
        g_array_append_val(injection->uses, (Use){choice->rule});
    return true;
}

static Progress record(const Injection *injection, const char *rule_id, AuditEvent *event,
                       Task *task)
{
    const HttpHead *request = injection->request->head;
    g_autofree char *rule_text = g_strconcat("credential:", rule_id, NULL);
    g_autofree char *path = g_strndup(request->target, strcspn(request->target, "?"));
    event->rule = rule_text;
    event->method = request->method;
    event->path = path;
    if (event->kind == AUDIT_INJECT)
        return audit_record_passing(event, task);
    audit_record(event);
    return PROGRESS_FAILED;
}

static Progress refuse(const Injection *injection, const char *rule_id, const Upstream *upstream,
                       GError **error)
{
    AuditEvent event = flow_event(upstream->flow, upstream, AUDIT_DENY);
    event.detail = (*error)->message;
    if (error_is(*error, ERROR_RATE_LIMITED))
        event.reason = "rate_limited";
    else if (error_is(*error, ERROR_NOT_FOUND) || error_is(*error, ERROR_FORBIDDEN) ||
             error_is(*error, ERROR_TOO_LARGE))
        event.reason = "credential_missing";
    else
        event.reason = "credential_unavailable";
    record(injection, rule_id, &event, NULL);
    return progress_of(fail_prefix(error, "rule credential:%s", rule_id));
}

static void watch_for_tokens(Injection *injection, const GArray *choices, const char *host)
{
    g_autofree const char **in_query = g_new0(const char *, choices->len + 1);
    g_autofree const char **in_form = g_new0(const char *, choices->len + 1);
    for (size_t i = 0, query_count = 0, form_count = 0; i < choices->len; i++) {
        const HeaderBinding *binding = g_array_index(choices, Choice, i).binding;
        if (binding->place == BINDING_QUERY)
            in_query[query_count++] = binding->name;
        else if (binding->place == BINDING_FORM)
            in_form[form_count++] = binding->name;
    }
    auto_json json_t *sources = json_array();
    for (size_t i = 0; i < injection->uses->len; i++) {
        const Use *use = &g_array_index(injection->uses, Use, i);
        TokenSource source = {use->rule->id, host, use->credential->kind, use->credential->text,
                              use->lease->credential_id};
        json_array_append_new(sources, codec_encode(&token_source_codec, &source));
    }
    token_watch_start(&injection->tokens, host, injection->request, &(OwnFields){in_query, in_form},
                      sources);
}

static void drop_steering_headers(HttpHead *request)
{
    for (size_t i = 0; i < G_N_ELEMENTS(steering_headers); i++)
        for (size_t at = request->header_count; at-- > 0;)
            if (request_header_is(request->headers[at].name, steering_headers[i]))
                http_header_remove_at(request, at);
}

/* The request is changed only once every secret is at hand. */
static Progress apply_rules(Injection *injection, const Upstream *upstream, GError **error)
{
    g_autoptr(GArray) choices = choose_bindings(injection);
    for (size_t i = 0; i < choices->len; i++) {
        const Choice *choice = &g_array_index(choices, Choice, i);
        Progress progress = fetch_leases(injection, choice, upstream->flow->task, error);
        if (progress != PROGRESS_DONE)
            return progress == PROGRESS_FAILED
                       ? refuse(injection, choice->rule->id, upstream, error)
                       : progress;
    }
    if (injection->uses->len > 0)
        watch_for_tokens(injection, choices, upstream->flow->route.name);
    drop_steering_headers(injection->request->head);
    for (size_t i = 0; i < choices->len; i++) {
        const Choice *choice = &g_array_index(choices, Choice, i);
        if (!apply_binding(injection, choice, error))
            return refuse(injection, choice->rule->id, upstream, error);
    }
    injection->is_applied = true;
    return PROGRESS_DONE;
}

/* A secret that has been revoked and stored anew under its name is another secret. */
static Progress check_source(Injection *injection, const TokenSource *source, Task *task,
                             GError **error)
{
    LeaseWish wish = {{(ValuePartKind)source->kind, source->text}, source->host, .is_check = true};
    Lease *lease = NULL;
    Progress progress = lease_get(&injection->query, task, &wish, &lease, error);
    if (lease && g_strcmp0(lease->credential_id, source->credential_id) != 0)
        progress = progress_of(fail(error, ERROR_NOT_FOUND, "it has been replaced"));
    lease_unref(lease);
    if (progress == PROGRESS_FAILED)
        error_prefix(error, "the request bears a token that was given for the secret `%s`",
                     source->text);
    return progress;
}

static Progress check_tokens(Injection *injection, const Upstream *upstream, GError **error)
{
    if (!injection->has_found_tokens)
        injection->unchecked = token_sources_of(injection->request->head);
    injection->has_found_tokens = true;
    while (json_array_size(injection->unchecked) > 0) {
        TokenSource source = {0};
        codec_decode(&token_source_codec, json_array_get(injection->unchecked, 0), &source);
        Progress progress = check_source(injection, &source, upstream->flow->task, error);
        if (progress != PROGRESS_DONE)
            return progress == PROGRESS_FAILED ? refuse(injection, source.rule_id, upstream, error)
                                               : progress;
        json_array_remove(injection->unchecked, 0);
    }
    return PROGRESS_DONE;
}

Progress inject_credentials(Injection *injection, const Upstream *upstream, GError **error)
{
    Progress checked = check_tokens(injection, upstream, error);
    if (checked != PROGRESS_DONE || injection->rules == 0)
        return checked;
    if (!injection->uses) {
        injection->uses = g_array_new(FALSE, FALSE, sizeof(Use));
        g_array_set_clear_func(injection->uses, use_clear);
    }
    Progress progress =
        injection->is_applied ? PROGRESS_DONE : apply_rules(injection, upstream, error);
    while (progress == PROGRESS_DONE && injection->recorded_count < injection->uses->len) {
        const Use *use = &g_array_index(injection->uses, Use, injection->recorded_count);
        AuditEvent event = flow_event(upstream->flow, upstream, AUDIT_INJECT);
        event.credential_id = use->lease ? use->lease->credential_id : NULL;
        progress = record(injection, use->rule->id, &event, upstream->flow->task);
        injection->recorded_count += progress == PROGRESS_DONE;
        if (progress == PROGRESS_FAILED)
            error_set(error, ERROR_UNAVAILABLE, "its audit record cannot be kept");
    }
    /* A long exchange must not keep a secret past its lease, but in the mask. */
    if (progress == PROGRESS_DONE)
        g_array_set_size(injection->uses, 0);
    return progress;
}
