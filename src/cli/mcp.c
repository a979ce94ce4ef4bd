#include "model/mcp.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/thread.h"
#include "cli/common/egress.h"
#include "cli/common/mounts.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/output.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/client.h"
#include "client/names.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#define PING_PERIOD MINUTES(30)
#define IN_FLIGHT_MAX 64
/* For answers that are due when the input ends, as they are for a script. */
#define FAREWELL_TIME SECONDS(60)

/* ---- The bridge. Each message has a thread, so that a long command holds up neither others nor
 * its own cancelling. The main thread reads, and sees to the signals and to keeping the session
 * alive. */

static struct {
    const Client *client;
    const char *settings;
    GMutex session_lock, output_lock;
    char *session;
    json_t *greeting; /* the client's `initialize`, or ours for a stateless client */
    int in_flight;
} bridge;

static bool gather(const char *bytes, size_t size, void *text, G_GNUC_UNUSED GError **error)
{
    g_string_append_len(text, bytes, (gssize)size);
    return true;
}

/* JSON null if there is no answer. It goes as a download, which is never sent twice. */
static json_t *exchange(const char *method, const char *name, const char *value,
                        const json_t *message, GError **error)
{
    g_autoptr(Client) client = client_copy(bridge.client);
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *header = value ? g_strconcat(name, ": ", value, NULL) : NULL;
    const char *headers[] = {"Accept: application/json, text/event-stream", header, NULL};
    auto_json json_t *sent =
        client_send(client,
                    &(ClientRequest){method, "/mcp", message, .headers = headers,
                                     .download = gather, .data = text},
                    error);
    if (!sent)
        return NULL;
    return text->len ? json_parse(text->str, text->len, error) : json_null();
}

/* Call these two with the session's lock held. */
static json_t *open_session(GError **error)
{
    json_t *answer = exchange("POST", MCP_SETTINGS_HEADER, bridge.settings, bridge.greeting, error);
    const json_t *meta = json_object_get(json_object_get(answer, "result"), "_meta");
    if (meta) {
        g_free(bridge.session);
        bridge.session = g_strdup(json_get_string(meta, MCP_SESSION_META));
    }
    return answer;
}

static void close_session(void)
{
    g_autofree char *session = g_steal_pointer(&bridge.session);
    g_autoptr(GError) error = NULL;
    json_decref(session ? exchange("DELETE", MCP_SESSION_HEADER, session, NULL, &error) : NULL);
    if (error && !error_is(error, ERROR_NOT_FOUND))
        output_note("cannot end the session, so it is left to expire: %s", error->message);
}

/* Opens a new one if the current one is `expired`. */
static char *current_session(const char *expired)
{
    SCOPE_LOCK(&bridge.session_lock);
    if (expired && g_strcmp0(bridge.session, expired) == 0)
        json_decref(open_session(NULL));
    return g_strdup(bridge.session);
}

static json_t *forward(const json_t *message, GError **error)
{
    g_autofree char *session = current_session(NULL);
    json_t *answer = exchange("POST", MCP_SESSION_HEADER, session, message, error);
    if (answer || !session || !error_is(*error, ERROR_NOT_FOUND))
        return answer;
    g_clear_error(error);
    g_autofree char *renewed = current_session(session);
    return exchange("POST", MCP_SESSION_HEADER, renewed, message, error);
}

/* Takes `answer`. */
static void emit(json_t *answer)
{
    auto_json json_t *taken = answer;
    if (!taken || json_is_null(taken))
        return;
    g_autofree char *text = json_format(taken);
    SCOPE_LOCK(&bridge.output_lock);
    if (file_write_all(STDOUT_FILENO, text, strlen(text), NULL))
        file_write_all(STDOUT_FILENO, "\n", 1, NULL);
}

static json_t *refusal(const json_t *message, const GError *cause)
{
    return mcp_is_request(message) ? mcp_failure(message, MCP_INTERNAL_ERROR, cause->message)
                                   : NULL;
}

/* A stateless client sends no `initialize`, and still gets a session of its own. Returns the answer
 * to `message` if there can be none. */
