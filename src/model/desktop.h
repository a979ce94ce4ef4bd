/* What a caller does with a desktop's mouse and keyboard. */
#pragma once

#include "base/json.h"

#define DESKTOP_ACTIONS_MAX 100
#define DESKTOP_TEXT_MAX 16384 /* bytes, of all actions together */

typedef struct {
    enum {
        DESKTOP_MOVE,
        DESKTOP_CLICK,
        DESKTOP_DRAG,
        DESKTOP_SCROLL,
        DESKTOP_TYPE,
        DESKTOP_KEY
    } type;
    int64_t x, y; /* where the pointer goes first; -1 to leave it */
    int64_t to_x, to_y;
    int button; /* X's number, which is also how it scrolls */
    int64_t count;
    const char *text; /* or the keys; borrowed */
} DesktopAction;

/* Of DesktopAction, from the member `actions`. */
GArray *desktop_actions_read(const json_t *json, GError **error);
