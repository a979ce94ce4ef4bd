#include "unit.h"

#include "base/clock.h"
#include "worker/sandbox/turn.h"

#include <stdatomic.h>

#define TAKERS_PER_TURN 4

static atomic_uint holder_count, crowding_count;

static guint turn_count(void)
{
    return TURNS_PER_CORE * g_get_num_processors();
}

static void *hold_briefly(G_GNUC_UNUSED void *data)
{
    Turn *turn = turn_take(HOURS(1));
    crowding_count += ++holder_count > turn_count();
    g_usleep(MILLISECONDS(5));
    holder_count--;
    turn_end(turn);
    return NULL;
}

static void all_get_a_turn_and_only_a_few_at_once(G_GNUC_UNUSED void **state)
{
    g_autoptr(GPtrArray) takers = g_ptr_array_new();
    for (guint i = 0; i < TAKERS_PER_TURN * turn_count(); i++)
        g_ptr_array_add(takers, g_thread_new("taker", hold_briefly, NULL));
    for (guint i = 0; i < takers->len; i++)
        g_thread_join(takers->pdata[i]);
    assert_int_equal(crowding_count, 0);
}

static void a_turn_that_is_never_ended_lapses(G_GNUC_UNUSED void **state)
{
    g_autoptr(GPtrArray) turns = g_ptr_array_new_with_free_func((GDestroyNotify)turn_end);
    Deadline first_lapse = deadline_in(MILLISECONDS(20));
    for (guint i = 0; i <= turn_count(); i++)
        g_ptr_array_add(turns, turn_take(MILLISECONDS(20)));
    assert_true(deadline_in(0) >= first_lapse);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_get_a_turn_and_only_a_few_at_once),
        cmocka_unit_test(a_turn_that_is_never_ended_lapses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
