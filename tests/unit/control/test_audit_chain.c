/* Retention of surplus records, and what verification finds in a chain that it has thinned. */
#include "unit.h"

#include "base/id.h"
#include "control/audit/chain.h"
#include "control/seal/seal.h"
#include "scratch.h"

#include <string.h>

#define WHERE " WHERE organization_id = $1 AND sequence = $2"

/* A record for each letter: `s` for a surplus one. */
static void append(const char *chain, const char *letters)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, NULL);
    for (; *letters; letters++) {
        g_autofree char *id = id_new("");
        auto_json json_t *records = json_pack("[{s:s, s:s}]", "record_id", id, "kind", "allow");
        assert_true(chain_append(chain, records, *letters != 's', NULL));
    }
    assert_true(store_commit(transaction, NULL));
}

static void assert_intact(const char *chain, const char *expected_sequences)
{
    auto_json json_t *rows = store_rows(
        SQL("SELECT sequence FROM audit_records WHERE organization_id = $1 ORDER BY sequence",
            SQL_TEXT(chain)),
        NULL);
    g_autoptr(GString) sequences = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        g_string_append_printf(sequences, "%s%d", i ? " " : "",
                               (int)json_get_int(json_array_get(rows, i), "sequence"));
    assert_string_equal(sequences->str, expected_sequences);
    auto_json json_t *result = chain_verify(chain, (ChainAnchor){0}, NULL);
    assert_null(json_get_string(result, "fault"));
    assert_int_equal(json_get_int(result, "count"), json_array_size(rows));
}

static void prune(const char *chain, int64_t max_count)
{
    assert_true(chain_prune(chain, (ChainLimits){0, max_count}, NULL));
}

/* It holds the records 1, 4, 5, 8, 9, 10 and 11. */
static char *thinned_chain(void)
{
    char *chain = id_new("");
    append(chain, "rssrrssssss");
    prune(chain, 4);
    return chain;
}

UNIT_TEST(surplus_records_push_out_only_their_kind)
{
    g_autofree char *chain = thinned_chain();
    assert_intact(chain, "1 4 5 8 9 10 11");
    append(chain, "rssssrs");
    prune(chain, 4);
    assert_intact(chain, "4 5 12 14 15 16 17 18");
    append(chain, "rrr");
    prune(chain, 4);
    assert_intact(chain, "14 15 16 17 18 19 20 21");
    assert_true(chain_prune(chain, (ChainLimits){INT64_MAX, 4}, NULL));
    append(chain, "r");
    assert_intact(chain, "22");
}

UNIT_TEST(a_flood_is_thinned_in_batches)
{
    g_autofree char *chain = id_new("");
    g_autofree char *flood = g_strnfill(1100, 's');
    append(chain, "r");
    append(chain, flood);
    prune(chain, 2);
    assert_intact(chain, "1 1100 1101");
}

static void assert_faulty(const char *chain)
{
    auto_json json_t *result = chain_verify(chain, (ChainAnchor){0}, NULL);
    assert_non_null(json_get_string(result, "fault"));
}

UNIT_TEST(no_record_of_a_thinned_chain_can_go_or_change_unnoticed)
{
    const int sequences[] = {1, 4, 5, 8, 9, 11};
    for (size_t i = 0; i < G_N_ELEMENTS(sequences); i++) {
        for (size_t way = 0; way < 4; way++) {
            g_autofree char *chain = thinned_chain();
#define TAMPER(text) SQL(text WHERE, SQL_TEXT(chain), SQL_INT(sequences[i]))
            const Sql ways[] = {
                TAMPER("DELETE FROM audit_records"),
                TAMPER("UPDATE audit_records SET body = '{}'"),
                TAMPER("UPDATE audit_records SET is_surplus = 1 - is_surplus"),
                TAMPER("UPDATE audit_records SET surplus_hash = hash"),
            };
            assert_true(store_run(ways[way], NULL));
            assert_faulty(chain);
            prune(chain, 1);
            assert_faulty(chain);
        }
    }
}

UNIT_TEST(an_anchor_that_was_thinned_proves_nothing)
{
    g_autofree char *chain = id_new("");
    append(chain, "rs");
    auto_json json_t *before = chain_verify(chain, (ChainAnchor){0}, NULL);
    ChainAnchor anchor = {json_get_int(before, "last"), json_get_string(before, "hash")};
    append(chain, "sss");
    auto_json json_t *whole = chain_verify(chain, anchor, NULL);
    assert_true(whole && !json_get_string(whole, "fault"));
    prune(chain, 2);
    g_autoptr(GError) error = NULL;
    assert_null(chain_verify(chain, anchor, &error));
    assert_int_equal(error_code(error), ERROR_PRECONDITION);
}

static int open_with_key(void **state)
{
    if (scratch_open(state) < 0)
        return -1;
    g_autofree char *path = path_join(*state, "master.key");
    g_autofree char *key = g_strdup_printf("v1:%064d\n", 0);
    return file_write(path, key, strlen(key), 0600, NULL) && seal_load_keys(path, NULL) ? 0 : -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(surplus_records_push_out_only_their_kind),
        cmocka_unit_test(a_flood_is_thinned_in_batches),
        cmocka_unit_test(no_record_of_a_thinned_chain_can_go_or_change_unnoticed),
        cmocka_unit_test(an_anchor_that_was_thinned_proves_nothing),
    };
    return cmocka_run_group_tests(tests, open_with_key, scratch_remove);
}
