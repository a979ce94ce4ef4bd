/* The connections on which api replicas wait for the dialer's calls (rpc/egress_methods.h). */
#pragma once

#include "base/json.h"
#include "base/stream.h"

/* Takes `fd`. */
void api_link_add(int fd);
/* Takes `params`. With no api to be had in a few seconds, it is ERROR_UNAVAILABLE. The calls that
 * share a `turn` go one at a time, so that no sandbox can occupy more than one connection. */
json_t *api_link_call(GMutex *turn, const char *method, json_t *params, GError **error);
/* The same for a call that, if it succeeds, gives the caller its connection. */
json_t *api_link_take(GMutex *turn, const char *method, json_t *params, Stream **ret_connection,
                      GError **error);
