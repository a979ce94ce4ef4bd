/* The service process.Process. */
#include "api/e2b/envd/connect.h"
#include "base/base64.h"
#include "control/guest/command.h"

#include <signal.h>
#include <string.h>

#define SERVICE "/process.Process/"

static bool find_tag(const ConnectCall *call, const char *tag, ProcessSelector *ret, GError **error)
{
    g_autoptr(GPtrArray) running = process_list(call->sandbox_id, false, error);
    if (!running)
        return false;
    for (guint i = 0; i < running->len; i++) {
        const ProcessInfo *info = running->pdata[i];
        if (g_strcmp0(info->tag, tag) == 0) {
            *ret = (ProcessSelector){.pid = info->pid};
            return true;
        }
    }
    error_set(error, ERROR_NOT_FOUND, "no process has that tag");
    error_add_detail(error, "errno", "ESRCH");
    return false;
}

static bool read_selector(const ConnectCall *call, const json_t *message, ProcessSelector *ret,
                          GError **error)
{
    json_t *process = NULL;
    const char *tag = NULL;
    int64_t pid = 0;
    if (!json_read_object(message, "process", JSON_REQUIRED, &process, error) ||
        !json_read_string(process, "tag", JSON_OPTIONAL, &tag, error) ||
        !json_read_int(process, "pid", tag ? JSON_OPTIONAL : JSON_REQUIRED, 0, UINT32_MAX, &pid,
                       error))
        return false;
    *ret = (ProcessSelector){.pid = (uint32_t)pid};
    return !tag || find_tag(call, tag, ret, error);
}

/* Both stay 0 if the request has no terminal. */
static bool read_size(const json_t *request, int64_t *ret_columns, int64_t *ret_rows,
                      GError **error)
{
    json_t *terminal = NULL;
    json_t *size = NULL;
    return json_read_object(request, "pty", JSON_OPTIONAL, &terminal, error) &&
           (!terminal ||
            (json_read_object(terminal, "size", JSON_REQUIRED, &size, error) &&
             json_read_int(size, "cols", JSON_REQUIRED, 1, UINT16_MAX, ret_columns, error) &&
             json_read_int(size, "rows", JSON_REQUIRED, 1, UINT16_MAX, ret_rows, error)));
}

/* Takes `body`. */
static bool send_event(ConnectCall *call, const char *type, json_t *body, GError **error)
{
    return connect_send(call, json_pack("{s:{s:o}}", "event", type, body), error);
}

static bool send_output(ConnectCall *call, const ProcessStream *stream, const ProcessEvent *event,
                        GError **error)
{
    const char *pipe = event->channel == OUTPUT_STDERR ? "stderr" : "stdout";
    g_autofree char *text = g_base64_encode(event->bytes, event->size);
    return send_event(call, "data", json_pack("{s:s}", stream->has_terminal ? "pty" : pipe, text),
                      error);
}

static bool send_end(ConnectCall *call, const ProcessExit *exit, GError **error)
{
    if (exit->ending == ENDING_TIMED_OUT)
        return fail(error, ERROR_TIMEOUT, "the command has outlived its timeout");
    bool has_exited = exit->ending == ENDING_EXITED;
    g_autofree char *name = g_ascii_strdown(g_strsignal(exit->signal), -1);
    g_autofree char *status =
        has_exited
            ? g_strdup_printf("exit status %d", exit->code)
            : g_strdup_printf("signal: %s%s", name, exit->was_oom_killed ? " (out of memory)" : "");
    return send_event(call, "end",
                      json_pack("{s:i, s:b, s:s, s:s*}", "exitCode", has_exited ? exit->code : -1,
                                "exited", has_exited, "status", status, "error",
                                exit->code ? status : NULL),
                      error);
}

