#include "api/e2b/record.h"

#include "api/e2b/front.h"
#include "api/e2b/reply.h"
#include "api/listener.h"
#include "api/ports/preview.h"
#include "base/id.h"
#include "control/sandbox/expiry.h"
#include "control/seal/seal.h"
#include "store/store.h"

#include <string.h>

#define ID_BYTES 16
#define TOKEN_BYTES 32
#define SETTINGS_BYTES_MAX (128 << 10) /* each request for the sandbox reads them */
#define LIST_BATCH 200
#define FROM_LIVE                                                                                  \
    " FROM e2b_sandboxes e JOIN sandboxes s ON s.id = e.sandbox_id WHERE s.deleted_at IS NULL"

static bool has_consent;

const Setting e2b_settings[] = {
    {"e2b-public-ports", SETTING_BOOL, &has_consent,
     "Off loopback or through a proxy too, let whoever knows an E2B sandbox's id reach its ports"},
    {0},
};

void e2b_sandbox_free(E2bSandbox *sandbox)
{
    if (!sandbox)
        return;
    json_decref(sandbox->row);
    json_decref(sandbox->tokens);
    sandbox_free(sandbox->core);
    g_free(sandbox);
}

char *e2b_id_new(void)
{
    return random_hex(ID_BYTES);
}

bool e2b_id_is_valid(const char *id)
{
    return hex_decode(id, (char[ID_BYTES]){0}, ID_BYTES);
}

bool e2b_check_settings(const json_t *settings, GError **error)
{
    return json_dumpb(settings, NULL, 0, JSON_COMPACT) <= SETTINGS_BYTES_MAX ||
           fail(error, ERROR_INVALID, "`templateID` and `network` are over %d bytes of JSON",
                SETTINGS_BYTES_MAX);
}

bool e2b_sandbox_insert(const char *id, const char *sandbox_id, const json_t *settings,
                        GError **error)
{
    g_autofree char *envd = random_hex(TOKEN_BYTES);
    g_autofree char *traffic = random_hex(TOKEN_BYTES);
    auto_json json_t *tokens = json_pack("{s:s, s:s}", "envd", envd, "traffic", traffic);
    g_autofree char *sealed = seal_json(tokens, id, error);
    return sealed &&
           store_run(SQL("INSERT INTO e2b_sandboxes (id, sandbox_id, tokens_sealed, settings_json)"
                         " VALUES ($1, $2, $3, $4)",
                         SQL_TEXT(id), SQL_TEXT(sandbox_id), SQL_TEXT(sealed), SQL_JSON(settings)),
                     error);
}

bool e2b_sandbox_store_settings(const E2bSandbox *sandbox, GError **error)
{
    return store_run(SQL("UPDATE e2b_sandboxes SET settings_json = $2 WHERE id = $1",
                         SQL_TEXT(sandbox->id), SQL_JSON(sandbox->settings)),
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
                          .settings = json_object_get(row, "settings_json"),
                          .core = core};
    return g_memdup2(&sandbox, sizeof sandbox);
}

