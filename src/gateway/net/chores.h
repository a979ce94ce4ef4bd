/* Work that comes a moment after traffic. An idle gateway has no timer running. */
#pragma once

#include <stdbool.h>

/* Has the chores run in about a second. */
void chores_request(void);
/* Never returns. Calls `run` when asked, and again each second for as long as it returns true. */
void chores_serve(bool (*run)(void));
