/* Whose a sandbox or a checkpoint is, kept in its folder for an api whose database lacks it. The
 * api writes the document, and the worker only hands it back. */
#pragma once

#include "base/json.h"

/* `provenance` may be NULL. It is not synced: what has lost it is recovered for operators only. */
bool provenance_write(const char *folder, json_t *provenance, GError **error);
/* NULL if there is none that can be read. */
json_t *provenance_read(const char *folder);
