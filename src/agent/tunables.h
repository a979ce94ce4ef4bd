/* The kernel's limits, as a developer's machine has them. Its own defaults shrink with memory. */
#pragma once

void tunables_apply(void);