static json_t *greet_for(const json_t *message)
{
    SCOPE_LOCK(&bridge.session_lock);
    if (bridge.session || !json_object_get(mcp_meta(message), MCP_VERSION_META))
        return NULL;
    json_decref(bridge.greeting);
    bridge.greeting =
        json_pack("{s:s, s:i, s:s}", "jsonrpc", "2.0", "id", 0, "method", "initialize");
    g_autoptr(GError) error = NULL;
    auto_json json_t *answer = open_session(&error);
    const char *cause = json_get_string(json_object_get(answer, "error"), "message");
    return bridge.session
               ? NULL
               : mcp_failure(message, MCP_INTERNAL_ERROR, error ? error->message : cause);
}

static void *relay(void *data)
{
    auto_json json_t *message = data;
    g_autoptr(GError) error = NULL;
    json_t *answer =
        (mcp_is_request(message) ? greet_for(message) : NULL) ?: forward(message, &error);
    emit(answer ? answer : refusal(message, error));
    g_atomic_int_add(&bridge.in_flight, -1);
    return NULL;
}

static void greet(json_t *message)
{
    SCOPE_LOCK(&bridge.session_lock);
    close_session();
    json_decref(bridge.greeting);
    bridge.greeting = json_incref(message);
    g_autoptr(GError) error = NULL;
    json_t *answer = open_session(&error);
    emit(answer ? answer : refusal(message, error));
}

static void take_line(const char *line, size_t size)
{
    size_t mark = g_str_has_prefix(line, "\ufeff") ? strlen("\ufeff") : 0;
    if (mark + strspn(line + mark, " \t\r") >= size)
        return;
    /* The server will refuse a NUL, but the refusal needs the request's id. */
    auto_json json_t *message = json_loadb(line + mark, size - mark, JSON_ALLOW_NUL, NULL);
    g_autoptr(GError) error = NULL;
    if (!message) {
        emit(mcp_failure(NULL, MCP_PARSE_ERROR, "this line is not JSON"));
    } else if (g_strcmp0(json_get_string(message, "method"), "initialize") == 0) {
        greet(message);
    } else if (g_atomic_int_add(&bridge.in_flight, 1) >=
               IN_FLIGHT_MAX * (2 - mcp_is_request(message))) {
        error_set(&error, ERROR_RATE_LIMITED, "at most %d requests at a time", IN_FLIGHT_MAX);
    } else if (thread_start("mcp", relay, message, &error)) {
        message = NULL;
    }
    if (error) {
        g_atomic_int_add(&bridge.in_flight, -1);
        emit(refusal(message, error));
    }
}

/* False at the input's end. */
static bool read_lines(GString *pending, GError **error)
{
    char buffer[65536];
    ssize_t count = read(STDIN_FILENO, buffer, sizeof buffer);
    if (count <= 0) {
        take_line(pending->str, pending->len);
        return false;
    }
    size_t seen = pending->len;
    g_string_append_len(pending, buffer, count);
    for (const char *end = NULL; (end = memchr(pending->str + seen, '\n', pending->len - seen));
         seen = 0) {
        take_line(pending->str, (size_t)(end - pending->str));
        g_string_erase(pending, 0, end + 1 - pending->str);
    }
    return pending->len <= 2 * MCP_MESSAGE_MAX ||
           fail(error, ERROR_TOO_LARGE, "a message is at most %zu MiB", MCP_MESSAGE_MAX >> 20);
}

static void *ping(void *unused)
{
    auto_json json_t *message =
        json_pack("{s:s, s:i, s:s}", "jsonrpc", "2.0", "id", 0, "method", "ping");
    g_autoptr(GError) error = NULL;
    json_decref(forward(message, &error));
    return unused;
}

static int open_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

/* Passes MCP messages between stdio and the server's /mcp until the input ends or a signal comes,
 * and then ends the session. `settings` is the value of the header that configures it. */
