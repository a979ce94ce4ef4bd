/* The new process's half of the launcher. */
#pragma once

#include "worker/jail/jail.h"

#include <linux/filter.h>

/* A process id is unique among live processes, so a uid made from it needs no bookkeeping. */
#define JAIL_UID(pid) ((uid_t)0x70000000 + (uid_t)(pid))

typedef struct {
    const JailSpec *spec;
    const CgroupEntrance *entrance;
    const struct sock_fprog *filter;
    const char *bundle_path;
    const char *run_options;
    char *const *argv; /* starts with the title */
    const char *program;
    int output_fds[2];
    /* It reads its uid here, and writes a ConfineFailure if there is one. */
    int report_fd;
} Confinement;

typedef struct {
    int cause; /* errno */
    char step[60];
} ConfineFailure;

/* Runs between clone and exec in the copy of a threaded process, so it only makes system calls. */
_Noreturn void confine_and_exec(const Confinement *plan);
