/* A ucontext only starts a coroutine. Later switches are jumps, which unlike swapcontext make no
 * system call. The fortified longjmp would refuse to go to another stack. */
#undef _FORTIFY_SOURCE
#include "gateway/net/coroutine.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

/* Address space: only the pages that are touched take memory. */
#define STACK_SIZE ((size_t)1 << 20)
#define GUARD_SIZE ((size_t)64 << 10)

/* One side of a switch. */
typedef struct {
    const void *stack;
    size_t stack_size;
    bool has_paused; /* so `registers` is set */
    sigjmp_buf registers;
    /* For the sanitizers. */
    void *fake_stack, *tsan_fiber;
    bool has_returned;
} Side;

struct Coroutine {
    void (*run)(void *data);
    void *data;
    char *mapping;
    Side inside, outside;
};

static _Thread_local Coroutine *running;

static void arrive(G_GNUC_UNUSED Side *here, G_GNUC_UNUSED Side *from)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(here->fake_stack, &from->stack, &from->stack_size);
#endif
}

static void begin(void)
{
    Coroutine *coroutine = running;
    arrive(&coroutine->inside, &coroutine->outside);
    coroutine->run(coroutine->data);
    coroutine->inside.has_returned = true;
    coroutine_pause();
}

static void start(const Side *side)
{
    /* Not on the stack, where ASan would go on guarding a frame that never returned. */
    static _Thread_local ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = (void *)side->stack, .ss_size = side->stack_size};
    makecontext(&context, begin, 0);
    setcontext(&context);
}

static void switch_sides(Side *here, Side *there)
{
    here->has_paused = true;
    if (sigsetjmp(here->registers, false)) {
        arrive(here, there);
        return;
    }
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(here->has_returned ? NULL : &here->fake_stack, there->stack,
                                   there->stack_size);
#endif
#ifdef __SANITIZE_THREAD__
    here->tsan_fiber = __tsan_get_current_fiber();
    if (!there->tsan_fiber)
        there->tsan_fiber = __tsan_create_fiber(0);
    __tsan_switch_to_fiber(there->tsan_fiber, 0);
#endif
    if (there->has_paused)
        siglongjmp(there->registers, 1);
    start(there);
}

Coroutine *coroutine_new(void (*run)(void *data), void *data)
{
    char *mapping = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    g_autoptr(Coroutine) coroutine = g_new(Coroutine, 1);
    *coroutine = (Coroutine){run, data, mapping, {mapping + GUARD_SIZE, STACK_SIZE}};
    if (mprotect(mapping + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0)
        return NULL;
    return g_steal_pointer(&coroutine);
}

void coroutine_free(Coroutine *coroutine)
{
    if (!coroutine)
        return;
#ifdef __SANITIZE_ADDRESS__
    /* Its last frames never returned. */
    ASAN_UNPOISON_MEMORY_REGION(coroutine->mapping, GUARD_SIZE + STACK_SIZE);
#endif
#ifdef __SANITIZE_THREAD__
    if (coroutine->inside.tsan_fiber)
        __tsan_destroy_fiber(coroutine->inside.tsan_fiber);
#endif
    munmap(coroutine->mapping, GUARD_SIZE + STACK_SIZE);
    g_free(coroutine);
}

void coroutine_resume(Coroutine *coroutine)
{
    running = coroutine;
    switch_sides(&coroutine->outside, &coroutine->inside);
}

void coroutine_pause(void)
{
    switch_sides(&running->inside, &running->outside);
}
