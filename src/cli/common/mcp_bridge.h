#pragma once

#include "client/client.h"

/* Passes MCP messages between stdio and the server's /mcp until the input ends or a signal comes,
 * and then ends the session. `settings` is the value of the header that configures it. */
bool mcp_bridge_run(const Client *client, const char *settings, GError **error);
