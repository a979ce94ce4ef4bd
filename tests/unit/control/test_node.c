#include "unit.h"

#include "base/file.h"
#include "control/node/node.h"

static int count_watchers(void)
{
    int count = 0;
    g_auto(GStrv) threads = directory_list("/proc/self/task");
    for (char **thread = threads; *thread; thread++) {
        g_autofree char *path = path_join("/proc/self/task", *thread, "comm");
        g_autofree char *name = file_read(path, 64, NULL, NULL);
        count += g_strcmp0(name, "node-watch\n") == 0;
    }
    return count;
}

static void expect_watchers(int count)
{
    Deadline deadline = deadline_in(SECONDS(60));
    while (count_watchers() != count) {
        assert_true(deadline_poll_ms(deadline) > 0);
        g_usleep(MILLISECONDS(10));
    }
}

UNIT_TEST(a_lost_node_has_no_thread_until_it_returns)
{
    node_expect_remote(&(NodeWatcher){0});
    /* An address that does not parse, so that nothing is dialled. */
    NodeContact contact = {.address = "", .fingerprint = "", .is_lost = true};
    node_update("lost long ago", &contact);
    for (int i = 0; i < 4; i++) {
        contact.is_lost = i % 2;
        node_update("node", &contact);
        expect_watchers(!contact.is_lost);
        assert_int_equal(node_is_lost("node"), contact.is_lost);
    }
    assert_true(node_is_lost("lost long ago"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lost_node_has_no_thread_until_it_returns)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
