/* A function that runs on a stack of its own, and can pause. Resume it on one thread only. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Coroutine Coroutine;

/* NULL if there is no memory for its stack. */
Coroutine *coroutine_new(void (*run)(void *data), void *data);
/* Only once it has returned. */
void coroutine_free(Coroutine *coroutine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Coroutine, coroutine_free)

/* Runs it until it pauses or returns. */
void coroutine_resume(Coroutine *coroutine);
/* From inside one: goes back to whoever resumed it. */
void coroutine_pause(void);
