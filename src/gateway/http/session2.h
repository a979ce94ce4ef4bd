/* A connection on which the guest speaks HTTP/2: many requests at once, each decided by itself. */
#pragma once

#include "gateway/http/forward.h"

typedef struct Session2 Session2;

/* Borrows `forwarder`. */
Session2 *session2_new(Forwarder *forwarder);
void session2_free(Session2 *session);
/* Returns false once the connection is over. */
bool session2_advance(Session2 *session);
