#include "model/service.h"
#include "cli/common/command.h"
#include "cli/common/new_sandbox.h"
#include "cli/verbs.h"
#include "client/names.h"

#define READY_WAIT "60s"

static struct {
    char *restart, *ready, *health, *health_interval, *stop_signal, *stop_timeout;
    gboolean is_image_command, follows;
} given;

static bool add_checks(json_t *request, GError **error)
{
    if (given.ready)
        json_object_set_new(request, "ready_command", usage_shell_words(given.ready));
    if (!given.health)
        return !given.health_interval ||
               fail(error, ERROR_INVALID, "--health-interval goes with --health");
    json_t *check = json_pack("{s:o}", "command", usage_shell_words(given.health));
    json_object_set_new(request, "health_check", check);
    return usage_set_duration(check, "interval", given.health_interval, error);
}

static json_t *add_request(const char *name, char **words, GError **error)
{
    auto_json json_t *request = json_pack("{s:b}", "image_command", given.is_image_command);
    int64_t signal = 0;
    if (!words[0] && !given.is_image_command) {
        error_set(error, ERROR_INVALID, "give a command after --, or --image-command");
        return NULL;
    }
    if ((words[0] && !command_add_words(request, words, error)) ||
        (given.stop_signal && !signal_parse(given.stop_signal, &signal, error)))
        return NULL;
    if (signal)
        json_object_set_new(request, "stop_signal", json_integer(signal));
    g_autofree char *restart = g_strdup(given.restart);
    bool is_good = usage_set_text(request, "name", name, error) &&
                   environment_add(request, error) &&
                   usage_set_text(request, "user", command_given.user, error) &&
                   usage_set_text(request, "cwd", command_given.workdir, error) &&
                   usage_set_text(request, "restart",
                                  restart ? g_strdelimit(restart, "-", '_') : NULL, error) &&
                   usage_set_duration(request, "stop_timeout", given.stop_timeout, error) &&
                   add_checks(request, error);
    return is_good ? g_steal_pointer(&request) : NULL;
}

static bool await_ready(Client *client, const char *id, const json_t *started, GError **error)
{
    const char *name = json_get_string(started, "name");
    if (!json_is_array(json_object_get(started, "ready_command")) ||
        g_strcmp0(json_get_string(started, "state"), "inactive") == 0)
        return true;
    g_autofree char *path = client_path("/v1/sandboxes/%s/services/%s?wait=" READY_WAIT, id, name);
    auto_json json_t *service = client_call(client, "GET", path, NULL, error);
    return service &&
           (json_get_bool(service, "ready") ||
            fail(error, ERROR_TIMEOUT, "%s is %s, and not ready; see `space service logs %s %s`",
                 name, json_get_string(service, "state"), id, name));
}

static bool add(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = add_request(arguments[1], arguments + 2, error);
    g_autofree char *id = request ? names_find_sandbox(client, arguments[0], error) : NULL;
    g_autofree char *path = id ? client_path("/v1/sandboxes/%s/services", id) : NULL;
    auto_json json_t *service = path ? client_call(client, "POST", path, request, error) : NULL;
    if (g_strcmp0(json_get_string(service, "state"), "inactive") == 0)
        output_note("the service will start when the sandbox runs");
    return service && await_ready(client, id, service, error);
}

static bool list(Client *client, char **arguments, GError **error)
{
    static const Column columns[] = {
        {"NAME", "name"},
        {"STATE", "state"},
        {"HEALTH", "health.status"},
        {"RESTARTS", "restarts"},
        {"LAST EXIT", "exit_code"},
        {"STARTED", "started_at", cell_age},
        {"COMMAND", "command", cell_command},
        {0},
    };
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    g_autofree char *path = id ? client_path("/v1/sandboxes/%s/services", id) : NULL;
    auto_json json_t *page = path ? client_call(client, "GET", path, NULL, error) : NULL;
    if (page)
        output_listing(&listing_style, columns, json_object_get(page, "data"));
    return page != NULL;
}

