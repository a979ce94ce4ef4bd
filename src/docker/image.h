/* Docker's images as templates. An image is a release, and its id is the release's digest. The name
 * python:3.12 is the tag 3.12 of the template python; model/template/image_reference.h has the
 * rule. An image with names in several repositories is a release of each of those templates. */
#pragma once

#include "client/client.h"
#include "model/template/image_config.h"

/* An image under one of its names, or under none. */
typedef struct {
    json_t *json;          /* owns the rest */
    const char *id;        /* as a sandbox's template_digest has it */
    const char *reference; /* TEMPLATE@DIGEST, for a create */
    const char *name;      /* REPOSITORY:TAG or REPOSITORY@DIGEST; may be NULL */
    const char *template;
    const char *tag;        /* may be NULL */
    const char *release_id; /* NULL if the template is built in */
    bool is_dockers;        /* the adapter made the template, so it may change it */
    const char *built_at;
    int64_t size;
    const char *user, *workdir; /* may be NULL */
    json_t *env;                /* an object; may be NULL */
    ImageConfig config;
} DockerImage;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DockerImage, codec_free)

/* By name, id or the start of an id. None is ERROR_NOT_FOUND, in Docker's words. */
DockerImage *image_find(Client *client, const char *text, GError **error);
/* The images whose id starts so, or all for NULL, newest first. Each is a GPtrArray of DockerImage,
 * with one for each tag and for each release that has none. */
GPtrArray *image_list(Client *client, const char *id_start, GError **error);
/* The `Config` of Docker's API. */
json_t *image_docker_config(const DockerImage *image);

/* In the form of DockerImage.name. What Docker would refuse is ERROR_INVALID. */
char *image_name_normalize(const char *text, GError **error);
/* Gives a release, which `reference` names as the native API does, a name of Docker's. */
bool image_add_name(Client *client, const char *reference, const char *name, GError **error);
/* For an image that is not `is_dockers`. Returns false. */
bool image_fail_native(const DockerImage *image, GError **error);
/* Keeps the `latest` of a template from image_template_new as an image with no name. */
bool image_add_nameless(Client *client, const char *template, GError **error);
bool image_untag(Client *client, const DockerImage *image, GError **error);
/* Deletes the release from that one template, and the template if that is then empty.
 */
bool image_delete(Client *client, const DockerImage *image, GError **error);

/* Gives the `latest` of that template the settings in `oci`, a `Config` of Docker's API, and then
 * applies `changes`: lines of a Dockerfile such as CMD and ENV, or NULL. Returns its new id. */
char *image_amend(Client *client, const char *template, const json_t *oci, const char *changes,
                  GError **error);

/* Makes a template in which an image can be made before it has a name. Returns the template's. */
char *image_template_new(Client *client, GError **error);
