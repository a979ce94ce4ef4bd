/* The operator's HTTP proxy, through which sandboxes' traffic and image pulls leave the host. */
#pragma once

#include "base/config.h"

typedef struct {
    char *origin;        /* http://HOST:PORT/, or NULL if there is no proxy */
    char *authorization; /* the value of Proxy-Authorization, or NULL */
    bool resolves_names;
} UpstreamProxy;

extern const Setting upstream_proxy_settings[];

/* Reads those, before any thread starts. */
bool upstream_proxy_load(GError **error);
const UpstreamProxy *upstream_proxy(void);
