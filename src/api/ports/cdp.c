#include "api/ports/cdp.h"

#include "base/json.h"

#include <string.h>

bool cdp_is_discovery(const char *path)
{
    static const char *const paths[] = {"/json", "/json/list", "/json/version", "/json/new", NULL};
    size_t length = strcspn(path, "?");
    g_autofree char *bare = g_strndup(path, length - (length > 1 && path[length - 1] == '/'));
    return g_strv_contains(paths, bare);
}

/* In the member `key`, replaces `marker` and the host after it. */
static void move_url(json_t *target, const char *key, const char *marker, const char *replacement)
{
    const char *url = json_get_string(target, key);
    const char *found = url ? strstr(url, marker) : NULL;
    if (!found)
        return;
    const char *path = strchrnul(found + strlen(marker), '/');
    json_object_set_new(target, key,
                        json_sprintf("%.*s%s%s", (int)(found - url), url, replacement, path));
}

static void rewrite_target(json_t *target, const char *base, bool is_secure)
{
    g_autofree char *url = g_strconcat(is_secure ? "wss://" : "ws://", base, NULL);
    g_autofree char *parameter = g_strconcat(is_secure ? "wss=" : "ws=", base, NULL);
    move_url(target, "webSocketDebuggerUrl", "ws://", url);
    move_url(target, "devtoolsFrontendUrl", "ws=", parameter);
    move_url(target, "devtoolsFrontendUrlCompat", "ws=", parameter);
}

void cdp_rewrite(const GString *document, const char *base, bool is_secure, GString *out)
{
    auto_json json_t *root = json_parse_untrusted(document->str, document->len, NULL);
    if (!root) {
        g_string_append_len(out, document->str, (gssize)document->len);
        return;
    }
    rewrite_target(root, base, is_secure);
    for (size_t i = 0; i < json_array_size(root); i++)
        rewrite_target(json_array_get(root, i), base, is_secure);
    g_autofree char *text = json_format(root);
    g_string_append(out, text);
}
