#include "unit.h"

#include "scratch.h"
#include "store/bus.h"
#include "store/claim.h"

static void add(const char *id)
{
    assert_true(store_run(SQL("INSERT INTO master_keys (id) VALUES ($1)", SQL_TEXT(id)), NULL));
}

static bool has(const char *id)
{
    auto_json json_t *row =
        store_find("key", SQL("SELECT id FROM master_keys WHERE id = $1", SQL_TEXT(id)), NULL);
    return row != NULL;
}

UNIT_TEST(values_come_back_as_they_went_in)
{
    auto_json json_t *document = json_pack("{s:[i]}", "a", 1);
    auto_json json_t *row =
        store_row(SQL("SELECT $3 AS text, $1 AS number, $2 AS thing_json, $4 AS absent",
                      SQL_INT(INT64_MAX), SQL_JSON(document), SQL_TEXT("'; --"), SQL_TEXT(NULL)),
                  NULL);
    auto_json json_t *expected = json_pack("{s:s, s:I, s:O}", "text", "'; --", "number",
                                           (json_int_t)INT64_MAX, "thing_json", document);
    assert_true(json_equal(row, expected));
}

UNIT_TEST(an_inner_rollback_spares_the_outer_transaction)
{
    g_autoptr(Subscription) kept = bus_subscribe("test", "kept", NULL);
    g_autoptr(Subscription) dropped = bus_subscribe("test", "dropped", NULL);
    g_autoptr(Transaction) outer = store_begin(STORE_LAZY, NULL);
    for (int commits = 0; commits < 2; commits++) {
        g_autoptr(Transaction) inner = store_begin(STORE_DURABLE, NULL);
        add(commits ? "kept" : "dropped");
        store_notify("test", commits ? "kept" : "dropped");
        assert_true(!commits || store_commit(inner, NULL));
    }
    assert_false(subscription_wait(kept, 0));
    assert_true(store_commit(outer, NULL));

    assert_true(has("kept") && subscription_wait(kept, deadline_in(MINUTES(1))));
    assert_false(subscription_wait(kept, 0));
    assert_false(has("dropped") || subscription_wait(dropped, 0));
}

static void *look(void *id)
{
    return GINT_TO_POINTER(has(id));
}

UNIT_TEST(readers_neither_wait_for_a_writer_nor_see_its_work)
{
    {
        g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, NULL);
        add("draft");
        assert_true(has("draft"));
        assert_null(g_thread_join(g_thread_new("reader", look, "draft")));
    }
    assert_false(has("draft"));
}

UNIT_TEST(a_full_disk_commits_nothing)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *large = g_strnfill(1 << 20, 'x');
    assert_true(store_run(SQL("PRAGMA max_page_count = 1"), NULL));
    {
        g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, NULL);
        add("before");
        assert_false(
            store_run(SQL("INSERT INTO master_keys (id) VALUES ($1)", SQL_TEXT(large)), &error));
        store_run(SQL("INSERT INTO master_keys (id) VALUES ('after')"), NULL);
    }
    assert_true(error_is(error, ERROR_CAPACITY));
    assert_false(has("before") || has("after"));
    assert_true(store_run(SQL("PRAGMA max_page_count = 1000000"), NULL));
    add("later");
}

UNIT_TEST(a_failed_statement_is_not_committed_in_silence)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, NULL);
    add("twice");
    store_run(SQL("INSERT INTO master_keys (id) VALUES ('twice')"), NULL);
    {
        g_autoptr(Transaction) inner = store_begin(STORE_LAZY, NULL);
        assert_false(has("twice"));
    }
    assert_false(store_commit(transaction, NULL));
    g_clear_pointer(&transaction, transaction_free);
    assert_false(has("twice"));
}

enum {
    WRITER_COUNT = 12,
    ROUND_COUNT = 20,
};

/* By turns it commits, rolls back and fails. Returns how often it saw the wrong outcome. */
static void *write_rounds(void *data)
{
    int writer = GPOINTER_TO_INT(data);
    int faults = 0;
    for (int round = 0; round < ROUND_COUNT; round++) {
        g_autofree char *id = g_strdup_printf("crowd %d %d", writer, round);
        int way = (writer + round) % 3;
        {
            g_autoptr(Transaction) transaction =
                store_begin(writer % 2 ? STORE_LAZY : STORE_DURABLE, NULL);
            for (int i = 0; i < (way == 2 ? 2 : 1); i++)
                store_run(SQL("INSERT INTO master_keys (id) VALUES ($1)", SQL_TEXT(id)), NULL);
            g_thread_yield();
            faults += (way != 1 && store_commit(transaction, NULL)) != (way == 0);
        }
        faults += has(id) != (way == 0);
    }
    return GINT_TO_POINTER(faults);
}

