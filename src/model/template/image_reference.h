/* How a client names an image in a registry: [host[:port]/]repository[:tag][@digest]. */
#pragma once

#include "base/error.h"

#define DOCKER_HUB "docker.io"

typedef struct {
    char registry[264]; /* host and port, in lower case */
    char repository[264];
    char version[129]; /* the digest if there is one, else the tag */
} ImageReference;

bool image_reference_parse(const char *text, ImageReference *ret, GError **error);
