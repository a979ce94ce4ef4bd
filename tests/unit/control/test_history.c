/* A long history must cost nothing. Work is counted in steps of SQLite's engine, not in time. */
#include "unit.h"

#include "control/operation/lifecycle.h"
#include "control/sandbox/snapshot.h"
#include "scratch.h"

#include <sqlite3.h>

static const Caller caller = {"org", "user"};
static int64_t steps;

static int count_step(G_GNUC_UNUSED void *data)
{
    steps++;
    return 0;
}

static int on_open(sqlite3 *database, G_GNUC_UNUSED char **message,
                   G_GNUC_UNUSED const sqlite3_api_routines *routines)
{
    sqlite3_progress_handler(database, 1, count_step, NULL);
    return SQLITE_OK;
}

static Operation *create(void)
{
    Release release = {.image = "image", .node_id = "node"};
    Operation *operation =
        lifecycle_create(&caller, &(SandboxSpec){0}, &(CreateOptions){&release}, NULL);
    assert_non_null(operation);
    return operation;
}

static int64_t steps_of_requests(const char *old_id)
{
    steps = 0;
    g_autoptr(Operation) created = create();
    g_autoptr(Sandbox) old = sandbox_get(&caller, old_id, NULL);
    g_autoptr(Operation) pause = lifecycle_act(old, VERB_PAUSE, NULL);
    g_autoptr(GPtrArray) pending = operation_list_pending(old_id, NULL);
    g_autoptr(GPtrArray) sandboxes = sandbox_list(&caller, NULL, 100, NULL);
    assert_true(pause && pending && sandboxes && snapshot_collect(NULL));
    return steps;
}

#define NUMBERS "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) "

UNIT_TEST(requests_do_not_read_the_past)
{
    assert_true(store_run(
        SQL("INSERT INTO organizations (id, name, created_at) VALUES ('org', 'org', 0)"), NULL));
    g_autoptr(Operation) first = create();
    int64_t before = steps_of_requests(first->sandbox_id);
    assert_true(store_run(
        SQL(NUMBERS
            "INSERT INTO operations (id, organization_id, sandbox_id, position, verb, state,"
            " events_json, created_at, completed_at, updated_at)"
            " SELECT 'op_' || i, 'org', $1, -i, 'wake', 'succeeded', '[]', i, i, i FROM n",
            SQL_TEXT(first->sandbox_id)),
        NULL));
    assert_true(store_run(
        SQL(NUMBERS "INSERT INTO sandboxes (id, organization_id, user_id, node_id, state,"
                    " metadata_json, auto_lifecycle_json, created_at, updated_at, deleted_at)"
                    " SELECT 'sbx_' || i, 'org', '', '', 'deleted', '{}', '{}', i, i, i FROM n"),
        NULL));
    assert_in_range(steps_of_requests(first->sandbox_id), 1, 2 * before);
}

int main(void)
{
    sqlite3_auto_extension((void (*)(void))on_open);
    const struct CMUnitTest tests[] = {cmocka_unit_test(requests_do_not_read_the_past)};
    return cmocka_run_group_tests(tests, scratch_open, scratch_remove);
}
