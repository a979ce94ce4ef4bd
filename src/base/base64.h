#pragma once

#include "base/error.h"

/* Standard and padded; anything else is ERROR_INVALID. GLib's decoder skips what it cannot read. */
GBytes *base64_decode(const char *text, GError **error);