static bool mcp_bridge_run(const Client *client, const char *settings, GError **error)
{
    bridge.client = client_copy(client);
    bridge.settings = g_strdup(settings);
    auto_fd int signals = open_signals();
    if (signals < 0)
        return fail_errno(error, "signalfd");
    g_autoptr(GString) pending = g_string_new(NULL);
    struct pollfd waits[] = {{signals, POLLIN}, {STDOUT_FILENO, 0}, {STDIN_FILENO, POLLIN}};
    for (bool goes_on = true; goes_on;) {
        int ready = poll(waits, G_N_ELEMENTS(waits), (int)(PING_PERIOD / MILLISECONDS(1)));
        if (ready == 0)
            thread_start("ping", ping, NULL, NULL);
        else if (ready > 0)
            goes_on = !waits[0].revents && !waits[1].revents && read_lines(pending, error);
    }
    for (Deadline limit = deadline_in(FAREWELL_TIME); g_atomic_int_get(&bridge.in_flight) > 0;)
        if (deadline_poll_ms(limit) == 0 || poll(waits, 2, 20) != 0)
            break;
    SCOPE_LOCK(&bridge.session_lock);
    close_session();
    return !*error;
}

/* ---- The verb. */

static char **sandboxes;
static gboolean keeps, prints_config, is_stateless;

/* Only what the options say: the server has its own defaults, and its own idle policy. */
static json_t *create_settings(Client *client, GError **error)
{
    json_t *create = mounts_check(false, error) ? new_sandbox_request(client, false, error) : NULL;
    json_object_del(create, "auto_lifecycle");
    if (g_strcmp0(json_get_string(create, "template"), "seed") == 0)
        json_object_del(create, "template");
    if (json_object_size(json_object_get(create, "env")) == 0)
        json_object_del(create, "env");
    return create;
}

/* The server lends them to each sandbox that it makes. */
static bool add_secrets(json_t *settings, GError **error)
{
    auto_json json_t *secrets = json_array();
    const char *name = NULL;
    json_t *hosts = NULL;
    json_object_foreach (egress_secrets_to_lend(), name, hosts) {
        if (prints_config)
            return fail(error, ERROR_INVALID,
                        "this would print $%s; store it first with `space secret add`", name);
        json_t *secret = json_pack("{s:s, s:O}", "name", name, "allowed_hosts", hosts);
        json_array_append_new(secrets, secret);
        json_object_set(settings, "secrets", secrets);
        if (!usage_set_text(secret, "value", g_getenv(name), error))
            return fail_prefix(error, "$%s", name);
    }
    return true;
}

static char *format_settings(Client *client, GError **error)
{
    auto_json json_t *create = create_settings(client, error);
    auto_json json_t *ids = json_array();
    if (!create)
        return NULL;
    for (char **name = sandboxes; name && *name; name++) {
        g_autofree char *id = names_find_sandbox(client, *name, error);
        if (!id)
            return NULL;
        json_array_append_new(ids, json_string(id));
    }
    auto_json json_t *settings =
        json_pack("{s:O*, s:O*, s:o*}", "create", json_object_size(create) ? create : NULL,
                  "sandboxes", sandboxes ? ids : NULL, "keep", keeps ? json_true() : NULL);
    if (is_stateless)
        json_object_set_new(settings, "stateless", json_true());
    return add_secrets(settings, error) ? json_dumps(settings, JSON_COMPACT | JSON_ENSURE_ASCII)
                                        : NULL;
}

static bool serve(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    g_autofree char *settings = format_settings(client, error);
    if (!settings)
        return false;
    if (!prints_config)
        return mcp_bridge_run(client, settings, error);
    auto_json json_t *config = json_pack(
        "{s:s, s:s+, s:{s:s, s:s}}", "type", "http", "url", client_url(client), "/mcp", "headers",
        "Authorization", "Bearer ${SPACE_API_TOKEN}", MCP_SETTINGS_HEADER, settings);
    output_json(config);
    return true;
}

int verb_mcp(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_LIST("sandbox", 0, &sandboxes, "SANDBOX", "Use this sandbox, and make none"),
        OPTION_FLAG("keep", 0, &keeps, "Keep the sandboxes and checkpoints when the client goes"),
        OPTION_FLAG("print-config", 0, &prints_config, "Print the same set-up for an HTTP client"),
        OPTION_FLAG("stateless", 0, &is_stateless,
                    "With that: let HTTP clients go without a session, and share one sandbox"),
        {0},
    };
    const Usage usage = {"",
                         "Gives an agent a sandbox, as an MCP server on stdin and stdout. No tool "
                         "can change what these options say.",
                         .options =
                             OPTION_TABLES(options, new_sandbox_options, shape_options,
                                           environment_options, mount_options, egress_options)};
    return usage_run(&usage, argv, serve);
}
