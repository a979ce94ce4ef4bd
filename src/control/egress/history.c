#include "control/egress/history.h"

#include "control/audit/audit.h"
#include "control/egress/network.h"
#include "model/network/need.h"
#include "model/network/verdict.h"
#include "rpc/egress_methods.h"

#include <string.h>

#define PAGE_SIZE 1000
#define MAX_PAGES 100
/* Past this many, the paths of one method on one host give way to their folders. */
#define MAX_PATHS 32

static bool has(const json_t *record, const char *key, const char *value)
{
    return g_strcmp0(json_get_string(record, key), value) == 0;
}

static bool lacks_rule(const json_t *record)
{
    return verdict_lacks_rule(json_get_string(record, "reason"));
}

static bool is_http(const json_t *record)
{
    return has(record, "protocol", "http") || has(record, "protocol", "https");
}

static char *place_of(const Need *need)
{
    return need_describe(&(Need){NEED_CONNECT, need->host, need->port});
}

static void denial_free(void *data)
{
    Denial *denial = data;
    g_free(denial->what);
    g_free(denial->reason);
    g_free(denial->detail);
    g_free(denial->value);
    g_free(denial);
}

static Denial *denial_new(const json_t *record, const Need *need)
{
    Denial *denial = g_new(Denial, 1);
    *denial = (Denial){need_describe(need), g_strdup(json_get_string(record, "reason")),
                       g_strdup(json_get_string(record, "detail"))};
    if (lacks_rule(record))
        denial->value = need_option_value(need, &denial->option);
    return denial;
}

static gboolean denials_are_alike(const void *first, const void *second)
{
    const Denial *one = first, *other = second;
    if (one->value && other->value)
        return g_str_equal(one->option, other->option) && g_str_equal(one->value, other->value);
    return g_str_equal(one->what, other->what) && g_strcmp0(one->reason, other->reason) == 0;
}

GPtrArray *history_denials(const Caller *caller, const char *sandbox_id, int64_t since,
                           GError **error)
{
    AuditQuery query = {sandbox_id, "deny", .is_newest_first = true, .limit = PAGE_SIZE};
    auto_json json_t *records =
        audit_catch_up(caller, sandbox_id, error) ? audit_list(caller, &query, error) : NULL;
    if (!records)
        return NULL;
    GPtrArray *denials = g_ptr_array_new_with_free_func(denial_free);
    g_autoptr(GHashTable) requested = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < json_array_size(records) && denials->len <= DENIALS_MAX; i++) {
        const json_t *record = json_array_get(records, i);
        Need need = need_from_json(record);
        if (json_get_int(record, "time") < since)
            continue;
        /* A request's denial says more than that of its connection, which came before it. */
        if (need.kind != NEED_CONNECT)
            g_hash_table_add(requested, place_of(&need));
        Denial *denial = denial_new(record, &need);
        if (need.kind == NEED_CONNECT && g_hash_table_contains(requested, denial->what)) {
            denial_free(denial);
            continue;
        }
        /* Repeats are recorded late, so the first record gives the place. */
        guint later = 0;
        if (g_ptr_array_find_with_equal_func(denials, denial, denials_are_alike, &later))
            g_ptr_array_remove_index(denials, later);
        g_ptr_array_insert(denials, 0, denial);
    }
    return denials;
}

typedef struct {
    NetworkPolicy *policy; /* the sandbox's own */
    json_t *records;       /* one for each distinct need, by its text */
    json_t *used;          /* a set: the rules that records name */
    json_t *web_places;    /* a set: where HTTP was seen */
    json_t *hosts;         /* a set: to which a connection was tried */
    json_t *rules;         /* destinations, by their text without paths and refs */
} Survey;

static void survey_clear(Survey *survey)
{
    network_policy_unref(survey->policy);
    json_decref(survey->records);
    json_decref(survey->used);
    json_decref(survey->web_places);
    json_decref(survey->hosts);
    json_decref(survey->rules);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Survey, survey_clear)

static void note_record(Survey *survey, json_t *record)
{
    const char *rule = json_get_string(record, "rule");
    json_object_set(survey->used, rule, json_true());
    if (rule && g_str_has_prefix(rule, RULE_NETWORK))
        return;
    Need need = need_from_json(record);
    bool has_passed = has(record, "kind", "allow") || has(record, "reason", "connect_failed");
    if (!need.host || !(has_passed ? need.port != 0 : lacks_rule(record)))
        return;
    g_autofree char *place = place_of(&need);
    g_autofree char *what = need_describe(&need);
    g_autofree char *key = g_strdup_printf("%d %d %s", need.kind, has_passed, what);
    if (is_http(record))
        json_object_set(survey->web_places, place, json_true());
    if (need.port)
        json_object_set(survey->hosts, need.host, json_true());
    json_object_set(survey->records, key, record);
}

