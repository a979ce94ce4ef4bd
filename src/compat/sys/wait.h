#pragma once

#include_next <sys/wait.h>

/* The C library has it from 2.36. */
#define P_PIDFD ((idtype_t)3)
