/* What a container was created with. It never changes, so all threads share it. */
#pragma once

#include "base/codec.h"
#include "docker/image.h"

/* Strings that are not set are empty; the JSON members may be JSON null. */
typedef struct {
    const char *image, *user, *workdir, *hostname, *stop_signal;
    json_t *entrypoint, *cmd, *env, *labels, *exposed_ports, *volumes, *health_check;
    json_t *stop_timeout; /* seconds; negative for no limit */
    bool has_terminal, has_stdin, closes_stdin, is_network_disabled;
} ContainerConfig;

typedef struct {
    const char *name;
    int64_t max_retries;
} HostRestart;

typedef struct {
    const char *network_mode;
    json_t *binds, *mounts, *tmpfs, *volumes_from, *port_bindings, *extra_hosts, *sysctls;
    HostRestart restart;
    bool removes_itself, publishes_all;
    int64_t memory, nano_cpus, cpu_quota, cpu_period;
} HostConfig;

typedef struct {
    json_t *stored;                  /* owns the rest */
    json_t *config_json, *host_json; /* as Docker shows them */
    ContainerConfig config;
    HostConfig host;
    const char *image_id;
    int64_t created_at;
    json_t *mounts; /* see mounts.h; the create fills it before the spec is shared */
} ContainerSpec;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ContainerSpec, codec_free)

/* Joins the body of a create with the image's settings, as Docker does. It refuses what a sandbox
 * cannot do, and adds to the array `warnings` what will have no effect. */
ContainerSpec *spec_from_request(const json_t *body, const DockerImage *image, json_t *warnings,
                                 GError **error);
/* From what `stored` was, which it takes. */
ContainerSpec *spec_from_stored(json_t *stored, GError **error);

/* The entrypoint and the command, joined. */
json_t *spec_command(const ContainerSpec *spec);
const char *spec_user(const ContainerSpec *spec);
const char *spec_workdir(const ContainerSpec *spec);
/* As the native API takes them. `defaults` may be NULL. */
json_t *spec_resources(const ContainerSpec *spec, const json_t *defaults);
/* The definition of the service that is the main process. */
json_t *spec_service(const ContainerSpec *spec, const char *name);
bool spec_has_health_check(const ContainerSpec *spec);
bool spec_restarts(const ContainerSpec *spec);

/* An object from an array of NAME=value. A bare NAME is left out. */
json_t *variables_from_list(const json_t *list);
/* The native `pty` for Docker's [rows, columns], which may be NULL. */
json_t *terminal_from_console_size(const json_t *size);
