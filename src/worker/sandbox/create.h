/* The beginning and the end of a sandbox. */
#pragma once

#include "worker/sandbox/sandbox.h"

/* Returns the sandbox also if it already exists. */
HeldSandbox *sandbox_create(const SandboxCall *call, GError **error);
/* Finds the snapshot that the call names, booting a base for it if need be. */
Snapshot *sandbox_find_source(const SandboxCall *call, GError **error);
/* Makes the folder of a new sandbox, and starts it from `source`. Admits nothing. */
bool sandbox_clone(HeldSandbox *sandbox, Snapshot *source, GError **error);

/* Durable when it returns. Its VM has been told to end; the rest is cleared away soon after. */
bool sandbox_delete(HeldSandbox *sandbox, GError **error);
/* For one that nobody was told of: it goes even if its folder cannot. */
void sandbox_scrap(HeldSandbox *sandbox);
/* Gives a new sandbox a snapshot's shape and machine, and its folder. */
bool sandbox_make_home(HeldSandbox *sandbox, const Manifest *manifest, GError **error);
