/* The root for containers that run inside the guest. Podman takes default mounts and variables
 * from /etc/containers. Docker has no such defaults, so it gets a file for --env-file. */
#pragma once

/* At boot: writes that file. */
void containers_init(void);
/* Settings that the image has stay as they are. */
void containers_trust(void);
void containers_forget(void);
