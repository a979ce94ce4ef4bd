/* Turns at restoring a guest. A burst that ran all at once would have every guest finish last, and
 * spend much of the CPU on their timer ticks. So only a few for each core run, in order of arrival.
 * A turn lapses, so that a guest that stalls holds up the others only briefly. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct Turn Turn;

#define TURNS_PER_CORE 2

/* Waits for it. It lasts until turn_end, or for `length` microseconds. */
Turn *turn_take(int64_t length);
void turn_end(Turn *turn);