UNIT_TEST(writers_that_share_a_commit_fail_alone)
{
    GThread *writers[WRITER_COUNT];
    for (int i = 0; i < WRITER_COUNT; i++)
        writers[i] = g_thread_new("writer", write_rounds, GINT_TO_POINTER(i));
    for (int i = 0; i < WRITER_COUNT; i++)
        assert_int_equal(GPOINTER_TO_INT(g_thread_join(writers[i])), 0);
    auto_json json_t *kept =
        store_row(SQL("SELECT count(*) AS count FROM master_keys WHERE id LIKE 'crowd %'"), NULL);
    assert_int_equal(json_get_int(kept, "count"), WRITER_COUNT * ROUND_COUNT / 3);
}

static void *add_in_scope(void *scope)
{
    g_autoptr(Transaction) transaction = store_begin_in(scope, STORE_DURABLE, NULL);
    add(scope);
    return GINT_TO_POINTER(store_commit(transaction, NULL));
}

UNIT_TEST(scopes_do_not_wait_for_each_other)
{
    g_autoptr(Transaction) transaction = store_begin_in("scope 1", STORE_DURABLE, NULL);
    add("scope 1");
    assert_non_null(g_thread_join(g_thread_new("writer", add_in_scope, "scope 2")));
    assert_true(has("scope 2"));
}

/* Each round reads a count and adds a row named after it, which fails if another came between. */
static void *count_rounds(void *scope)
{
    int faults = 0;
    for (int round = 0; round < ROUND_COUNT; round++) {
        g_autoptr(Transaction) transaction = store_begin_in(scope, STORE_LAZY, NULL);
        auto_json json_t *row = store_row(
            SQL("SELECT count(*) AS count FROM master_keys WHERE id LIKE 'turn %'"), NULL);
        g_autofree char *id = g_strdup_printf("turn %" PRId64, json_get_int(row, "count"));
        g_thread_yield();
        store_run(SQL("INSERT INTO master_keys (id) VALUES ($1)", SQL_TEXT(id)), NULL);
        faults += !store_commit(transaction, NULL);
    }
    return GINT_TO_POINTER(faults);
}

UNIT_TEST(a_scope_takes_turns_with_itself_and_with_writers_that_have_none)
{
    GThread *writers[WRITER_COUNT];
    for (int i = 0; i < WRITER_COUNT; i++)
        writers[i] = g_thread_new("writer", count_rounds, i % 2 ? "turns" : NULL);
    for (int i = 0; i < WRITER_COUNT; i++)
        assert_int_equal(GPOINTER_TO_INT(g_thread_join(writers[i])), 0);
}

UNIT_TEST(text_sorts_byte_by_byte)
{
    add("~b");
    add("~C");
    auto_json json_t *row =
        store_row(SQL("SELECT id FROM master_keys WHERE id > $1 ORDER BY id", SQL_TEXT("z")), NULL);
    assert_string_equal(json_get_string(row, "id"), "~C");
}

UNIT_TEST(a_claim_has_one_holder)
{
    g_autoptr(GError) error = NULL;
    Claim *first = claim_take("one", 0, NULL);
    g_autoptr(Claim) other = claim_take("two", 0, NULL);
    assert_true(first && other);
    assert_null(claim_take("one", deadline_in(MILLISECONDS(10)), &error));
    assert_true(error_is(error, ERROR_CONFLICT));
    claim_free(first);
    g_autoptr(Claim) second = claim_take("one", 0, NULL);
    assert_non_null(second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back_as_they_went_in),
        cmocka_unit_test(an_inner_rollback_spares_the_outer_transaction),
        cmocka_unit_test(readers_neither_wait_for_a_writer_nor_see_its_work),
        cmocka_unit_test(a_failed_statement_is_not_committed_in_silence),
        cmocka_unit_test(writers_that_share_a_commit_fail_alone),
        cmocka_unit_test(scopes_do_not_wait_for_each_other),
        cmocka_unit_test(a_scope_takes_turns_with_itself_and_with_writers_that_have_none),
        cmocka_unit_test(text_sorts_byte_by_byte),
        cmocka_unit_test(a_claim_has_one_holder),
        cmocka_unit_test(a_full_disk_commits_nothing),
    };
    /* Only SQLite can be told that it is full, and it has one writer. */
    cmocka_set_skip_filter(g_getenv("SPACE_TEST_DATABASE") ? "a_full_disk_*" : "scopes_do_not_*");
    return cmocka_run_group_tests(tests, scratch_open, scratch_remove);
}
