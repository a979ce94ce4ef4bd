#include "model/network/action_rule.h"

#include "model/network/override.h"

#include <string.h>

#define GIT_SUFFIX ".git"

static const char *const access_names[] = {[ACCESS_READ] = "read", [ACCESS_WRITE] = "write"};

typedef void *(*ItemParser)(const char *text, GError **error);

static void *parse_method(const char *text, GError **error)
{
    g_autofree char *name = g_ascii_strup(text, -1);
    if (method_is_valid(name))
        return g_steal_pointer(&name);
    error_set(error, ERROR_INVALID, "`%.64s` is not a method such as GET", text);
    return NULL;
}

static void *parse_path(const char *text, GError **error)
{
    return path_pattern_new(text, error);
}

static void *parse_ref(const char *text, GError **error)
{
    g_autofree char *name =
        g_strconcat(g_str_has_prefix(text, "refs/") ? "" : "refs/heads/", text, NULL);
    if (git_ref_is_valid(name, true))
        return g_steal_pointer(&name);
    error_set(error, ERROR_INVALID,
              "`%.64s` is not a branch or a ref, such as agent/* or refs/tags/v1", text);
    return NULL;
}

static bool read_list(const json_t *json, const char *key, ItemParser parse, GDestroyNotify destroy,
                      GPtrArray **ret, GError **error)
{
    json_t *items = NULL;
    if (!json_read_array(json, key, JSON_OPTIONAL, &items, error))
        return false;
    if (!items)
        return true;
    if (json_array_size(items) == 0 || json_array_size(items) > ACTION_RULE_MAX_ITEMS)
        return fail(error, ERROR_INVALID, "`%s` must have 1 to %d entries", key,
                    ACTION_RULE_MAX_ITEMS);
    *ret = g_ptr_array_new_with_free_func(destroy);
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *text = json_string_value(json_array_get(items, i));
        if (!text)
            return fail(error, ERROR_SHAPE, "`%s` must hold strings", key);
        void *item = parse(text, error);
        if (!item)
            return fail_prefix(error, "%s[%zu]", key, i);
        g_ptr_array_add(*ret, item);
    }
    return true;
}

static bool read_access(ActionRule *rule, const json_t *json, GError **error)
{
    const char *name = NULL;
    if (!json_read_string(json, "access", JSON_OPTIONAL, &name, error))
        return false;
    for (Access access = ACCESS_READ; name && access <= ACCESS_WRITE; access++)
        if (g_str_equal(name, access_names[access]))
            rule->access = access;
    return !name || rule->access != ACCESS_ANY ||
           fail(error, ERROR_SHAPE, "`access` must be \"read\" or \"write\"");
}

/* A repository goes by its name with and without `.git`. */
static char *repository_path(const char *name, size_t size)
{
    char *path = g_strdup_printf("%s%.*s", name[0] == '/' ? "" : "/", (int)size, name);
    if (g_str_has_suffix(path, "/"))
        path[strlen(path) - 1] = '\0';
    if (g_str_has_suffix(path, GIT_SUFFIX))
        path[strlen(path) - strlen(GIT_SUFFIX)] = '\0';
    return path;
}

static bool read_push(ActionRule *rule, const json_t *push, GError **error)
{
    const char *name = NULL;
    if (!json_check_members(push, (const char *const[]){"repository", "refs", NULL}, error) ||
        !json_read_string(push, "repository", JSON_REQUIRED, &name, error))
        return false;
    g_autofree char *path = repository_path(name, strlen(name));
    if (!path[0] || g_str_has_suffix(path, "/") || g_str_has_suffix(path, GIT_SUFFIX))
        return fail(error, ERROR_INVALID, "`repository` must be a path such as acme/app");
    rule->repository = path_pattern_new(path, error);
    if (!rule->repository)
        return fail_prefix(error, "repository");
    return read_list(push, "refs", parse_ref, g_free, &rule->refs, error);
}

static void find_path_start(ActionRule *rule)
{
    rule->path_start = path_pattern_text(rule->paths->pdata[0]);
    rule->path_start_size = SIZE_MAX;
    for (guint i = 0; i < rule->paths->len; i++) {
        const char *text = path_pattern_text(rule->paths->pdata[i]);
        /* Less one, for the slash before a `**`. */
        size_t limit = MIN(rule->path_start_size, strcspn(text, "*%") - 1), size = 0;
        while (size < limit && text[size] == rule->path_start[size])
            size++;
        rule->path_start_size = size;
    }
}

