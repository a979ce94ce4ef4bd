/* One line on stderr for each event. Control characters are escaped, so a peer's text stays text.
 */
#pragma once

#include "base/config.h"

extern const Setting log_settings[];

typedef enum {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
} LogLevel;

/* Names this process in each line. Debug lines appear when SPACE_DEBUG is set. */
void log_init(const char *process_name);
void log_write(LogLevel level, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Takes the object `fields`, which may be NULL. Their members join those of a JSON line. */
void log_event(LogLevel level, const char *message, json_t *fields);
/* This thread's lines carry `id`, which is borrowed, until it is set to NULL. */
void log_set_request_id(const char *id);
const char *log_request_id(void);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)

/* A copy of `text` that is safe on a terminal: valid UTF-8, with control characters escaped. */
char *log_escape(const char *text);
