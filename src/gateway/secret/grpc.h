/* Masks the messages of a gRPC reply. A mask holds back what could be the start of a secret, but a
 * call may wait for the end of a message, so there it lets go. */
#pragma once

#include "gateway/net/cursor.h"
#include "gateway/secret/mask.h"

typedef struct GrpcMask GrpcMask;

/* Borrows `stream`. `coding` is the reply's grpc-encoding, or NULL. */
GrpcMask *grpc_mask_new(MaskStream *stream, const char *coding);
void grpc_mask_free(GrpcMask *grpc);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GrpcMask, grpc_mask_free)

/* Reads some of `input`, and appends what the guest gets. A compressed message comes out plain. */
bool grpc_mask_step(GrpcMask *grpc, Cursor *input, GString *out, GError **error);
/* Fails in the middle of a message. */
bool grpc_mask_finish(const GrpcMask *grpc, GError **error);

/* Masks within the Base64 of a `-bin` field. Returns NULL if there is nothing to mask. */
char *grpc_mask_binary_field(const Mask *mask, const char *value);
