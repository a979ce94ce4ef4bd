/* How a client names an image in a registry: [host[:port]/]repository[:tag][@digest]. */
#pragma once

#include "model/template_reference.h"

#define DOCKER_HUB "docker.io"

typedef struct {
    char registry[264]; /* host and port, in lower case */
    char repository[264];
    char version[129]; /* the digest if there is one, else the tag */
} ImageReference;

bool image_reference_parse(const char *text, ImageReference *ret, GError **error);
/* As ImageReference.registry, from any way of writing one, such as https://index.docker.io/v1/. */
char *image_registry_name(const char *text);

/* An image's name as a template's. Docker Hub and `library/` are left out, as Docker shows names; a
 * slash becomes `..` and a port's colon `.-`, which no repository has; the digest sha256:X becomes
 * the tag sha256-X. So python:3.12 stays, and ghcr.io/acme/app:v1 is ghcr.io..acme..app:v1. */
bool image_reference_to_template(const ImageReference *image, TemplateReference *ret,
                                 GError **error);
/* The way back; NULL for a release with no tag, or a name that Docker would refuse. */
char *image_name_of_template(const TemplateReference *template);
