/* A sandbox's X display, through the guest's own scrot and xdotool. One that lacks those, or
 * DISPLAY, is ERROR_CONFLICT with reason=no_desktop. */
#pragma once

#include "model/desktop.h"

/* A PNG, by the guest's word. */
GBytes *desktop_screenshot(const char *sandbox_id, GError **error);
/* Of DesktopAction. It stops at the first that fails. */
bool desktop_act(const char *sandbox_id, const GArray *actions, GError **error);

/* These templates' services start with the sandbox. This waits while that one still does. */
void desktop_await_service(const char *sandbox_id, const char *name);
