#include "model/network/need.h"

#include "model/network/override.h"

#include <string.h>

#define SHELL_PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.,:/@%+="

static const char *const kind_names[] = {
    [NEED_CONNECT] = "connect", [NEED_READ] = "read", [NEED_WRITE] = "write",
    [NEED_UPLOAD] = "upload",   [NEED_PUSH] = "push",
};

const char *need_kind_name(NeedKind kind)
{
    return kind_names[kind];
}

Need need_from_json(const json_t *json)
{
    Need need = {.host = json_get_string(json, "host"),
                 .port = (int)CLAMP(json_get_int(json, "port"), 0, UINT16_MAX),
                 .method = json_get_string(json, "method"),
                 .path = json_get_string(json, "path"),
                 .refs = json_get_string(json, "refs")};
    /* No rule for a name covers UDP. */
    if (!need.host || g_strcmp0(json_get_string(json, "protocol"), "udp") == 0)
        need.host = json_get_string(json, "address");
    for (NeedKind kind = NEED_READ; kind <= NEED_PUSH; kind++)
        if (g_strcmp0(json_get_string(json, "action"), kind_names[kind]) == 0)
            need.kind = kind;
    return need;
}

static json_t *optional_text(const char *text)
{
    return text && text[0] ? json_text(text) : NULL;
}

json_t *need_to_json(const Need *need)
{
    return json_pack("{s:s, s:o*, s:o*, s:o*, s:o*, s:o*}", "action", kind_names[need->kind],
                     "host", optional_text(need->host), "port",
                     need->port ? json_integer(need->port) : NULL, "method",
                     optional_text(need->method), "path", optional_text(need->path), "refs",
                     optional_text(need->refs));
}

static char *format_place(const char *host, int port)
{
    if (!port)
        return g_strdup(host);
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
}

static Destination *plain_host(const Need *need)
{
    g_autofree char *text = need->host ? format_place(need->host, need->port) : NULL;
    g_autoptr(Destination) host = text ? destination_from_text(text, NULL) : NULL;
    if (!host || host->kind == DESTINATION_WILDCARD || host->kind == DESTINATION_CIDR)
        return NULL;
    if (host->pattern && port_is_web(need->port))
        host->port_count = 0;
    return g_steal_pointer(&host);
}

/* Of its first `size` bytes. A comma would part the values of an option. */
static char *pattern_for(const char *path, size_t size)
{
    g_autoptr(GString) text = g_string_new_len(path, (gssize)MIN(size, NEED_TEXT_SIZE));
    /* The record may have cut it short, and the `;` makes its last segment give way to `**`. */
    if (size >= NEED_TEXT_SIZE)
        g_string_append_c(text, ';');
    g_string_replace(text, ",", "%2C", 0);
    return path_pattern_for(text->str);
}

static json_t *path_limit(const Need *need)
{
    g_autofree char *pattern = pattern_for(need->path, strlen(need->path));
    if (need->kind == NEED_READ)
        return json_pack("{s:s, s:[o]}", "access", "read", "paths", json_text(pattern));
    /* No list of methods grants a GET with a body, and an upload counts as several. */
    bool has_method = need->kind != NEED_UPLOAD && need->method && method_is_valid(need->method) &&
                      !method_only_reads(need->method);
    return json_pack("{s:o*, s:[o]}", "methods", has_method ? json_pack("[s]", need->method) : NULL,
                     "paths", json_text(pattern));
}

static json_t *push_limit(const Need *need)
{
    size_t size = action_find_repository(need->path);
    g_autofree char *repository = pattern_for(need->path, size);
    if (size == 0 || strpbrk(repository, "*:"))
        return path_limit(need);
    /* A rule with no refs would grant far more than LFS needs. */
    if (strstr(need->path + size, "lfs/")) {
        g_autofree char *below = g_strconcat(
            repository, g_str_has_prefix(need->path + size, "/info/") ? "/info/lfs" : "/gitlab-lfs",
            "/**", NULL);
        return json_pack("{s:[o]}", "paths", json_text(below));
    }
    g_auto(GStrv) names = g_strsplit(need->refs ? need->refs : "", " ", -1);
    json_t *refs = names[0] ? json_array() : NULL;
    for (char **name = names; *name; name++)
        json_array_append_new(refs,
                              git_ref_is_valid(*name, false) ? json_text(*name) : json_null());
    return json_pack("{s:{s:o, s:o*}}", "push", "repository", json_text(repository), "refs", refs);
}

static json_t *limit_for(const Need *need, bool is_exact)
{
    if (need->kind == NEED_READ && !(is_exact && need->path))
        return json_pack("{s:s}", "access", "read");
    if (need->kind == NEED_CONNECT || !need->path)
        return json_object();
    return need->kind == NEED_PUSH ? push_limit(need) : path_limit(need);
}

Destination *need_destination(const Need *need, bool is_exact)
{
    g_autoptr(Destination) host = plain_host(need);
    if (!host || !host->pattern)
        return g_steal_pointer(&host);
    auto_json json_t *json = destination_to_json(host);
    json_object_update_new(json, limit_for(need, is_exact));
    return destination_from_json(json, NULL);
}

static const char *add_limit(GString *value, const ActionRule *limit)
{
    if (!limit)
        return "--allow";
    if (limit->paths)
        g_string_append(value, path_pattern_text(limit->paths->pdata[0]));
    if (!limit->repository)
        return limit->access == ACCESS_READ ? "--allow-read" : "--allow";
    g_string_append(value, path_pattern_text(limit->repository));
    for (guint i = 0; limit->refs && i < limit->refs->len; i++) {
        const char *ref = limit->refs->pdata[i];
        if (g_str_has_prefix(ref, "refs/heads/") && !g_str_has_prefix(ref, "refs/heads/refs/"))
            ref += strlen("refs/heads/");
        g_string_append_printf(value, "%c%s", i == 0 ? ':' : ',', ref);
    }
    return "--allow-push";
}

char *need_option_value(const Need *need, const char **ret_option)
{
    g_autoptr(Destination) host = plain_host(need);
    g_autoptr(Destination) rule = need_destination(need, false);
    if (!rule || (need->refs && strchr(need->refs, ',')))
        return NULL;
    g_autofree char *host_text = destination_to_text(host);
    GString *value = g_string_new(host_text);
    *ret_option = add_limit(value, rule->limit);
    return g_string_free(value, FALSE);
}

char *need_format_option(const char *option, const char *value)
{
    if (!value)
        return NULL;
    g_autofree char *quoted = value[strspn(value, SHELL_PLAIN)] ? g_shell_quote(value) : NULL;
    return g_strconcat(option, " ", quoted ? quoted : value, NULL);
}

char *need_option(const Need *need)
{
    const char *option = NULL;
    g_autofree char *value = need_option_value(need, &option);
    return need_format_option(option, value);
}

char *need_describe(const Need *need)
{
    bool is_request = need->kind != NEED_CONNECT;
    g_autofree char *place = format_place(need->host ? need->host : "-",
                                          is_request && need->port == 443 ? 0 : need->port);
    if (!is_request)
        return g_steal_pointer(&place);
    if (!need->method || !need->path)
        return g_strconcat(kind_names[need->kind], " ", place, NULL);
    if (need->kind == NEED_PUSH && need->refs && need->refs[0])
        return g_strdup_printf("push %s to %s%.*s", need->refs, place,
                               (int)action_find_repository(need->path), need->path);
    return g_strconcat(need->method, " ", place, need->path, NULL);
}
