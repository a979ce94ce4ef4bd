#include "store/claim.h"

#include "base/cleanup.h"
#include "store/postgres.h"

#define RETRY_PAUSE MILLISECONDS(50)

struct Claim {
    char *key;
    int64_t number;
    bool has_row;
};

static const char *owner; /* this replica; NULL on SQLite */
static GMutex lock;
static GCond freed;
static GHashTable *held;     /* by key, from before its row is made until after that is removed */
static GHashTable *reserved; /* their numbers, by key */
static int64_t last_number;

void claims_share(const char *replica_id)
{
    owner = replica_id;
    reserved = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static bool fail_taken(const char *key, GError **error)
{
    return fail(error, ERROR_CONFLICT, "%s is in use", key);
}

static Claim *take_here(const char *key, Deadline deadline, GError **error)
{
    SCOPE_LOCK(&lock);
    if (!held)
        held = g_hash_table_new(g_str_hash, g_str_equal);
    while (g_hash_table_contains(held, key)) {
        if (!g_cond_wait_until(&freed, &lock, deadline)) {
            fail_taken(key, error);
            return NULL;
        }
    }
    Claim *claim = g_new(Claim, 1);
    *claim = (Claim){g_strdup(key), ++last_number};
    void *number = reserved ? g_hash_table_lookup(reserved, key) : NULL;
    if (number) {
        *claim = (Claim){claim->key, (int64_t)GPOINTER_TO_SIZE(number), true};
        g_hash_table_remove(reserved, key);
    }
    g_hash_table_insert(held, claim->key, claim);
    return claim;
}

/* Polls: to announce each release would cost every operation a turn in the writers' queue. */
static bool take_row(Claim *claim, Deadline deadline, GError **error)
{
    for (;; g_usleep(RETRY_PAUSE)) {
        auto_json json_t *rows = postgres_run_apart(
            SQL("INSERT INTO claims (id, replica_id, number) VALUES ($1, $2, $3) ON CONFLICT (id)"
                " DO UPDATE SET number = $3 WHERE claims.replica_id = $2 RETURNING id",
                SQL_TEXT(claim->key), SQL_TEXT(owner), SQL_INT(claim->number)),
            error);
        claim->has_row = json_array_size(rows) > 0;
        if (!rows || claim->has_row)
            return claim->has_row;
        if (deadline_poll_ms(deadline) == 0)
            return fail_taken(claim->key, error);
    }
}

Claim *claim_take(const char *key, Deadline deadline, GError **error)
{
    g_autoptr(Claim) claim = take_here(key, deadline, error);
    return claim && (!owner || claim->has_row || take_row(claim, deadline, error))
               ? g_steal_pointer(&claim)
               : NULL;
}

static int64_t reserve_here(const char *key)
{
    SCOPE_LOCK(&lock);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    g_hash_table_insert(reserved, g_strdup(key), GSIZE_TO_POINTER(++last_number));
    return last_number;
}

bool claim_reserve(const char *key, GError **error)
{
    return !owner ||
           store_run(SQL("INSERT INTO claims (id, replica_id, number) VALUES ($1, $2, $3)",
                         SQL_TEXT(key), SQL_TEXT(owner), SQL_INT(reserve_here(key))),
                     error);
}

bool claim_is_reserved(const char *key)
{
    SCOPE_LOCK(&lock);
    return reserved && g_hash_table_contains(reserved, key);
}

void claim_free(Claim *claim)
{
    if (!claim)
        return;
    if (claim->has_row)
        json_decref(
            postgres_run_apart(SQL("DELETE FROM claims WHERE id = $1 AND replica_id = $2"
                                   " AND number = $3"
                                   " RETURNING set_config('synchronous_commit', 'off', true)",
                                   SQL_TEXT(claim->key), SQL_TEXT(owner), SQL_INT(claim->number)),
                               NULL));
    SCOPE_LOCK(&lock);
    g_hash_table_remove(held, claim->key);
    g_cond_broadcast(&freed);
    g_free(claim->key);
    g_free(claim);
}

static void add_number(G_GNUC_UNUSED void *key, void *claim, void *numbers)
{
    json_array_append_new(numbers, json_integer(((const Claim *)claim)->number));
}

/* A reservation that has lasted from one sweep to the next was rolled back, or has been forgotten.
 */
static gboolean has_lapsed(G_GNUC_UNUSED void *key, void *number, void *last_swept)
{
    return (int64_t)GPOINTER_TO_SIZE(number) <= *(const int64_t *)last_swept;
}

/* Returns the number up to which a claim is stale unless it is listed. */
static int64_t list_held(json_t *numbers)
{
    static int64_t last_swept;
    SCOPE_LOCK(&lock);
    g_hash_table_foreach_remove(reserved, has_lapsed, &last_swept);
    if (held)
        g_hash_table_foreach(held, add_number, numbers);
    int64_t last = last_swept;
    last_swept = last_number;
    return last;
}

bool claims_drop_stale(GError **error)
{
    auto_json json_t *numbers = json_array();
    int64_t last = list_held(numbers);
    auto_json json_t *rows = postgres_run_apart(
        SQL("DELETE FROM claims WHERE replica_id = $1 AND number <= $2"
            " AND number NOT IN (SELECT json_array_elements_text($3::json)::bigint)",
            SQL_TEXT(owner), SQL_INT(last), SQL_JSON(numbers)),
        error);
    return rows != NULL;
}
