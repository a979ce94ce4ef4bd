/* The caps on the two files that a guest can make its gateway write. */
#include "unit.h"

#include "base/clock.h"
#include "gateway/net/audit.h"
#include "gateway/net/names.h"

#include <sys/mman.h>

#define RECORD_BURST 2000
#define RECORDS_A_SECOND 200

static bool assign(int number, Address *ret_address, GError **error)
{
    g_autofree char *name = g_strdup_printf("n%d.a.test", number);
    return names_assign(name, ret_address, error);
}

UNIT_TEST(a_full_table_of_names_takes_no_more_and_forgets_none)
{
    assert_true(names_load(memfd_create("names", 0), NULL));
    Address address;
    for (int i = 0; i < NAMES_MAX_COUNT; i++)
        assert_true(assign(i, &address, NULL));
    g_autoptr(GError) error = NULL;
    assert_false(assign(NAMES_MAX_COUNT, &address, &error));
    assert_int_equal(error_code(error), ERROR_QUOTA);
    assert_true(assign(0, &address, NULL));
    assert_string_equal(names_find(&address), "n0.a.test");
}

UNIT_TEST(past_a_burst_traffic_waits_for_its_records)
{
    assert_true(loop_open(NULL));
    audit_set_spool(memfd_create("spool", 0));
    Task task = {0};
    int64_t start = g_get_monotonic_time();
    AuditEvent event = {AUDIT_ALLOW, "tcp", "r", "r", .port = 1};
    while (event.port <= UINT16_MAX && audit_record_passing(&event, &task) == PROGRESS_DONE)
        event.port++;
    int64_t earned = (g_get_monotonic_time() - start) * RECORDS_A_SECOND / SECONDS(1);
    assert_in_range(event.port - 1, RECORD_BURST, RECORD_BURST + earned + 1);
    assert_true(task.timer_due > start);
    event.port = 1;
    assert_int_equal(audit_record_passing(&event, &task), PROGRESS_DONE);
    task_clear(&task);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_table_of_names_takes_no_more_and_forgets_none),
        cmocka_unit_test(past_a_burst_traffic_waits_for_its_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
