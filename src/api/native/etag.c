#include "api/native/etag.h"

#include "control/egress/network.h"
#include "control/operation/operation.h"

#include <string.h>

char *etag_of(const json_t *json)
{
    g_autofree char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    return g_strdup_printf("\"%.32s\"", hash);
}

char *etag_of_settings(const Sandbox *sandbox)
{
    const SandboxSpec *spec = &sandbox->spec;
    auto_json json_t *settings =
        json_pack("[O?, o, o, I]", spec->metadata, idle_policy_to_json(spec->idle_policy),
                  shape_to_json(spec->resources), (json_int_t)sandbox->network_revision);
    return etag_of(settings);
}

bool etag_is_listed(const char *header, const char *etag)
{
    return g_str_equal(header, "*") || strstr(header, etag);
}

bool etag_check_if_match(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    const char *expected = http_header_get(call->http->request, "If-Match");
    if (!expected)
        return true;
    g_autoptr(Sandbox) locked = sandbox_lock(sandbox->id, error);
    auto_json json_t *document = locked ? network_document_of(locked, error) : NULL;
    g_autoptr(GPtrArray) pending = document ? operation_list_pending(sandbox->id, error) : NULL;
    if (!pending)
        return false;
    g_autofree char *of_policy = etag_of(document);
    g_autofree char *of_settings = etag_of_settings(locked);
    bool has_policy = etag_is_listed(expected, of_policy);
    bool has_settings = etag_is_listed(expected, of_settings);
    for (guint i = 0; i < pending->len; i++) {
        const Operation *operation = pending->pdata[i];
        has_policy = has_policy && !operation->params.network_policy;
        has_settings =
            has_settings && (operation->verb != VERB_UPDATE || operation->params.is_move);
    }
    if (has_policy || has_settings)
        return true;
    error_set(error, ERROR_PRECONDITION,
              "the sandbox's settings or network policy have changed since they were read");
    error_add_detail(error, "header", "If-Match");
    return false;
}
