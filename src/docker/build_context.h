/* The body of POST /build: a tar archive, plain or gzipped, that holds the Dockerfile too. */
#pragma once

#include "client/template/spool.h"
#include "docker/call.h"

/* Any request's body. */
Spool *build_context_spool_body(DockerCall *call, GError **error);
/* Uploads it, and returns its digest. *ret_dockerfile gets the bytes of the member `dockerfile`;
 * NULL stands for the usual names. */
char *build_context_receive(DockerCall *call, const char *dockerfile, GBytes **ret_dockerfile,
                            GError **error);
