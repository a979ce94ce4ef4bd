/* Running the disk editor in its jail. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *request;
    const char *target, *source; /* paths; either may be NULL */
    /* Called about once a second, unless it is NULL. If it fails, the editor is ended. */
    bool (*on_tick)(void *data, GError **error);
    void *data;
} Editing;

/* Returns the editor's reply, whose bytes are hostile, in base64. */
char *editing_run(const Editing *editing, bool *ret_has_succeeded, GError **error);
