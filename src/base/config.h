/* The daemon's settings. Each has a flag (--state-dir), a variable (SPACE_STATE_DIR) and a key in
 * the config file (state-dir = ...), which win in that order. A module declares a table of its
 * own, pointing at variables that hold the defaults. They are set once, before any thread starts.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define CONFIG_DEFAULT_PATH "/etc/space/space.conf"

typedef enum {
    SETTING_BOOL,   /* bool */
    SETTING_INT,    /* int64_t, from min to max */
    SETTING_STRING, /* const char * */
    SETTING_LIST,   /* char **; repeat it, or part values with commas */
} SettingType;

typedef struct {
    const char *name; /* NULL ends a table */
    SettingType type;
    void *value;
    const char *help;
    int64_t min, max;
    bool is_secret;      /* refused in a config file that everyone can read, as any password is */
    bool is_not_in_file; /* one verb's own, which the others would refuse in their shared file */
} Setting;

/* Applies the config file (--config, SPACE_CONFIG, or the default if it exists), the environment
 * and `argv` to the NULL-terminated `tables`. Prints the help and exits on --help. */
bool config_load(const Setting *const *tables, const char *summary, char **argv, GError **error);
/* One string setting from the environment or the config file, for a client, which knows no tables.
 * NULL if it is not set or the file cannot be read. */
const char *config_peek(const char *name);
/* Applies the text of a config file, which `is_public` if all can read it. Errors name the line. */
bool config_apply_text(const Setting *const *tables, const char *path, const char *text,
                       size_t size, bool is_public, GError **error);

/* Puts before the message where the setting was given: the file and line, the variable or the flag.
 * Of a list's lines, the one with what the message quotes. Nothing for a default. Returns false. */
bool config_blame(GError **error, const char *name);
#define fail_setting(error, name, ...)                                                             \
    (error_set(error, ERROR_INVALID, __VA_ARGS__), config_blame(error, name), false)
