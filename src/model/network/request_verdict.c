/* A request is judged in parts: each method that a server may take it to have, by each reading of
 * its path, by each ref that it pushes. Every part must pass, and the worst one gives the verdict.
 */
#include "model/network/request_verdict.h"

#include "model/network/profile.h"

#include <string.h>

G_STATIC_ASSERT(POLICY_MAX_CREDENTIAL_RULES <= 64);

/* From best to worst. */
typedef enum {
    STANDING_UNJUDGED,
    STANDING_GRANTED,
    STANDING_UNMATCHED,
    STANDING_OVER_CEILING,
    STANDING_FORBIDDEN,
} Standing;

typedef struct {
    const NetworkRules *rules;
    const EgressRoute *route;
    const Verdict *route_verdict;
    const EgressRequest *request;
    const PathReadings *paths;
    RequestMethods *methods;
    RequestVerdict *verdict;

    /* Of the worst part so far. */
    Standing standing;
    ActionKind kind;
    const Destination *entry; /* the limited one that decided it, or NULL */
    bool is_partly_told;      /* the verdict's need is not all that is unmatched */
} Judgement;

static const Destination *find_entry(const Judgement *judgement, const GPtrArray *list,
                                     const Action *action, const char *ref, MatchMode mode)
{
    const EgressRoute *route = judgement->route;
    return destinations_find_action(list, route->name, route->port, action, ref, mode);
}

/* So that a person is asked once for a push, and is shown its refs. */
static ActionKind kind_to_grant(const Judgement *judgement, const Action *action)
{
    return judgement->rules->policy->asks && action->kind == ACTION_BEFORE_PUSH ? ACTION_READ
                                                                                : action->kind;
}

static Standing find_standing(const Judgement *judgement, const Action *action, const char *ref,
                              const Destination **ret_entry)
{
    const NetworkPolicy *policy = judgement->rules->policy;
    const GPtrArray *ceiling = judgement->rules->site->ceiling;
    if (!judgement->route_verdict->needs_requests)
        return STANDING_GRANTED;
    *ret_entry = find_entry(judgement, policy->deny, action, ref, MATCH_POSSIBLY);
    if (*ret_entry)
        return STANDING_FORBIDDEN;
    if (ceiling->len > 0 && !find_entry(judgement, ceiling, action, ref, MATCH_SURELY))
        return STANDING_OVER_CEILING;
    if (judgement->route_verdict->is_granted_whole)
        return STANDING_GRANTED;
    Action granted = *action;
    granted.kind = kind_to_grant(judgement, action);
    *ret_entry = find_entry(judgement, policy->allow, &granted, ref, MATCH_SURELY);
    return *ret_entry ? STANDING_GRANTED : STANDING_UNMATCHED;
}

static bool lists_ref(const char *refs, const char *ref)
{
    for (const char *at = refs; (at = strstr(at, ref)); at++)
        if ((at == refs || at[-1] == ' ') && strchr(" ", at[strlen(ref)]))
            return true;
    return false;
}

static void add_ref(Judgement *judgement, const char *ref)
{
    char *refs = judgement->verdict->refs;
    if (judgement->is_partly_told || lists_ref(refs, ref))
        return;
    if (refs[0])
        g_strlcat(refs, " ", NEED_TEXT_SIZE);
    if (g_strlcat(refs, ref, NEED_TEXT_SIZE) >= NEED_TEXT_SIZE) {
        refs[0] = '\0';
        judgement->is_partly_told = true;
    }
}

static void take_as_worst(Judgement *judgement, const Action *action, const Destination *entry)
{
    static const NeedKind needs[] = {
        [ACTION_READ] = NEED_READ,
        [ACTION_BEFORE_PUSH] = NEED_PUSH,
        [ACTION_PUSH] = NEED_PUSH,
        [ACTION_WRITE] = NEED_WRITE,
    };
    RequestVerdict *verdict = judgement->verdict;
    judgement->kind = action->kind;
    judgement->entry = entry;
    verdict->need = needs[kind_to_grant(judgement, action)];
    verdict->dialect = action->dialect;
    verdict->detail = action->path->text ? action->note : "servers could read its path as another";
    verdict->refs[0] = '\0';
    g_strlcpy(verdict->method, action->method, sizeof verdict->method);
}

static void judge_part(Judgement *judgement, const Action *action, const char *ref)
{
    const Destination *entry = NULL;
    Standing standing = find_standing(judgement, action, ref, &entry);
    if (standing < judgement->standing)
        return;
    bool is_worse = standing > judgement->standing;
    if (is_worse)
        judgement->is_partly_told = false;
    else if (action->kind != judgement->kind ||
             !g_str_equal(action->method, judgement->verdict->method))
        judgement->is_partly_told = true;
    if (is_worse || action->kind > judgement->kind)
        take_as_worst(judgement, action, entry);
    judgement->standing = standing;
    judgement->is_partly_told |= action->push.fault || !action->path->text;
    if (ref)
        add_ref(judgement, ref);
}