bool action_rule_from_json(const json_t *destination, ActionRule **ret, GError **error)
{
    g_autoptr(ActionRule) rule = g_new0(ActionRule, 1);
    json_t *push = NULL;
    if (!read_access(rule, destination, error) ||
        !read_list(destination, "methods", parse_method, g_free, &rule->methods, error) ||
        !read_list(destination, "paths", parse_path, (GDestroyNotify)path_pattern_free,
                   &rule->paths, error) ||
        !json_read_object(destination, "push", JSON_OPTIONAL, &push, error))
        return false;
    if (rule->access && rule->methods)
        return fail(error, ERROR_INVALID, "give `access` or `methods`, or make two destinations");
    bool has_others = rule->access || rule->methods || rule->paths;
    if (push && has_others)
        return fail(error, ERROR_INVALID, "`push` needs a destination of its own");
    if (push && !read_push(rule, push, error))
        return fail_prefix(error, "push");
    if (rule->paths && rule->paths->len > 0)
        find_path_start(rule);
    *ret = push || has_others ? g_steal_pointer(&rule) : NULL;
    return true;
}

void action_rule_free(ActionRule *rule)
{
    if (!rule)
        return;
    g_clear_pointer(&rule->methods, g_ptr_array_unref);
    g_clear_pointer(&rule->paths, g_ptr_array_unref);
    g_clear_pointer(&rule->refs, g_ptr_array_unref);
    path_pattern_free(rule->repository);
    g_free(rule);
}

static const char *item_text(const ActionRule *rule, const GPtrArray *list, guint index)
{
    return list == rule->paths ? path_pattern_text(list->pdata[index]) : list->pdata[index];
}

static json_t *list_to_json(const ActionRule *rule, const GPtrArray *list)
{
    json_t *json = list ? json_array() : NULL;
    for (guint i = 0; list && i < list->len; i++)
        json_array_append_new(json, json_string(item_text(rule, list, i)));
    return json;
}

void action_rule_add_to_json(const ActionRule *rule, json_t *destination)
{
    json_t *push = rule->repository ? json_pack("{s:s, s:o*}", "repository",
                                                path_pattern_text(rule->repository) + 1, "refs",
                                                list_to_json(rule, rule->refs))
                                    : NULL;
    json_object_update_new(destination, json_pack("{s:s*, s:o*, s:o*, s:o*}", "access",
                                                  access_names[rule->access], "methods",
                                                  list_to_json(rule, rule->methods), "paths",
                                                  list_to_json(rule, rule->paths), "push", push));
}

static void add_list(GString *text, char opening, const ActionRule *rule, const GPtrArray *list)
{
    for (guint i = 0; list && i < list->len; i++)
        g_string_append(g_string_append_c(text, i == 0 ? opening : ','), item_text(rule, list, i));
}

void action_rule_add_to_text(const ActionRule *rule, GString *text)
{
    if (rule->access)
        g_string_append_printf(text, " %s", access_names[rule->access]);
    add_list(text, ' ', rule, rule->methods);
    add_list(text, ' ', rule, rule->paths);
    if (rule->repository)
        g_string_append_printf(text, " push %s", path_pattern_text(rule->repository) + 1);
    add_list(text, ':', rule, rule->refs);
}

static bool lists(GPtrArray *texts, const char *text)
{
    return g_ptr_array_find_with_equal_func(texts, text, g_str_equal, NULL);
}

static bool has_method(const ActionRule *rule, const char *method, MatchMode mode)
{
    return !rule->methods || lists(rule->methods, method) ||
           (mode == MATCH_POSSIBLY && lists(rule->methods, "GET") &&
            (g_str_equal(method, "HEAD") || g_str_equal(method, METHOD_WEBSOCKET)));
}

static bool has_reading(const GPtrArray *paths, const PathReading *path, MatchMode mode)
{
    for (guint i = 0; i < paths->len; i++)
        if (path_pattern_matches(paths->pdata[i], path, mode))
            return true;
    return false;
}

static bool has_path(const ActionRule *rule, const Action *action, MatchMode mode)
{
    if (!rule->paths || has_reading(rule->paths, action->path, mode))
        return true;
    if (action->repository_size == 0)
        return false;
    const char *text = action->path->text;
    g_autofree char *bare = repository_path(text, action->repository_size);
    g_autofree char *alias =
        g_strconcat(bare, strlen(bare) == action->repository_size ? GIT_SUFFIX : "",
                    text + action->repository_size, NULL);
    return has_reading(rule->paths, &(PathReading){alias, action->path->splits_at_escapes}, mode);
}

