/* The deployment's root CA, in the places where the guest's tools look for authorities. */
#pragma once

#include "agent/connection.h"

void serve_trust(Connection *connection, Frame *request);
/* Takes it out again, so that a disk which becomes an image trusts no deployment. */
void trust_remove(void);
