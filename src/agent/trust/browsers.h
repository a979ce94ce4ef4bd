/* Chromium reads no bundle. It takes authorities from a policy, except as the headless shell, and
 * from the user's NSS database. A failure here costs only browsers their trust. */
#pragma once

#include <stddef.h>

/* A user who has a database already keeps it as it is. */
void browsers_trust(const char *root, const void *database, size_t size);
/* A database that has been changed since stays. */
void browsers_forget(void);