static json_t *tokens_of(const json_t *row, GError **error)
{
    return unseal_json(json_get_string(row, "tokens_sealed"), json_get_string(row, "id"), error);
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

E2bSandbox *e2b_sandbox_load(const char *id, GError **error)
{
    if (!e2b_id_is_valid(id))
        return fail_not_found(error);
    auto_json json_t *row = store_find(
        "sandbox", SQL("SELECT * FROM e2b_sandboxes WHERE id = $1", SQL_TEXT(id)), error);
    Sandbox *core = row ? sandbox_load(json_get_string(row, "sandbox_id"), error) : NULL;
    if (!core)
        return NULL;
    g_autoptr(E2bSandbox) sandbox = sandbox_from_row(row, core);
    if (is_gone(core))
        return fail_not_found(error);
    sandbox->tokens = tokens_of(row, error);
    sandbox->envd_token = json_get_string(sandbox->tokens, "envd");
    sandbox->traffic_token = json_get_string(sandbox->tokens, "traffic");
    return sandbox->tokens ? g_steal_pointer(&sandbox) : NULL;
}

E2bSandbox *e2b_sandbox_of(const ApiCall *call, GError **error)
{
    g_autoptr(E2bSandbox) sandbox = e2b_sandbox_load(api_parameter(call, "id"), error);
    if (!sandbox)
        return NULL;
    if (!g_str_equal(sandbox->core->organization_id, call->caller.organization_id))
        return fail_not_found(error);
    /* For the audit log. */
    json_object_set_new(call->parameters, "sandbox_id", json_string(sandbox->core->id));
    return g_steal_pointer(&sandbox);
}

E2bSandbox *e2b_sandbox_search(bool (*accepts)(const char *token, void *data), void *data,
                               GError **error)
{
    auto_json json_t *rows = store_rows(SQL("SELECT e.id, e.tokens_sealed" FROM_LIVE), error);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        auto_json json_t *tokens = tokens_of(row, error);
        if (!tokens)
            return NULL;
        if (accepts(json_get_string(tokens, "envd"), data))
            return e2b_sandbox_load(json_get_string(row, "id"), error);
    }
    return rows ? fail_not_found(error) : NULL;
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

bool e2b_sandbox_is_running(const E2bSandbox *sandbox)
{
    return state_destination(sandbox->core->state) == STATE_RUNNING ||
           sandbox_is_set_aside(sandbox->core);
}

/* A proxy in front of a loopback listener brings in the world. */
static bool is_forwarded(const HttpHead *request)
{
    for (size_t i = 0; i < request->header_count; i++) {
        g_autofree char *name = g_ascii_strdown(request->headers[i].name, -1);
        if (g_str_equal(name, "forwarded") || g_str_has_prefix(name, "x-forwarded-"))
            return true;
    }
    return false;
}

bool e2b_allows_public_ports(const HttpHead *request)
{
    return has_consent || (listener_is_on_loopback() && !is_forwarded(request));
}

bool e2b_sandbox_is_public(const E2bSandbox *sandbox, const HttpHead *request)
{
    const json_t *network = json_object_get(sandbox->settings, "network");
    return e2b_allows_public_ports(request) &&
           !json_is_false(json_object_get(network, "allowPublicTraffic"));
}

json_t *e2b_sandbox_identity_variables(const E2bSandbox *sandbox, GError **error)
{
    auto_json json_t *own = sandbox_env(sandbox->core, error);
    if (!own)
        return NULL;
    json_t *variables =
        json_pack("{s:s, s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", sandbox->id,
                  "E2B_TEMPLATE_ID", json_get_string(sandbox->settings, "templateID"),
                  "E2B_TEAM_ID", sandbox->core->organization_id);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (own, name, value)
        json_object_del(variables, name);
    return variables;
}

static json_t *identity_of(const E2bSandbox *sandbox)
{
    const char *template = json_get_string(sandbox->settings, "templateID");
    return json_pack("{s:s, s:s, s:s, s:s, s:s}", "sandboxID", sandbox->id, "templateID", template,
                     "alias", template, "clientID", "space", "envdVersion", E2B_ENVD_VERSION);
}

json_t *e2b_sandbox_to_json(const E2bSandbox *sandbox, const HttpExchange *exchange)
{
    g_autofree char *domain = preview_domain(exchange);
    json_t *json = identity_of(sandbox);
    json_object_update_new(json, json_pack("{s:s, s:s, s:s?}", "domain", domain, "envdAccessToken",
                                           sandbox->envd_token, "trafficAccessToken",
                                           e2b_sandbox_is_public(sandbox, exchange->request)
                                               ? NULL
                                               : sandbox->traffic_token));
    return json;
}

json_t *e2b_sandbox_to_detail(const E2bSandbox *sandbox)
{
    const Sandbox *core = sandbox->core;
    json_t *json = identity_of(sandbox);
    json_object_update(json, sandbox->settings);
    json_object_update_new(
        json,
        json_pack("{s:o, s:o, s:s, s:I, s:I, s:I, s:O, s:[], s:{s:s, s:b}}", "startedAt",
                  api_time(core->created_at), "endAt",
                  api_time(expiry_time(core) ? expiry_time(core) : core->updated_at), "state",
                  e2b_sandbox_is_running(sandbox) ? "running" : "paused", "cpuCount",
                  (json_int_t)core->shape.vcpu, "memoryMB", (json_int_t)core->shape.memory_mib,
                  "diskSizeMB", (json_int_t)core->shape.disk_mib, "metadata", core->metadata,
                  "volumeMounts", "lifecycle", "onTimeout",
                  expiry_of(core).target == STATE_DELETED ? "kill" : "pause", "autoResume",
                  sandbox_idle_policy(core).wakes_on_access));
    return json;
}
