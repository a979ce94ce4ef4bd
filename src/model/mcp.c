#include "model/mcp.h"

bool mcp_is_request(const json_t *message)
{
    return json_get_string(message, "method") && json_object_get(message, "id");
}

const json_t *mcp_meta(const json_t *message)
{
    return json_object_get(json_object_get(message, "params"), "_meta");
}

json_t *mcp_failure(const json_t *message, int code, const char *text)
{
    return json_pack("{s:s, s:O?, s:{s:i, s:o}}", "jsonrpc", "2.0", "id",
                     json_object_get(message, "id"), "error", "code", code, "message",
                     json_text(text));
}
