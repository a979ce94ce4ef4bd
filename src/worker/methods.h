/* The handlers of the methods in src/rpc. */
#pragma once

#include "rpc/rpc.h"
#include "worker/sandbox/sandbox.h"

/* The context of every call. */
typedef struct {
    char *node_id;
    char *seed_image;
} Node;

extern const RpcMethod node_methods[];
extern const RpcMethod sandbox_methods[];
extern const RpcMethod image_methods[];
extern const RpcMethod lease_methods[];

/* node.info's result. */
json_t *node_describe(const Node *node);
