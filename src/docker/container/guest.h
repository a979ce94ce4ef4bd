/* Makes a container's sandbox what its settings say. Each of these needs its `transition`. */
#pragma once

#include "docker/container/container.h"

/* The native policy for a container with these endpoints: the adapter's, unless all that it is
 * connected to is closed to the outside. */
json_t *guest_policy(const DockerSettings *settings, const json_t *networks);
/* Notes that the sandbox has this policy, and gives it the secrets that it needs. */
bool guest_take_policy(Client *client, Container *container, const json_t *policy, GError **error);
/* Gives the sandbox the policy and the secrets that it should have now. */
bool guest_update_policy(Client *client, Container *container, GError **error);
/* Makes it a member of each of these networks, under its present names. */
bool guest_join_networks(Client *client, const Container *container, const json_t *endpoints,
                         GError **error);
/* Those names, for a container that is called `name`. This needs no lock. */
json_t *guest_names_on(const Container *container, const char *name, const json_t *endpoint);

/* For a container that is not up: has its VM run, without the main process. */
bool guest_wake(Client *client, Container *container, GError **error);
/* Brings the backlog up to what the guest has kept, if it lacks that. */
void guest_fetch_output(Client *client, Container *container);
/* An idle sandbox is suspended only while this is set. */
bool guest_allow_sleep(Client *client, const Container *container, bool may_sleep, GError **error);

/* Serves the bound directories, until `folders` is emptied. */
bool guest_serve_binds(Client *client, Container *container, GError **error);
/* That, and all else that comes before a start: host names, sysctls, tmpfs mounts, bound files. */
bool guest_prepare(Client *client, Container *container, GError **error);
/* Kills every process, as the end of a container does. */
void guest_kill_processes(Client *client, const Container *container);

/* For a Following of the main process, whose data is the container. */
void guest_take_output(Channel channel, const void *bytes, size_t size, void *data);