static bool has_ref(const ActionRule *rule, const char *ref)
{
    for (guint i = 0; rule->refs && i < rule->refs->len; i++)
        if (g_pattern_match_simple(rule->refs->pdata[i], ref))
            return true;
    return !rule->refs;
}

static bool has_repository(const ActionRule *rule, const Action *action, MatchMode mode)
{
    if (action->repository_size == 0)
        return false;
    g_autofree char *name = mode == MATCH_POSSIBLY ? g_ascii_strdown(action->path->text, -1)
                                                   : g_strdup(action->path->text);
    g_autofree char *path = repository_path(name, action->repository_size);
    return path_pattern_matches(rule->repository,
                                &(PathReading){path, action->path->splits_at_escapes}, mode);
}

static bool grants_push(const ActionRule *rule, const Action *action, const char *ref)
{
    return action->kind != ACTION_WRITE && has_repository(rule, action, MATCH_SURELY) &&
           (!rule->refs || (!action->push.fault && (!ref || has_ref(rule, ref))));
}

static bool forbids_push(const ActionRule *rule, const Action *action, const char *ref)
{
    if (action->kind == ACTION_READ)
        return false;
    if (!action->path->text)
        return true;
    return has_repository(rule, action, MATCH_POSSIBLY) &&
           (!rule->refs || action->push.fault || action->kind == ACTION_WRITE ||
            (ref && has_ref(rule, ref)));
}

static bool has_access(const ActionRule *rule, const Action *action, MatchMode mode)
{
    if (rule->access == ACCESS_ANY)
        return mode == MATCH_POSSIBLY || !rule->methods || !action->has_stray_body;
    if (rule->access == ACCESS_WRITE)
        return action->kind != ACTION_READ;
    /* A request that may write may read as well. */
    return action->kind == ACTION_READ || mode == MATCH_POSSIBLY;
}

bool action_rule_matches(const ActionRule *rule, const Action *action, const char *ref,
                         MatchMode mode)
{
    if (rule->repository)
        return mode == MATCH_SURELY ? grants_push(rule, action, ref)
                                    : forbids_push(rule, action, ref);
    return has_access(rule, action, mode) && has_path(rule, action, mode) &&
           has_method(rule, action->method, mode);
}

/* `path` is NULL for every path. */
static bool covers_path(const ActionRule *outer, const PathPattern *path)
{
    for (guint i = 0; outer->paths && i < outer->paths->len; i++)
        if (path ? path_pattern_covers(outer->paths->pdata[i], path)
                 : g_str_equal(path_pattern_text(outer->paths->pdata[i]), "/**"))
            return true;
    return !outer->paths;
}

/* `item` is one of the methods or refs of `inner`, or NULL if it lists none. */
static bool covers(const ActionRule *outer, const ActionRule *inner, const char *item,
                   const PathPattern *path)
{
    if (outer->repository)
        return inner->repository && path_pattern_covers(outer->repository, inner->repository) &&
               has_ref(outer, item ? item : "refs/*");
    if (!covers_path(outer, path))
        return false;
    if (outer->methods)
        return inner->methods && lists(outer->methods, item);
    return outer->access != ACCESS_READ || inner->access == ACCESS_READ ||
           (inner->methods && method_only_reads(item));
}

static bool cover_path(const GPtrArray *outers, const ActionRule *inner, const PathPattern *path)
{
    const GPtrArray *items = inner->repository ? inner->refs : inner->methods;
    for (guint i = 0; i < (items ? items->len : 1); i++) {
        guint at = 0;
        while (at < outers->len &&
               !covers(outers->pdata[at], inner, items ? items->pdata[i] : NULL, path))
            at++;
        if (at == outers->len)
            return false;
    }
    return true;
}

bool action_rules_cover(const GPtrArray *outers, const ActionRule *inner)
{
    if (inner->repository) {
        g_autofree char *text = path_pattern_below(path_pattern_text(inner->repository));
        g_autoptr(PathPattern) below = path_pattern_new(text, NULL);
        return cover_path(outers, inner, below);
    }
    for (guint i = 0; i < (inner->paths ? inner->paths->len : 1); i++)
        if (!cover_path(outers, inner, inner->paths ? inner->paths->pdata[i] : NULL))
            return false;
    return true;
}
