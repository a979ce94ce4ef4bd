#include "control/egress/network.h"
#include "api/native/etag.h"
#include "control/egress/authority.h"

static bool get_policy(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    auto_json json_t *document = sandbox ? network_document_of(sandbox, error) : NULL;
    if (!document)
        return false;
    g_autofree char *etag = etag_of(document);
    http_header_set(call->http->response, "ETag", etag);
    const char *known = http_header_get(call->http->request, "If-None-Match");
    if (!known || !etag_is_listed(known, etag))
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