static bool show_logs(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    g_autofree char *path =
        id ? client_path("/v1/sandboxes/%s/services/%s", id, arguments[1]) : NULL;
    auto_json json_t *service = path ? client_call(client, "GET", path, NULL, error) : NULL;
    g_auto(Follow) follow = {client, id, .process_id = json_get_string(service, "process_id"),
                             .only_watches = true, .stops_at_present = !given.follows};
    return service && follow_process(&follow, error);
}

static bool act_on_each(Client *client, char **arguments, const char *method, const char *action,
                        GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    for (char **name = arguments + 1; id && *name; name++) {
        g_autofree char *place = client_path("/v1/sandboxes/%s/services/%s", id, *name);
        g_autofree char *path = g_strconcat(place, action, NULL);
        auto_json json_t *service = client_call(client, method, path, NULL, error);
        if (!service ||
            (g_str_equal(action, ":restart") && !await_ready(client, id, service, error)))
            return false;
    }
    return id != NULL;
}

static bool stop(Client *client, char **arguments, GError **error)
{
    return act_on_each(client, arguments, "POST", ":stop", error);
}

static bool restart(Client *client, char **arguments, GError **error)
{
    return act_on_each(client, arguments, "POST", ":restart", error);
}

static bool remove_each(Client *client, char **arguments, GError **error)
{
    return act_on_each(client, arguments, "DELETE", "", error);
}

int verb_service(char **argv)
{
    static const GOptionEntry add_options[] = {
        OPTION_TEXT("user", 'u', &command_given.user, "NAME", "Run as this user, such as root"),
        OPTION_TEXT("workdir", 'w', &command_given.workdir, "DIR", "Run in this directory"),
        OPTION_FLAG("image-command", 0, &given.is_image_command,
                    "Run the template's ENTRYPOINT, with COMMAND or its CMD"),
        OPTION_TEXT("restart", 0, &given.restart, "WHEN", "always (default), on-failure or never"),
        OPTION_TEXT("ready", 0, &given.ready, "COMMAND", "Succeeds once it is up; wait for that"),
        OPTION_TEXT("health", 0, &given.health, "COMMAND", "Succeeds for as long as it is well"),
        OPTION_TEXT("health-interval", 0, &given.health_interval, "TIME",
                    "How often to run that (default: 30s)"),
        OPTION_TEXT("stop-signal", 0, &given.stop_signal, "SIGNAL", "Stops it (default: TERM)"),
        OPTION_TEXT("stop-timeout", 0, &given.stop_timeout, "TIME",
                    "Kill it this long after that (default: 10s)"),
        {0},
    };
    static const GOptionEntry log_options[] = {
        OPTION_FLAG("follow", 'f', &given.follows, "Go on, through its restarts"),
        {0},
    };
    const Subverb subverbs[] = {
        {"add",
         add,
         {"SANDBOX NAME -- COMMAND", "Starts a command, and keeps it running.", 2, ANY_NUMBER,
          OPTION_TABLES(add_options, environment_options)}},
        {"ls", list, {"SANDBOX", "Lists its services.", 1, 1, OPTION_TABLES(listing_options)}},
        {"logs",
         show_logs,
         {"SANDBOX NAME", "Prints a service's output.", 2, 2, OPTION_TABLES(log_options)}},
        {"stop",
         stop,
         {"SANDBOX NAME...", "Stops services until a restart, or the sandbox's next boot.", 2,
          ANY_NUMBER}},
        {"restart", restart, {"SANDBOX NAME...", "Starts services anew.", 2, ANY_NUMBER}},
        {"rm", remove_each, {"SANDBOX NAME...", "Stops and forgets services.", 2, ANY_NUMBER}},
        {0},
    };
    return usage_run_subverb(subverbs, "Manages commands that a sandbox keeps running.", argv);
}
