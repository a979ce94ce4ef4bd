/* SFTP on any image: OpenSSH's server is copied from this host, with the libc that it needs. */
#pragma once

#include "base/json.h"

extern const char *const sftp_arguments[];

/* Call it while still root, since the api may be unable to enter the folder of a portable archive.
 * A file that is missing fails only SFTP. */
void sftp_open_host_files(void);
/* Puts the files in the guest's memory unless they are there, and adds the server's variables. */
bool sftp_prepare(const char *sandbox_id, json_t *env, GError **error);
