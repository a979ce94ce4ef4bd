/* The dialer as a child of `space serve`. It reads what gateways send, so it executes the program
 * anew: a mere fork would hold the supervisor's keys in its memory. */
#pragma once

#include "base/error.h"

/* In the supervisor, which holds the listener so that the worker can connect at any time. */
bool dialer_role_prepare(char **argv, GError **error);
const char *dialer_role_socket(void);
/* For the other roles: closes that listener. */
void dialer_role_leave(void);
/* The role's `run`. */
bool dialer_role_run(GError **error);
/* Call it once the settings are loaded. In the program that the role executed, it never returns. */
void dialer_role_resume(void);