static bool read_records(Survey *survey, const Caller *caller, const char *sandbox_id,
                         bool *ret_is_whole, GError **error)
{
    AuditQuery query = {sandbox_id, .limit = PAGE_SIZE};
    *ret_is_whole = false;
    for (int page = 0; page < MAX_PAGES && !*ret_is_whole; page++) {
        auto_json json_t *records = audit_list(caller, &query, error);
        if (!records)
            return false;
        for (size_t i = 0; i < json_array_size(records); i++) {
            query.position = json_get_int(json_array_get(records, i), "sequence");
            note_record(survey, json_array_get(records, i));
        }
        *ret_is_whole = json_array_size(records) < PAGE_SIZE;
    }
    return true;
}

/* A connection that spoke HTTP, or was denied before it could, counts as a read: each request
 * that may write has a record of its own. */
static Need need_of(const Survey *survey, const json_t *record)
{
    Need need = need_from_json(record);
    g_autofree char *place = place_of(&need);
    if (need.kind == NEED_CONNECT &&
        (json_object_get(survey->web_places, place) ||
         (lacks_rule(record) && (!need.port || port_is_web(need.port)))))
        need.kind = NEED_READ;
    if (!survey->policy->intercepts_tls ||
        destinations_find_name(survey->policy->exemptions, need.host, need.port ? need.port : 443,
                               UNLISTED_PORTS_ALL))
        need.kind = NEED_CONNECT;
    return need;
}

static json_t *list_of(const json_t *rule)
{
    json_t *paths = json_object_get(rule, "paths");
    return paths ? paths : json_object_get(json_object_get(rule, "push"), "refs");
}

static void add_items(json_t *list, const json_t *more)
{
    for (size_t i = 0; i < json_array_size(more); i++)
        json_array_add_once(list, json_incref(json_array_get(more, i)));
}

/* A push whose refs are not known adds nothing to one whose refs are. */
static void add_rule(Survey *survey, const Destination *destination)
{
    auto_json json_t *rule = destination_to_json(destination);
    auto_json json_t *bare = json_deep_copy(rule);
    if (json_object_get(bare, "paths"))
        json_array_clear(json_object_get(bare, "paths"));
    json_object_del(json_object_get(bare, "push"), "refs");
    g_autofree char *key = json_format(bare);
    json_t *list = list_of(json_object_get(survey->rules, key));
    if (list)
        add_items(list, list_of(rule));
    else
        json_object_set(survey->rules, key, rule);
}

static json_t *cut_paths(const json_t *paths, guint depth)
{
    json_t *cut = json_array();
    for (size_t i = 0; i < json_array_size(paths) && json_array_size(cut) <= MAX_PATHS; i++) {
        g_auto(GStrv) segments =
            g_strsplit(json_string_value(json_array_get(paths, i)), "/", (int)depth + 2);
        if (g_strv_length(segments) == depth + 2) {
            g_free(segments[depth + 1]);
            segments[depth + 1] = g_strdup("**");
        }
        g_autofree char *path = g_strjoinv("/", segments);
        json_array_add_once(cut, json_string(path));
    }
    return cut;
}

static void shorten(json_t *rule)
{
    const json_t *paths = json_object_get(rule, "paths");
    for (guint depth = MAX_PATHS; json_array_size(paths) > MAX_PATHS; depth--) {
        auto_json json_t *cut = cut_paths(paths, depth);
        if (json_array_size(cut) <= MAX_PATHS) {
            json_object_set(rule, "paths", cut);
            return;
        }
    }
    if (json_array_size(list_of(rule)) > ACTION_RULE_MAX_ITEMS)
        json_object_del(json_object_get(rule, "push"), "refs");
}

static json_t *make_allow_list(Survey *survey)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (survey->records, key, value) {
        Need need = need_of(survey, value);
        g_autoptr(Destination) rule = need_destination(&need, false);
        if (rule && (need.port || !json_object_get(survey->hosts, need.host)))
            add_rule(survey, rule);
    }
    json_t *list = json_array();
    json_object_foreach (survey->rules, key, value) {
        shorten(value);
        json_array_append(list, value);
    }
    return list;
}

static void drop_unused_secrets(const Survey *survey, json_t *policy)
{
    json_t *rules = json_object_get(policy, "network_credential_rules");
    for (size_t i = json_array_size(rules); i > 0; i--) {
        g_autofree char *name = g_strconcat(
            "credential:", json_get_string(json_array_get(rules, i - 1), "rule_id"), NULL);
        if (!json_object_get(survey->used, name))
            json_array_remove(rules, i - 1);
    }
    if (json_array_size(rules) == 0)
        json_object_del(policy, "network_credential_rules");
}

json_t *history_suggest_policy(const Caller *caller, const Sandbox *sandbox, bool *ret_is_whole,
                               GError **error)
{
    g_auto(Survey) survey = {network_policy_of(sandbox, error),
                             json_object(),
                             json_object(),
                             json_object(),
                             json_object(),
                             json_object()};
    if (!survey.policy || !audit_catch_up(caller, sandbox->id, error) ||
        !read_records(&survey, caller, sandbox->id, ret_is_whole, error))
        return NULL;
    json_t *policy = network_policy_to_json(survey.policy);
    json_t *egress = json_object_get(policy, "egress");
    json_object_set_new(egress, "default_action", json_string("deny"));
    json_object_set_new(egress, "allow", make_allow_list(&survey));
    drop_unused_secrets(&survey, policy);
    return policy;
}