static bool relay(ConnectCall *call, ProcessStream *stream, GError **error)
{
    bool is_ok =
        send_event(call, "start", json_pack("{s:I}", "pid", (json_int_t)stream->pid), error);
    while (is_ok) {
        ProcessEvent event;
        AgentWait wait = connect_wait(call);
        if (!process_next(stream, &wait, &event, error))
            return false;
        if (event.type == PROCESS_EXITED)
            return send_end(call, &event.exit, error);
        is_ok =
            event.type == PROCESS_OUTPUT
                ? send_output(call, stream, &event, error)
                : connect_check(call, error) && send_event(call, "keepalive", json_object(), error);
    }
    return false;
}

/* Adds to `arguments` and `variables`, to which the command then points. */
static bool read_program(const json_t *request, Command *command, GPtrArray *arguments,
                         json_t *variables, GError **error)
{
    json_t *process = NULL;
    json_t *words = NULL;
    json_t *env = NULL;
    const char *program = NULL;
    if (!json_read_object(request, "process", JSON_REQUIRED, &process, error) ||
        !json_read_string(process, "cmd", JSON_REQUIRED, &program, error) ||
        !json_read_array(process, "args", JSON_OPTIONAL, &words, error) ||
        !json_read_object(process, "envs", JSON_OPTIONAL, &env, error) ||
        !json_read_string(process, "cwd", JSON_OPTIONAL, &command->cwd, error))
        return false;
    g_ptr_array_add(arguments, (void *)program);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        if (!word)
            return fail(error, ERROR_SHAPE, "`args` must be strings");
        g_ptr_array_add(arguments, (void *)word);
    }
    g_ptr_array_add(arguments, NULL);
    command->arguments = (const char *const *)arguments->pdata;
    json_object_update(variables, env);
    command->env = variables;
    return true;
}

static bool start(ConnectCall *call, GError **error)
{
    Command command = {.user = call->user, .timeout = call->timeout, .has_stdin = true};
    g_autoptr(GPtrArray) arguments = g_ptr_array_new();
    auto_json json_t *variables = e2b_sandbox_identity_variables(call->sandbox, error);
    if (!variables || !read_program(call->request, &command, arguments, variables, error) ||
        !read_size(call->request, &command.columns, &command.rows, error) ||
        !json_read_string(call->request, "tag", JSON_OPTIONAL, &command.tag, error) ||
        !json_read_bool(call->request, "stdin", JSON_OPTIONAL, &command.has_stdin, error))
        return false;
    g_autoptr(ProcessStream) stream = command_start(call->sandbox_id, &command, 0, error);
    /* To the SDKs, not_found would be about a process. */
    if (!stream && error_is(*error, ERROR_NOT_FOUND) && error_detail(*error, "errno"))
        (*error)->code = ERROR_INVALID;
    return stream && relay(call, stream, error);
}

static bool attach(ConnectCall *call, GError **error)
{
    ProcessSelector selector;
    g_autoptr(ProcessStream) stream =
        read_selector(call, call->request, &selector, error)
            ? process_attach(call->sandbox_id, selector, OFFSET_LATEST, 0, error)
            : NULL;
    return stream && relay(call, stream, error);
}

static json_t *process_to_json(const ProcessInfo *info)
{
    json_t *env = json_object();
    for (size_t i = 0; i < json_array_size(info->variables); i++) {
        g_auto(GStrv) pair =
            g_strsplit(json_string_value(json_array_get(info->variables, i)), "=", 2);
        if (pair[0] && pair[1])
            json_object_set_new(env, pair[0], json_string(pair[1]));
    }
    json_t *words = json_copy(info->arguments);
    json_array_remove(words, 0);
    return json_pack("{s:I, s:s*, s:{s:O*, s:o, s:o, s:s*}}", "pid", (json_int_t)info->pid, "tag",
                     info->tag, "config", "cmd", json_array_get(info->arguments, 0), "args", words,
                     "envs", env, "cwd", info->cwd);
}

static json_t *list(ConnectCall *call, GError **error)
{
    g_autoptr(GPtrArray) running = process_list(call->sandbox_id, false, error);
    if (!running)
        return NULL;
    json_t *items = json_array();
    for (guint i = 0; i < running->len; i++)
        json_array_append_new(items, process_to_json(running->pdata[i]));
    return json_pack("{s:o}", "processes", items);
}

