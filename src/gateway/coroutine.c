#include "gateway/coroutine.h"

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

/* One side of a switch. All but `registers` is for the sanitizers. */
typedef struct {
    ucontext_t registers;
    const void *stack;
    size_t stack_size;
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

#ifdef __SANITIZE_ADDRESS__
static void arrive(Side *here, Side *from)
{
    __sanitizer_finish_switch_fiber(here->fake_stack, &from->stack, &from->stack_size);
}

/* ASan complains of any swapcontext, however well it is announced. */
static void switch_sides(Side *here, Side *there)
{
    volatile bool has_left = false;
    getcontext(&here->registers);
    if (!has_left) {
        has_left = true;
        __sanitizer_start_switch_fiber(here->has_returned ? NULL : &here->fake_stack, there->stack,
                                       there->stack_size);
        setcontext(&there->registers);
    }
    arrive(here, there);
}
#else
static void arrive(G_GNUC_UNUSED Side *here, G_GNUC_UNUSED Side *from)
{
}

static void switch_sides(Side *here, Side *there)
{
#ifdef __SANITIZE_THREAD__
    here->tsan_fiber = __tsan_get_current_fiber();
    if (!there->tsan_fiber)
        there->tsan_fiber = __tsan_create_fiber(0);
    __tsan_switch_to_fiber(there->tsan_fiber, 0);
#endif
    swapcontext(&here->registers, &there->registers);
}
#endif

static void begin(void)
{
    Coroutine *coroutine = running;
    arrive(&coroutine->inside, &coroutine->outside);
    coroutine->run(coroutine->data);
    coroutine->inside.has_returned = true;
    coroutine_pause();
}

static void prepare(Side *side, char *stack)
{
    getcontext(&side->registers);
    side->registers.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    side->stack = stack;
    side->stack_size = STACK_SIZE;
    makecontext(&side->registers, begin, 0);
}

Coroutine *coroutine_new(void (*run)(void *data), void *data)
{
    char *mapping = mmap(NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    g_autoptr(Coroutine) coroutine = g_new(Coroutine, 1);
    *coroutine = (Coroutine){run, data, mapping};
    if (mprotect(mapping + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE) < 0)
        return NULL;
    prepare(&coroutine->inside, mapping + GUARD_SIZE);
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
