#include "control/e2b/record.h"

#include "base/id.h"
#include "control/sandbox/clocks.h"
#include "store/store.h"

#include <string.h>

#define ID_BYTES 16
#define SETTINGS_BYTES_MAX (128 << 10) /* each request for the sandbox reads them */
#define LIST_BATCH 200
#define FROM_LIVE                                                                                  \
    " FROM e2b_sandboxes e JOIN sandboxes s ON s.id = e.sandbox_id WHERE s.deleted_at IS NULL"

void e2b_sandbox_free(E2bSandbox *sandbox)
{
    if (!sandbox)
        return;
    json_decref(sandbox->row);
    sandbox_free(sandbox->core);
    g_free(sandbox);
}

bool e2b_id_is_valid(const char *id)
{
    return hex_decode(id, (char[ID_BYTES]){0}, ID_BYTES);
}

json_t *e2b_settings_encode(const E2bSettings *settings, GError **error)
{
    auto_json json_t *json =
        json_pack("{s:s, s:b, s:O*}", "templateID", settings->template, "allowInternetAccess",
                  settings->has_internet, "network", settings->network);
    if (json_dumpb(json, NULL, 0, JSON_COMPACT) <= SETTINGS_BYTES_MAX)
        return g_steal_pointer(&json);
    error_set(error, ERROR_INVALID, "`templateID` and `network` are over %d bytes of JSON",
              SETTINGS_BYTES_MAX);
    return NULL;
}

static E2bSettings decode_settings(const json_t *json)
{
    return (E2bSettings){json_get_string(json, "templateID"),
                         json_get_bool(json, "allowInternetAccess"),
                         json_object_get(json, "network")};
}

bool e2b_on_create(const char *sandbox_id, const json_t *data, GError **error)
{
    g_autofree char *id = random_hex(ID_BYTES);
    return store_run(
        SQL("INSERT INTO e2b_sandboxes (id, sandbox_id, settings_json) VALUES ($1, $2, $3)",
            SQL_TEXT(id), SQL_TEXT(sandbox_id), SQL_JSON(data)),
        error);
}

/* The settings are read now: an update may have run since the fork was asked for. */
bool e2b_on_fork(const char *sandbox_id, G_GNUC_UNUSED const json_t *data, GError **error)
{
    auto_json json_t *parent =
        store_find("sandbox",
                   SQL("SELECT settings_json FROM e2b_sandboxes"
                       " WHERE sandbox_id = (SELECT parent_id FROM sandboxes WHERE id = $1)",
                       SQL_TEXT(sandbox_id)),
                   error);
    return parent && e2b_on_create(sandbox_id, json_object_get(parent, "settings_json"), error);
}

bool e2b_on_update(const char *sandbox_id, const json_t *data, GError **error)
{
    return store_run(SQL("UPDATE e2b_sandboxes SET settings_json = $2 WHERE sandbox_id = $1",
                         SQL_TEXT(sandbox_id), SQL_JSON(data)),
                     error);
}

char *e2b_core_id(const char *id, GError **error)
{
    auto_json json_t *row = store_row(SQL("SELECT sandbox_id FROM e2b_sandboxes WHERE id = $1",
                                          SQL_TEXT(e2b_id_is_valid(id) ? id : "")),
                                      error);
    const char *found = json_get_string(row, "sandbox_id");
    return row ? g_strdup(found ? found : "") : NULL;
}

/* Takes `core`. */
static E2bSandbox *sandbox_from_row(json_t *row, Sandbox *core)
{
    E2bSandbox sandbox = {.row = json_incref(row),
                          .id = json_get_string(row, "id"),
                          .settings = decode_settings(json_object_get(row, "settings_json")),
                          .core = core};
    return g_memdup2(&sandbox, sizeof sandbox);
}

/* An expiry counts from its very moment, though carrying it out takes a second. */
static bool is_gone(const Sandbox *core)
{
    IdleStep expiry = expiry_step(core);
    return state_destination(core->state) >= STATE_FAILED ||
           (expiry.target == STATE_DELETED && expiry.time <= clock_now());
}

static void *fail_not_found(GError **error)
{
    error_set(error, ERROR_NOT_FOUND, "no such sandbox");
    return NULL;
}

static E2bSandbox *load(Sql sql, GError **error)
{
    auto_json json_t *row = store_find("sandbox", sql, error);
    Sandbox *core = row ? sandbox_load(json_get_string(row, "sandbox_id"), error) : NULL;
    if (!core)
        return NULL;
    g_autoptr(E2bSandbox) sandbox = sandbox_from_row(row, core);
    return is_gone(core) ? fail_not_found(error) : g_steal_pointer(&sandbox);
}

E2bSandbox *e2b_sandbox_load(const char *id, GError **error)
{
    return e2b_id_is_valid(id)
               ? load(SQL("SELECT * FROM e2b_sandboxes WHERE id = $1", SQL_TEXT(id)), error)
               : fail_not_found(error);
}

E2bSandbox *e2b_sandbox_load_by_core(const char *sandbox_id, GError **error)
{
    return load(SQL("SELECT * FROM e2b_sandboxes WHERE sandbox_id = $1", SQL_TEXT(sandbox_id)),
                error);
}

/* By our id, for the stretch of ids that `cores` covers. */
static json_t *rows_for(const Caller *caller, const GPtrArray *cores, GError **error)
{
    const char *first = ((const Sandbox *)cores->pdata[0])->id;
    const char *last = ((const Sandbox *)cores->pdata[cores->len - 1])->id;
    bool rises = strcmp(first, last) < 0;
    auto_json json_t *rows = store_rows(
        SQL("SELECT e.*" FROM_LIVE " AND s.organization_id = $1 AND s.id BETWEEN $2 AND $3",
            SQL_TEXT(caller->organization_id), SQL_TEXT(rises ? first : last),
            SQL_TEXT(rises ? last : first)),
        error);
    json_t *by_core = rows ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set(by_core, json_get_string(json_array_get(rows, i), "sandbox_id"),
                        json_array_get(rows, i));
    return by_core;
}

bool e2b_sandbox_each(const Caller *caller, const char *after_id, bool is_oldest_first,
                      bool (*visit)(const E2bSandbox *sandbox, void *data), void *data,
                      GError **error)
{
    for (g_autofree char *position = g_strdup(after_id);;) {
        g_autoptr(GPtrArray) cores =
            is_oldest_first ? sandbox_list_oldest_first(caller, position, LIST_BATCH, error)
                            : sandbox_list(caller, position, LIST_BATCH, error);
        if (!cores || cores->len == 0)
            return cores != NULL;
        auto_json json_t *rows = rows_for(caller, cores, error);
        if (!rows)
            return false;
        for (guint i = 0; i < cores->len; i++) {
            const Sandbox *core = cores->pdata[i];
            g_free(position);
            position = g_strdup(core->id);
            json_t *row = json_object_get(rows, core->id);
            if (!row || core->settled == STATE_CREATING || is_gone(core))
                continue;
            g_autoptr(E2bSandbox) sandbox =
                sandbox_from_row(row, g_steal_pointer(&cores->pdata[i]));
            if (!visit(sandbox, data))
                return true;
        }
    }
}
