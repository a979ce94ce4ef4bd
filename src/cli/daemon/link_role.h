/* Starting the link of `space serve --role worker`. It takes the api's place, with its uid and its
 * folder. */
#pragma once

#include "base/error.h"

/* In the supervisor, before any role starts. */
bool link_role_prepare(const char *data_dir, const char *worker_socket, GError **error);
/* NULL unless it was prepared. */
const char *link_role_socket(void);
/* In each other role. */
void link_role_leave(void);
bool link_role_run(GError **error);
