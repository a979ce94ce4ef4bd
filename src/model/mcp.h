/* What the MCP server and its bridge to stdio agree on. */
#pragma once

#include "base/json.h"

#define MCP_MESSAGE_MAX ((size_t)8 << 20)
#define MCP_SESSION_HEADER "Mcp-Session-Id"
#define MCP_VERSION_HEADER "MCP-Protocol-Version"
/* In the `_meta` of each request of the stateless version. */
#define MCP_VERSION_META "io.modelcontextprotocol/protocolVersion"
/* JSON, read as a session begins: {create, secrets, sandboxes, keep, stateless}. */
#define MCP_SETTINGS_HEADER "Space-Settings"
/* The session's id again, in the `_meta` of the result of `initialize`. */
#define MCP_SESSION_META "space/session"

enum {
    MCP_PARSE_ERROR = -32700,
    MCP_INVALID_REQUEST = -32600,
    MCP_METHOD_NOT_FOUND = -32601,
    MCP_INVALID_PARAMS = -32602,
    MCP_INTERNAL_ERROR = -32603,
    MCP_HEADER_MISMATCH = -32020,
    MCP_UNSUPPORTED_VERSION = -32022,
};

/* True for a message that wants an answer. */
bool mcp_is_request(const json_t *message);
/* The `_meta` of its parameters, or NULL. */
const json_t *mcp_meta(const json_t *message);
/* The answer that refuses `message`, which may be NULL. */
json_t *mcp_failure(const json_t *message, int code, const char *text);
