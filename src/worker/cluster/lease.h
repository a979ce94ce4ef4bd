/* A worker in a cluster runs guests only while it has a lease. Without one it holds them paused,
 * whatever their state says, since they may be started elsewhere. On one host there is no lease. */
#pragma once

#include "rpc/rpc.h"

extern const RpcMethod lease_methods[];

/* From now on guests need a lease, which there is none of yet. Call it before adoption. */
void lease_require(void);
bool lease_is_required(void);
bool lease_start(GError **error);
bool lease_has_lapsed(void);
/* Gives it up, and returns once the guests are paused. */
void lease_surrender(void);
