/* A pull or a build, as a build of the native API. Each runs in a template of its own, which gives
 * the result its names and is then deleted. So one that fails leaves nothing, and a build can start
 * from an earlier image of the repository that it is for. */
#pragma once

#include "client/template/build.h"
#include "docker/call.h"

typedef struct {
    const json_t *request;
    const char *const *names; /* Docker's, NULL-terminated; there may be none */
    BuildWatcher watcher;     /* may be NULL; gets no NULL message */
    void *data;
} BuildJob;

/* Returns the image's id. If Docker's client disconnects, the build is canceled. */
char *build_job_perform(DockerCall *call, const BuildJob *job, GError **error);
/* Only the last part: `template` is from image_template_new, and its `latest` is the image. */
bool build_job_name(Client *client, const char *template, const char *const *names, GError **error);
/* Ends a stream of JSON lines, with `failure` as its last if that is not NULL. A failure before the
 * first line is passed on, for a status of its own. Takes `failure`. */
bool build_job_end_stream(DockerCall *call, GError *failure, GError **error);

/* The JSON object in a header such as X-Registry-Auth; empty if the header is absent or unreadable.
 */
json_t *build_job_read_header(const DockerCall *call, const char *name);
