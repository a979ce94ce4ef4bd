/* QEMU's control protocol: one JSON document on each line. */
#pragma once

#include "worker/runtime/vm.h"

/* Runs a command to its end. Takes `arguments`, which may be NULL. */
bool qmp_execute(Vm *vm, const char *command, json_t *arguments, GError **error);
/* The same, and then waits for an event that the command brings about. */
bool qmp_execute_until(Vm *vm, const char *command, json_t *arguments, const char *event,
                       GError **error);
