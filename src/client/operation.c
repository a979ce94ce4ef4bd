#include "client/operation.h"

#include "base/tool.h"

/* For a server that ignores Prefer. */
#define POLL_PAUSE MILLISECONDS(50)

json_t *operation_start(Client *client, const char *method, const char *path, const json_t *body,
                        GError **error)
{
    ClientRequest request = {method, path, body, .headers = ARGV("Prefer: wait=2")};
    return client_send(client, &request, error);
}

static bool is_over(const json_t *operation)
{
    const char *state = json_get_string(operation, "state");
    return state && !g_str_equal(state, "queued") && !g_str_equal(state, "running");
}

static bool check_success(const json_t *operation, GError **error)
{
    const char *state = json_get_string(operation, "state");
    const char *message = json_get_string(json_object_get(operation, "terminal_error"), "message");
    if (g_str_equal(state, "succeeded"))
        return true;
    if (!message)
        return fail(error, ERROR_PRECONDITION, "the operation ended as %s", state);
    const char *code = json_get_string(operation, "terminal_error_code");
    return fail(error,
                g_strcmp0(code, "capacity_unavailable") == 0 ? ERROR_CAPACITY : ERROR_PRECONDITION,
                "%s", message);
}

json_t *client_operation_wait(Client *client, const json_t *accepted, GError **error)
{
    const char *id = json_get_string(accepted, "operation_id");
    if (!id) {
        error_set(error, ERROR_PROTOCOL, "the server named no operation");
        return NULL;
    }
    g_autofree char *path = client_path("/v1/operations/%s", id);
    auto_json json_t *operation = json_incref(json_object_get(accepted, "operation"));
    for (gulong pause = 0; !is_over(operation); pause = POLL_PAUSE) {
        g_usleep(pause);
        json_decref(operation);
        operation = client_send(
            client, &(ClientRequest){"GET", path, .headers = ARGV("Prefer: wait=30")}, error);
        if (!operation)
            return NULL;
    }
    return check_success(operation, error) ? g_steal_pointer(&operation) : NULL;
}

json_t *operation_run(Client *client, const char *method, const char *sandbox_id,
                      const char *suffix, const json_t *body, GError **error)
{
    g_autofree char *sandbox_path = client_path("/v1/sandboxes/%s", sandbox_id);
    g_autofree char *path = g_strconcat(sandbox_path, suffix, NULL);
    auto_json json_t *accepted = operation_start(client, method, path, body, error);
    return accepted ? client_operation_wait(client, accepted, error) : NULL;
}