static void judge_action(Judgement *judgement, const char *method, const PathReading *path)
{
    RequestVerdict *verdict = judgement->verdict;
    g_auto(Action) action = action_of(judgement->request, method, path);
    const GPtrArray *refs = action.push.refs;
    verdict->body_wanted = MAX(verdict->body_wanted, action.body_wanted);
    verdict->may_write |= action.kind != ACTION_READ;
    if (!refs || refs->len == 0)
        judge_part(judgement, &action, NULL);
    for (guint i = 0; refs && i < refs->len; i++)
        judge_part(judgement, &action, refs->pdata[i]);
}

static void judge_methods(Judgement *judgement, size_t first)
{
    for (size_t i = first; i < judgement->methods->count; i++)
        for (size_t j = 0; j < judgement->paths->count; j++)
            judge_action(judgement, judgement->methods->names[i], &judgement->paths->items[j]);
}

static bool lists_methods(const GPtrArray *list, const EgressRoute *route)
{
    for (guint i = 0; i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (entry->limit && entry->limit->methods &&
            destination_has_name(entry, route->name, route->port, UNLISTED_PORTS_ALL))
            return true;
    }
    return false;
}

static bool must_read_form(const Judgement *judgement)
{
    const NetworkRules *rules = judgement->rules;
    Standing hopeless = rules->policy->asks ? STANDING_OVER_CEILING : STANDING_UNMATCHED;
    return judgement->route_verdict->needs_requests && judgement->standing < hopeless &&
           judgement->kind == ACTION_WRITE && request_has_form(judgement->request) &&
           (rules->policy->asks || lists_methods(rules->policy->allow, judgement->route) ||
            lists_methods(rules->policy->deny, judgement->route) ||
            lists_methods(rules->site->ceiling, judgement->route));
}

static void judge(Judgement *judgement)
{
    judge_methods(judgement, 0);
    if (judgement->verdict->body_wanted > 0 || !must_read_form(judgement))
        return;
    if (!request_has_read(judgement->request, REQUEST_MAX_BODY_WANTED)) {
        judgement->verdict->body_wanted = REQUEST_MAX_BODY_WANTED;
        return;
    }
    size_t judged = judgement->methods->count;
    request_methods_add_form(judgement->methods, judgement->request);
    judge_methods(judgement, judged);
}

/* Only a rule for every method on its path lets such a form pass, so that is what it needs. */
static void note_upload(Judgement *judgement)
{
    const EgressRequest *request = judgement->request;
    bool is_large = request->is_body_large && !request->is_body_whole;
    if (judgement->kind != ACTION_WRITE || !(is_large || judgement->methods->has_unread_form) ||
        !request_has_form(request))
        return;
    judgement->verdict->need = NEED_UPLOAD;
    g_strlcpy(judgement->verdict->method, request->method, sizeof judgement->verdict->method);
    judgement->is_partly_told = !judgement->paths->items[0].text;
}

static void conclude(RequestVerdict *verdict, RequestOutcome outcome, const char *reason,
                     const char *rule, const Destination *entry)
{
    verdict->outcome = outcome;
    verdict->reason = reason;
    size_t size = g_strlcpy(verdict->rule, rule, sizeof verdict->rule);
    if (entry)
        g_strlcpy(verdict->rule + size, entry->label, sizeof verdict->rule - size);
}

/* A person can approve only what they are shown in full. */
static void conclude_unmatched(const Judgement *judgement)
{
    RequestVerdict *verdict = judgement->verdict;
    if (!judgement->rules->policy->asks) {
        conclude(verdict, REQUEST_DENIED, "not_allowed", "default_action:deny", NULL);
        return;
    }
    bool is_told =
        !judgement->is_partly_told &&
        (verdict->need == NEED_READ || strcspn(judgement->request->target, "?") < NEED_TEXT_SIZE);
    conclude(verdict, is_told ? REQUEST_ASKS : REQUEST_DENIED, "not_allowed", "default_action:ask",
             NULL);
    if (!is_told && !verdict->detail)
        verdict->detail = "it is too long or too unclear to be shown for approval";
}

