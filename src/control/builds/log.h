/* Writing a build's log. A failure to write is not the build's, so it is only reported.
 * Any thread may write. */
#pragma once

#include "base/error.h"

typedef struct BuildLog BuildLog;

BuildLog *build_log_new(const char *build_id);
void build_log_free(BuildLog *log);

/* From now on, a command's output has `*` in place of each line of this, and of its Base64. */
void build_log_hide(BuildLog *log, const char *secret_base64);

/* Both first end the output so far. */
void build_log_step(BuildLog *log, const char *format, ...) G_GNUC_PRINTF(2, 3);
void build_log_error(BuildLog *log, const char *message);
/* A command's bytes. Past a limit, only the last lines of each command are kept. */
void build_log_output(BuildLog *log, const void *bytes, size_t size);