static AgentCall *open_input(const ConnectCall *call, const json_t *message, GError **error)
{
    ProcessSelector selector;
    return read_selector(call, message, &selector, error)
               ? process_open_input(call->sandbox_id, selector, error)
               : NULL;
}

static AgentWait wait_for_input(const ConnectCall *call)
{
    AgentWait wait = connect_wait(call);
    wait.deadline = call->deadline;
    return wait;
}

static bool write_input(const ConnectCall *call, AgentCall *input, const json_t *message,
                        GError **error)
{
    json_t *given = NULL;
    const char *text = "";
    if (!json_read_object(message, "input", JSON_REQUIRED, &given, error) ||
        !json_read_string(given, "stdin", JSON_OPTIONAL, &text, error) ||
        !json_read_string(given, "pty", JSON_OPTIONAL, &text, error))
        return false;
    g_autoptr(GBytes) bytes = base64_decode(text, error);
    AgentWait wait = wait_for_input(call);
    return bytes && process_write_input(input, g_bytes_get_data(bytes, NULL),
                                        g_bytes_get_size(bytes), &wait, error);
}

static json_t *send_input(ConnectCall *call, GError **error)
{
    g_autoptr(AgentCall) input = open_input(call, call->request, error);
    return input && write_input(call, input, call->request, error) ? json_object() : NULL;
}

static bool stream_input(ConnectCall *call, GError **error)
{
    g_autoptr(AgentCall) input = open_input(call, json_object_get(call->request, "start"), error);
    while (input && connect_receive(call, error)) {
        if (!call->request)
            return connect_send(call, json_object(), error);
        const json_t *data = json_object_get(call->request, "data");
        if (data && !write_input(call, input, data, error))
            return false;
    }
    return false;
}

static json_t *close_stdin(ConnectCall *call, GError **error)
{
    g_autoptr(AgentCall) input = open_input(call, call->request, error);
    AgentWait wait = wait_for_input(call);
    return input && process_end_input(input, &wait, error) ? json_object() : NULL;
}

static json_t *resize(ConnectCall *call, GError **error)
{
    ProcessSelector selector;
    int64_t columns = 0;
    int64_t rows = 0;
    return read_selector(call, call->request, &selector, error) &&
                   read_size(call->request, &columns, &rows, error) &&
                   process_resize(call->sandbox_id, selector, columns, rows, error)
               ? json_object()
               : NULL;
}

/* The group's signal fails for a process that has ended, which the SDKs report as "not killed". */
static json_t *send_signal(ConnectCall *call, GError **error)
{
    ProcessSelector selector;
    const char *name = NULL;
    if (!read_selector(call, call->request, &selector, error) ||
        !json_read_string(call->request, "signal", JSON_REQUIRED, &name, error))
        return NULL;
    bool kills = g_str_equal(name, "SIGNAL_SIGKILL");
    if (!kills && !g_str_equal(name, "SIGNAL_SIGTERM")) {
        error_set(error, ERROR_INVALID, "`signal` is SIGNAL_SIGKILL or SIGNAL_SIGTERM");
        return NULL;
    }
    return process_signal(call->sandbox_id, selector, kills ? SIGKILL : SIGTERM, SIGNAL_GROUP,
                          error) &&
                   (!kills || process_kill(call->sandbox_id, selector, error))
               ? json_object()
               : NULL;
}

const ConnectMethod process_methods[] = {
    {SERVICE "Start", .stream = start},
    {SERVICE "Connect", .stream = attach},
    {SERVICE "StreamInput", .stream = stream_input},
    {SERVICE "List", list},
    {SERVICE "SendInput", send_input},
    {SERVICE "CloseStdin", close_stdin},
    {SERVICE "Update", resize},
    {SERVICE "SendSignal", send_signal},
    {0},
};