static void conclude_judgement(const Judgement *judgement)
{
    const Verdict *route = judgement->route_verdict;
    RequestVerdict *verdict = judgement->verdict;
    if (!route->is_allowed) {
        conclude(verdict, REQUEST_DENIED, route->reason, route->rule, NULL);
        verdict->detail = NULL;
    } else if (verdict->body_wanted > 0) {
        conclude(verdict, REQUEST_NEEDS_BODY, route->reason, route->rule, NULL);
    } else if (route->needs_requests && judgement->methods->is_unclear) {
        conclude(verdict, REQUEST_DENIED, "unclear_request", "platform", NULL);
        verdict->detail = "servers could take it for another method";
    } else if (judgement->standing == STANDING_GRANTED) {
        conclude(verdict, REQUEST_ALLOWED, "allowed", judgement->entry ? "allow:" : route->rule,
                 judgement->entry);
        verdict->detail = NULL;
    } else if (judgement->standing == STANDING_UNMATCHED) {
        conclude_unmatched(judgement);
    } else if (judgement->standing == STANDING_OVER_CEILING) {
        conclude(verdict, REQUEST_DENIED, "over_ceiling", "ceiling", NULL);
    } else {
        conclude(verdict, REQUEST_DENIED, "denied", "deny:", judgement->entry);
    }
    if (verdict->outcome == REQUEST_DENIED && judgement->methods->has_unread_form)
        verdict->detail = "a form that is compressed, or over 1 MiB, may hide a `_method`, so it "
                          "counts as PUT, PATCH and DELETE too";
}

static bool has_secret(const CredentialRule *rule)
{
    for (size_t i = 0; i < rule->binding_count; i++)
        for (size_t j = 0; j < rule->bindings[i].part_count; j++)
            if (rule->bindings[i].parts[j].kind != VALUE_PART_TEXT)
                return true;
    return false;
}

/* A guest must not escape a rule by a spelling that only withholds the secret. */
static bool may_be_meant(const Judgement *judgement, const CredentialRule *rule)
{
    bool has_method = !rule->methods || judgement->methods->is_unclear;
    for (size_t i = 0; i < json_array_size(rule->methods); i++)
        for (size_t j = 0; j < judgement->methods->count; j++)
            has_method |= g_str_equal(json_string_value(json_array_get(rule->methods, i)),
                                      judgement->methods->names[j]);
    if (!has_method || !rule->path_prefix)
        return has_method;
    g_autofree char *text = path_pattern_below(rule->path_prefix);
    g_autoptr(PathPattern) pattern = path_pattern_new(text, NULL);
    for (size_t i = 0; pattern && i < judgement->paths->count; i++)
        if (path_pattern_matches(pattern, &judgement->paths->items[i], MATCH_POSSIBLY))
            return true;
    return !pattern;
}

static void find_credential_rules(const Judgement *judgement)
{
    const GPtrArray *rules = judgement->rules->policy->credential_rules;
    const EgressRoute *route = judgement->route;
    const EgressRequest *request = judgement->request;
    for (size_t i = 0; route->name && i < rules->len; i++) {
        const CredentialRule *rule = rules->pdata[i];
        if ((rule->port != route->port && route->port != 80) ||
            !g_str_equal(rule->host, route->name))
            continue;
        bool applies = judgement->route_verdict->is_by_name && request->is_tls &&
                       rule->port == route->port &&
                       credential_rule_applies(rule, request->method, request->target);
        judgement->verdict->credential_rules |= (uint64_t)applies << i;
        judgement->verdict->drops_credentials |=
            has_secret(rule) && (applies || may_be_meant(judgement, rule));
    }
}

RequestVerdict verdict_for_request(const NetworkRules *rules, const EgressRoute *route,
                                   const Verdict *route_verdict, const EgressRequest *request)
{
    RequestVerdict verdict = {0};
    RequestMethods methods;
    request_methods_init(&methods, request);
    g_auto(PathReadings) paths;
    path_readings_init(&paths, request_overrides_path(request) ? "" : request->target);
    Judgement judgement = {rules, route, route_verdict, request, &paths, &methods, &verdict};
    bool has_override = methods.count > 1;
    judge(&judgement);
    if (!has_override)
        note_upload(&judgement);
    verdict.may_write |= methods.is_unclear;
    conclude_judgement(&judgement);
    if (verdict.outcome == REQUEST_ALLOWED || verdict.outcome == REQUEST_ASKS)
        find_credential_rules(&judgement);
    return verdict;
}

Need request_verdict_need(const RequestVerdict *verdict, const EgressRoute *route, const char *path)
{
    return (Need){verdict->need, route->name, route->port, verdict->method, path, verdict->refs};
}

char *request_verdict_explain(const RequestVerdict *verdict, const EgressRoute *route,
                              const char *path)
{
    Need need = request_verdict_need(verdict, route, path);
    g_autofree char *what = need_describe(&need);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "the sandbox may not %.600s (rule %s, %s)", what, verdict->rule,
                    verdict->reason);
    if (verdict->detail)
        g_string_append_printf(text, ": %s", verdict->detail);
    g_autofree char *option = verdict_lacks_rule(verdict->reason) ? need_option(&need) : NULL;
    g_autofree char *profile =
        option && verdict->may_write ? profile_shipped_for(route->name) : NULL;
    if (option)
        g_string_append_printf(text, "; allow it with %s", option);
    if (profile)
        g_string_append_printf(text, " or --allow %s" PROFILE_WRITE, profile);
    return g_string_free(text, FALSE);
}
