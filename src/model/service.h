/* A service: a command that a sandbox's agent keeps running. The store holds a sandbox's services,
 * and a release's, as an array of what service_spec_codec writes. */
#pragma once

#include "base/clock.h"
#include "model/fields.h"
#include "model/template/image_config.h"
#include "wire/service.h"

#define SERVICE_STOP_TIMEOUT_MAX MINUTES(10)
#define SERVICE_READY_TIMEOUT MINUTES(10)
/* The service that a template's start command is. */
#define SERVICE_START "start"

/* As in Docker. */
typedef struct {
    json_t *command; /* NULL for none */
    int64_t interval, timeout, start_period, start_interval;
    int64_t retries;
} HealthCheck;

/* Its members are borrowed. What is 0 or NULL was not given; service_spec_at fills in defaults. */
typedef struct {
    const char *name;
    const char *revision; /* a guest replaces a service that runs with another one */
    json_t *command, *env;
    const char *user, *cwd;
    bool has_stdin, awaits_reader;
    int64_t columns, rows;
    bool is_image_command; /* until service_apply_image */
    const char *restart;
    int64_t max_restarts, stop_signal, stop_timeout;
    json_t *ready_command;
    HealthCheck health_check;
} ServiceSpec;

extern const Codec service_spec_codec;

/* From the native API's form to the stored one. The second takes an array, or NULL. */
json_t *service_read(const json_t *json, GError **error);
json_t *services_read(const json_t *array, GError **error);
/* The limits on all of a sandbox's or a release's together. */
bool services_check_size(const json_t *services, GError **error);

ServiceSpec service_spec_at(const json_t *services, size_t index);
/* Its index, or -1. */
int services_find(const json_t *services, const char *name);
/* Each of `others` takes the place of the one with its name, or is added. */
void services_merge(json_t *services, const json_t *others);
void service_set_revision(json_t *service, const char *revision);
RestartPolicy service_restart_policy(const ServiceSpec *spec);

/* If the service is to run its image's command, spells that out. */
bool service_apply_image(json_t *service, const ImageConfig *image, GError **error);
/* Each may be NULL. Without `start` it only runs the ready command. */
json_t *service_of_start_command(const char *start, const char *ready, const json_t *shell,
                                 const char *workdir);

/* Such as TERM, SIGTERM or 15. */
bool signal_parse(const char *text, int64_t *ret, GError **error);
