/* What an image says about running it, besides its variables, user and working directory. The store
 * and the native API hold it in the form that the codec writes. */
#pragma once

#include "base/codec.h"

/* A number that is 0 was not given, and stands for Docker's default. */
typedef struct {
    json_t *test; /* ["CMD", program, ...], ["CMD-SHELL", command] or ["NONE"]; NULL for none */
    int64_t interval_ms, timeout_ms, start_period_ms, start_interval_ms;
    int64_t retries;
} ImageHealthCheck;

/* Each member is borrowed, and NULL if the image has none. The arrays hold strings. */
typedef struct {
    json_t *entrypoint, *cmd; /* the image's command is the two joined; a shell is spelled out */
    ImageHealthCheck health_check;
    json_t *exposed_ports;   /* such as "80/tcp" */
    json_t *volumes;         /* paths */
    const char *stop_signal; /* as written, such as "SIGQUIT", "QUIT" or "3" */
    json_t *labels;          /* an object of strings */
    json_t *on_build;        /* instructions that a build runs after its FROM */
} ImageConfig;

extern const Codec image_config_codec;
/* NULL gives an empty one. */
ImageConfig image_config_decode(const json_t *json);
bool image_config_check_size(const json_t *json, GError **error);

/* From and to the `config` of an OCI image, which is also the `Config` of Docker's API: Entrypoint,
 * Cmd, Healthcheck and so on. The first returns the codec's form, and passes over members of the
 * wrong type. */
json_t *image_config_from_oci(const json_t *oci);
json_t *image_config_to_oci(const ImageConfig *config);
/* That member, if it is an array of strings that is not empty; else NULL. Borrowed. */
json_t *image_config_words(const json_t *oci, const char *key);
