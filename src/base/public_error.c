#include "base/public_error.h"

#include "base/json.h"
#include "base/log.h"

static const char *const code_names[] = {
    [ERROR_INTERNAL] = "internal",
    [ERROR_INVALID] = "invalid",
    [ERROR_SHAPE] = "shape",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_UNAUTHORIZED] = "unauthorized",
    [ERROR_FORBIDDEN] = "forbidden",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_IDEMPOTENCY_CONFLICT] = "idempotency_conflict",
    [ERROR_PRECONDITION] = "precondition",
    [ERROR_QUOTA] = "quota",
    [ERROR_RATE_LIMITED] = "rate_limited",
    [ERROR_CAPACITY] = "capacity",
    [ERROR_UNAVAILABLE] = "unavailable",
    [ERROR_TIMEOUT] = "timeout",
    [ERROR_CLOSED] = "closed",
    [ERROR_PROTOCOL] = "protocol",
};

static GRegex *host_folders;

void error_hide_state_dir(const char *path)
{
    g_autofree char *escaped = g_regex_escape_string(path, -1);
    /* The other two are the ways to a jail's files and to its cgroups. */
    g_autofree char *pattern = g_strdup_printf(
        "(%s(?=/(pool|api|run)\\b)|/proc/self/fd/\\d+|/sys/fs/cgroup(/[\\w,]+)?/space)"
        "(/[\\w.:-]+)*/",
        escaped);
    host_folders = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
}

json_t *error_public_message(const GError *error)
{
    g_autofree char *shown =
        host_folders ? g_regex_replace_literal(host_folders, error->message, -1, 0, "", 0, NULL)
                     : NULL;
    if (shown && !g_str_equal(shown, error->message))
        log_info("%s", error->message);
    return json_text(shown ? shown : error->message);
}

json_t *error_to_json(const GError *error)
{
    return json_pack("{s:s, s:o, s:O*}", "code", code_names[error_code(error)], "message",
                     error_public_message(error), "details", error_details(error));
}

void error_set_from_json(GError **error, const json_t *json)
{
    ErrorCode code = ERROR_INTERNAL;
    for (size_t i = 0; i < G_N_ELEMENTS(code_names); i++)
        if (g_strcmp0(code_names[i], json_get_string(json, "code")) == 0)
            code = (ErrorCode)i;
    const char *message = json_get_string(json, "message");
    error_set(error, code, "%s", message ? message : "the peer gave no reason");

    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (json_object_get(json, "details"), key, value)
        if (json_is_string(value))
            error_add_detail(error, key, json_string_value(value));
}
