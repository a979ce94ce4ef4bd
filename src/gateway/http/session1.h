/* A connection on which the guest speaks HTTP/1.1: one request after another. */
#pragma once

#include "gateway/http/forward.h"

typedef struct Session1 Session1;

/* Borrows `forwarder`. */
Session1 *session1_new(Forwarder *forwarder);
void session1_free(Session1 *session);
/* Returns false once the connection is over. */
bool session1_advance(Session1 *session);
