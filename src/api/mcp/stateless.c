#include "api/mcp/stateless.h"

#include "control/workspace/workspace.h"
#include "model/mcp.h"

#include <string.h>

#define CAPABILITIES_META "io.modelcontextprotocol/clientCapabilities"
#define SERVER_META "io.modelcontextprotocol/serverInfo"
#define CACHE_MS 300000

bool stateless_is_spoken(const HttpHead *head, const json_t *message)
{
    return json_object_get(mcp_meta(message), MCP_VERSION_META) ||
           g_strcmp0(http_header_get(head, MCP_VERSION_HEADER), STATELESS_VERSION) == 0;
}

/* Every tool's name is plain ASCII, so a client has no cause to encode one. */
static const char *find_mismatch(const HttpHead *head, const json_t *request, const char *version)
{
    const char *method = json_get_string(request, "method");
    const char *tool = json_get_string(json_object_get(request, "params"), "name");
    if (g_strcmp0(http_header_get(head, MCP_VERSION_HEADER), version) != 0)
        return MCP_VERSION_HEADER " differs from the version in `_meta`";
    if (g_strcmp0(http_header_get(head, "Mcp-Method"), method) != 0)
        return "Mcp-Method differs from `method`";
    if (g_str_equal(method, "tools/call") &&
        g_strcmp0(http_header_get(head, "Mcp-Name"), tool) != 0)
        return "Mcp-Name differs from the tool's name";
    return NULL;
}

json_t *stateless_check(const HttpHead *head, const json_t *request)
{
    const char *version = json_get_string(mcp_meta(request), MCP_VERSION_META);
    if (!version || !json_is_object(json_object_get(mcp_meta(request), CAPABILITIES_META)))
        return mcp_failure(request, MCP_INVALID_PARAMS,
                           "`_meta` needs " MCP_VERSION_META " and " CAPABILITIES_META);
    const char *mismatch = head ? find_mismatch(head, request, version) : NULL;
    if (mismatch)
        return mcp_failure(request, MCP_HEADER_MISMATCH, mismatch);
    if (g_str_equal(version, STATELESS_VERSION))
        return NULL;
    json_t *refusal = mcp_failure(request, MCP_UNSUPPORTED_VERSION,
                                  "without `initialize`, this server speaks " STATELESS_VERSION);
    json_object_set_new(
        json_object_get(refusal, "error"), "data",
        json_pack("{s:[s], s:s}", "supported", STATELESS_VERSION, "requested", version));
    return refusal;
}

void stateless_complete(json_t *result, bool is_cacheable)
{
    json_object_update_new(result,
                           json_pack("{s:s, s:{s:{s:s, s:s}}}", "resultType", "complete", "_meta",
                                     SERVER_META, "name", "space", "version", SPACE_VERSION));
    if (is_cacheable)
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", CACHE_MS, "cacheScope", "private"));
}

/* Keyed, since the id is shown in a label and the settings may hold secrets. */
char *stateless_workspace_id(const char *api_key, const char *settings)
{
    g_autofree char *hex = g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)api_key,
                                                     strlen(api_key), settings ?: "", -1);
    return g_strdup_printf(WORKSPACE_PREFIX "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12,
                           hex + 16, hex + 20);
}
