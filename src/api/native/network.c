#include "api/native/network.h"

#include "control/egress/authority.h"
#include "control/egress/network.h"

#include <string.h>

static char *etag_of(const json_t *document)
{
    g_autofree char *text = json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    return g_strdup_printf("\"%.32s\"", hash);
}

static bool lists_etag(const char *header, const char *etag)
{
    return g_str_equal(header, "*") || strstr(header, etag);
}

bool network_check_if_match(const ApiCall *call, const Sandbox *sandbox, GError **error)
{
    const char *expected = http_header_get(call->http->request, "If-Match");
    if (!expected)
        return true;
    g_autoptr(Sandbox) locked = sandbox_lock(sandbox->id, error);
    auto_json json_t *document = locked ? network_document_of(locked, error) : NULL;
    g_autoptr(GPtrArray) pending = document ? operation_list_pending(sandbox->id, error) : NULL;
    if (!pending)
        return false;
    g_autofree char *etag = etag_of(document);
    bool is_current = lists_etag(expected, etag);
    for (guint i = 0; i < pending->len; i++)
        if (((const Operation *)pending->pdata[i])->params.network_policy)
            is_current = false;
    if (!is_current) {
        error_set(error, ERROR_PRECONDITION, "the network policy has changed since it was read");
        error_add_detail(error, "header", "If-Match");
    }
    return is_current;
}

static bool get_policy(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    auto_json json_t *document = sandbox ? network_document_of(sandbox, error) : NULL;
    if (!document)
        return false;
    g_autofree char *etag = etag_of(document);
    http_header_set(call->http->response, "ETag", etag);
    const char *known = http_header_get(call->http->request, "If-None-Match");
    if (!known || !lists_etag(known, etag))
        return api_respond(call, 200, g_steal_pointer(&document));
    http_respond(call->http, 304, NULL, NULL, 0);
    return true;
}

static bool get_profiles(ApiCall *call, G_GNUC_UNUSED GError **error)
{
    return api_respond(call, 200,
                       json_pack("{s:o, s:o}", "profiles", json_deep_copy(network_profiles()),
                                 "ceiling", destinations_to_json(network_ceiling())));
}

static bool get_root(ApiCall *call, G_GNUC_UNUSED GError **error)
{
    return api_respond(call, 200, json_pack("{s:s}", "certificate_pem", authority_pem()));
}

const Route network_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/network-policy", get_policy, ROLE_VIEWER},
    {"GET", "/v1/network-profiles", get_profiles, ROLE_VIEWER},
    {"GET", "/v1/egress-ca", get_root, ROLE_VIEWER},
    {0},
};
