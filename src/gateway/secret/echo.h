/* Keeps the secrets that a connection has carried out of the responses on it. */
#pragma once

#include "gateway/secret/decoder.h"
#include "gateway/secret/grpc.h"
#include "gateway/secret/range.h"
#include "http/proxy.h"

/* For one exchange. Starts as zeros. */
typedef struct {
    const Mask *mask;
    MaskStream *stream;
    RangeCut range;
    bool is_tunnel, asks_grpc;
    Decoder *decoder; /* NULL unless the response is compressed */
    GrpcMask *grpc;   /* NULL unless the response is gRPC's too */
} EchoGuard;

/* Makes `request` ask for a response that can be searched, and has `proxy` mask that response or
 * refuse it. `guard` must last as long as `proxy` is used. */
void echo_guard(EchoGuard *guard, const Mask *mask, HttpHead *request, HttpProxy *proxy);
void echo_guard_clear(EchoGuard *guard);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(EchoGuard, echo_guard_clear)
