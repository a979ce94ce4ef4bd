/* The gateway of one VM. It starts ahead, denying everything, and is told later whom it serves.
 * If it dies, nothing gets out, and another takes its place. */
#pragma once

#include "base/json.h"

/* The table of synthetic names, in a sandbox's or a snapshot's folder. The worker only copies it.
 */
#define GATEWAY_NAMES_FILE "names"
/* After its VM's name, the name of its jail. */
#define GATEWAY_JAIL_SUFFIX "-gateway"

typedef struct Gateway Gateway;

/* Makes the bundle that gateways run from. */
bool gateways_prepare(GError **error);

/* Both borrow `network_fd` until gateway_free. Adopting starts one if it is gone. */
Gateway *gateway_start(const char *vm_name, int network_fd, GError **error);
Gateway *gateway_adopt(const char *vm_name, int network_fd);
void gateway_free(Gateway *gateway);

/* Keeps its log in `folder`, and from now on replaces it if it dies. */
bool gateway_watch(Gateway *gateway, const char *folder, GError **error);
/* When this returns, `policy` (NULL denies all) is in force, or else the gateway is dead. */
bool gateway_configure(Gateway *gateway, const char *sandbox_id, const char *folder, json_t *policy,
                       GError **error);
/* As sandbox.network_stats; `gateway` may be NULL. */
json_t *gateway_stats(const Gateway *gateway, GError **error);
