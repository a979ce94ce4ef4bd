#pragma once

/* Marks a durable step, so that tests can crash the daemon exactly there. If SPACE_CRASH_FILE
 * names a file that holds `name`, this empties the file and kills the process with SIGKILL. */
void crash_point(const char *name);
/* Opens that file. Call it at start, before privileges are dropped. */
void crash_point_init(void);
