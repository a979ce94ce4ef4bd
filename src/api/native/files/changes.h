#pragma once

#include "api/native/attachment.h"

/* The stream of a file-watch session. */
bool file_events_serve(Attachment *attachment, GError **error);
