/* A service's check, repeated on a thread of its own. All of this needs the table's lock, which
 * also guards the Health. */
#pragma once

#include "wire/service.h"

typedef struct Checker Checker;

/* What it is given must last until checker_stop. NULL if there is no thread for it. */
Checker *checker_start(const ServiceCheck *check, const SpawnSpec *service, bool is_path_exact,
                       Health *health);
/* Kills a check that runs, and lets go of the lock meanwhile. Accepts NULL. */
void checker_stop(Checker *checker);
