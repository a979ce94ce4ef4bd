/* Seeing a build through. */
#pragma once

#include "client/template/build.h"

/* Makes the template if need be, starts the build, shows its log on stderr, and returns the build
 * once it has succeeded. An interrupt cancels it. */
json_t *build_job_run(Client *client, const char *name, const json_t *request, GError **error);
/* Only the last part. */
json_t *build_job_follow(Client *client, const char *name, const char *id, GError **error);

/* A request's `recipe` and `registry_credentials` for a registry reference or an archive. */
json_t *build_job_request_for_image(Client *client, const char *image, GError **error);
/* The name of the template that holds the image, which is built on first use. */
char *build_job_template_for_image(Client *client, const char *image, GError **error);
