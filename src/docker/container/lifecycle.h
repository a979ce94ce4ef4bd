/* The changes of a container's state; container.h draws them. While one is up, a thread of its own
 * follows the main process, and sees to what comes after its exit. */
#pragma once

#include "docker/container/container.h"

/* *ret_has_changed is false if it was running, or was not, already. */
bool container_start(Client *client, Container *container, bool *ret_has_changed, GError **error);

/* 0 and NULL stand for the container's own settings. */
typedef struct {
    int64_t signal;
    const int64_t *seconds; /* until it is killed; negative for no limit */
} StopOptions;

/* Returns once it has exited. */
bool container_stop(Client *client, Container *container, StopOptions options,
                    bool *ret_has_changed, GError **error);
bool container_restart(Client *client, Container *container, StopOptions options, GError **error);
/* With SIGKILL it returns once it has exited. */
bool container_kill(Client *client, Container *container, int signal, GError **error);
bool container_pause(Client *client, Container *container, bool pauses, GError **error);

enum {
    REMOVE_FORCE = 1,   /* even if it is up */
    REMOVE_VOLUMES = 2, /* with its anonymous volumes */
};
bool container_remove(Client *client, Container *container, int flags, GError **error);

/* Fills the table from the server, and takes up where an earlier adapter left off. */
bool containers_adopt(Client *client, const DockerSettings *settings, GError **error);
/* containers_list, after dropping those whose sandboxes were deleted by other means. */
GPtrArray *containers_refresh(const DockerCall *call, GError **error);
