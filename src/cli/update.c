#include "base/tool.h"
#include "cli/common/egress.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/operation.h"

#define RACE_PATIENCE SECONDS(60)
#define RACE_PAUSE MILLISECONDS(100)

/* *ret_is_stale says that what the request adds to is no longer the sandbox's. Sending it all the
 * same would undo another update. */
static json_t *send_change(Client *client, const char *id, bool *ret_is_stale, GError **error)
{
    g_autofree char *path = client_path("/v1/sandboxes/%s", id);
    g_autofree char *settings_etag = NULL;
    g_autofree char *policy_etag = NULL;
    auto_json json_t *sandbox =
        client_send(client, &(ClientRequest){"GET", path, .ret_etag = &settings_etag}, error);
    auto_json json_t *request = sandbox ? sandbox_settings_request(sandbox, error) : NULL;
    if (!request || !egress_add_to_update(client, id, request, &policy_etag, error) ||
        !egress_lend_secrets(client, id, error))
        return NULL;
    if (json_object_size(request) == 0) {
        error_set(error, ERROR_INVALID, "nothing to change; see `space update --help`");
        return NULL;
    }
    /* That of the settings covers the policy too. */
    bool edits_settings =
        json_object_get(request, "metadata") || json_object_get(request, "auto_lifecycle");
    const char *etag = edits_settings && settings_etag ? settings_etag : policy_etag;
    g_autofree char *condition = etag ? g_strconcat("If-Match: ", etag, NULL) : NULL;
    json_t *accepted = client_send(
        client,
        &(ClientRequest){"PATCH", path, request, .headers = ARGV("Prefer: wait=2", condition)},
        error);
    *ret_is_stale = error_is(*error, ERROR_PRECONDITION) &&
                    g_strcmp0(error_detail(*error, "header"), "If-Match") == 0;
    return accepted;
}

static json_t *submit(Client *client, const char *id, GError **error)
{
    for (Deadline deadline = deadline_in(RACE_PATIENCE);; g_usleep(RACE_PAUSE)) {
        bool is_stale = false;
        g_autoptr(GError) cause = NULL;
        json_t *accepted = send_change(client, id, &is_stale, &cause);
        if (is_stale && deadline_poll_ms(deadline) > 0)
            continue;
        if (cause)
            g_propagate_error(error, g_steal_pointer(&cause));
        return accepted;
    }
}

static bool change(Client *client, const char *id, const char *name, G_GNUC_UNUSED void *data,
                   GError **error)
{
    auto_json json_t *accepted = submit(client, id, error);
    auto_json json_t *operation = accepted ? client_operation_wait(client, accepted, error) : NULL;
    if (operation)
        output_line(name);
    return operation != NULL;
}

static bool update(Client *client, char **names, GError **error)
{
    return usage_for_each_sandbox(client, names, change, NULL, error);
}

int verb_update(char **argv)
{
    const Usage usage = {"SANDBOX...", "Changes the settings that are given, and no others.", 1,
                         ANY_NUMBER, OPTION_TABLES(sandbox_update_options, egress_options)};
    return usage_run(&usage, argv, update);
}
