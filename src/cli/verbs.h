/* One function for each verb. argv[0] is the verb; the result is the exit status. main.c has the
 * table. */
#pragma once

int verb_init(char **argv);
int verb_reset(char **argv);
int verb_serve(char **argv);
