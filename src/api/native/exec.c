/* A command in one call: its input comes with the request, and its output goes with the answer.
 *
 * - The process's id is kept under the Idempotency-Key, so a repeat joins the first one's process.
 * - A client that disconnects ends nothing, unless input is still to be passed on. Then the process
 *   is killed, since a repeat could not know how much of it has arrived.
 * - So a repeat that finds the input still open, as after a crash of ours, is refused. */
#include "api/native/command_request.h"
#include "api/native/process_events.h"
#include "api/router.h"
#include "base/base64.h"
#include "base/cleanup.h"
#include "base/id.h"
#include "base/thread.h"

#include <string.h>
#include <sys/eventfd.h>

#define BODY_MAX ((size_t)MIB(16))
#define OUTPUT_DEFAULT MIB(1)
#define OUTPUT_MAX MIB(16)

/* Reads `key` as text or `key`_base64 as bytes. *ret stays NULL if there is neither. */
static bool read_input(const json_t *body, const char *key, GBytes **ret, GError **error)
{
    g_autofree char *encoded_key = g_strconcat(key, "_base64", NULL);
    const char *text = NULL;
    const char *encoded = NULL;
    if (!json_read_string(body, key, JSON_OPTIONAL, &text, error) ||
        !json_read_string(body, encoded_key, JSON_OPTIONAL, &encoded, error))
        return false;
    if (text && encoded)
        return fail_field(error, key, "give `%s` or `%s`, not both", key, encoded_key);
    if (text)
        *ret = g_bytes_new_static(text, strlen(text));
    if (encoded)
        *ret = base64_decode(encoded, error);
    return !encoded || *ret || fail_prefix(error, "`%s`", encoded_key);
}

typedef struct {
    const char *sandbox_id, *process_id;
    GBytes *bytes; /* or NULL */
    bool closes;
    AgentWait wait;
} Input;

static bool pass_input(Input *input, GError **error)
{
    size_t size = 0;
    const void *bytes = input->bytes ? g_bytes_get_data(input->bytes, &size) : NULL;
    g_autoptr(AgentCall) call =
        process_open_input(input->sandbox_id, (ProcessSelector){input->process_id}, error);
    return call && process_write_input(call, bytes, size, &input->wait, error) &&
           (!input->closes || process_end_input(call, &input->wait, error));
}

static struct pollfd hang_up_of(const ApiCall *call)
{
    return (struct pollfd){stream_fd(call->http->stream), POLLRDHUP};
}

typedef struct {
    ApiCall *call;
    CommandRequest request;
    int64_t output_max;
    bool wants_bytes;
    Input input;
    ProcessStream *stream;
    _Atomic bool has_exited;
    struct {
        GString *bytes;
        bool is_cut;
    } outputs[2]; /* stdout and stderr */
    ProcessExit exit;
} Execution;

static void execution_done(Execution *execution)
{
    command_request_done(&execution->request);
    g_bytes_unref(execution->input.bytes);
    process_stream_free(execution->stream);
    for (size_t i = 0; i < G_N_ELEMENTS(execution->outputs); i++)
        g_string_free(execution->outputs[i].bytes, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Execution, execution_done)

/* The command borrows from the members of the body, which outlive the copy. */
static bool read_request(const json_t *body, Execution *execution, GError **error)
{
    auto_json json_t *command = json_copy((json_t *)body);
    json_object_del(command, "stdin");
    const char *encoding = "text";
    if (!command_request_read(command, &execution->request, error) ||
        !read_input(body, "stdin", &execution->input.bytes, error) ||
        !json_read_int(body, "max_output_bytes", JSON_OPTIONAL, 0, OUTPUT_MAX,
                       &execution->output_max, error) ||
        !json_read_string(body, "encoding", JSON_OPTIONAL, &encoding, error))
        return false;
    execution->request.command.has_stdin = execution->input.bytes != NULL;
    execution->wants_bytes = g_str_equal(encoding, "base64");
    return execution->wants_bytes || g_str_equal(encoding, "text") ||
           fail_field(error, "encoding", "`encoding` must be `text` or `base64`");
}

static json_t *new_process_id(G_GNUC_UNUSED void *data, G_GNUC_UNUSED GError **error)
{
    g_autofree char *id = id_new("proc_");
    return json_string(id);
}

static bool is_input_closed(const GError *error)
{
    return error_is(error, ERROR_NOT_FOUND) ||
           g_strcmp0(error_detail(error, "errno"), "EPIPE") == 0;
}

static bool check_no_input_is_owed(const Execution *execution, const char *process_id,
                                   GError **error)
{
    Input nothing = {execution->input.sandbox_id, process_id,
                     .wait = {deadline_in(AGENT_REPLY_TIMEOUT)}};
    g_autoptr(GError) cause = NULL;
    if (pass_input(&nothing, &cause))
        error_set(&cause, ERROR_CONFLICT,
                  "the first request with this key has not passed all of `stdin` on; if it has "
                  "been cut off, kill the process and use a new key");
    else if (is_input_closed(cause))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    error_add_detail(error, "process_id", process_id);
    return false;
}

static bool start(Execution *execution, GError **error)
{
    const ApiCall *call = execution->call;
    bool is_keyed = http_header_get(call->http->request, "Idempotency-Key") != NULL;
    if (is_keyed && !router_check_idempotency_key(call->http->request, error))
        return false;
    bool is_repeat = false;
    auto_json json_t *id =
        is_keyed ? api_idempotent(call, STORE_LAZY, new_process_id, NULL, &is_repeat, error)
                 : new_process_id(NULL, error);
    if (!id)
        return false;
    Command command = execution->request.command;
    command.id = json_string_value(id);
    command.client = call->http->stream;
    if (is_repeat && command.has_stdin && !check_no_input_is_owed(execution, command.id, error))
        return false;
    execution->stream = command_start(execution->input.sandbox_id, &command, 0, error);
    return execution->stream != NULL;
}

/* A process may end, or close its input, without reading it. */
static bool feed(void *data, GError **error)
{
    Execution *execution = data;
    Input *input = &execution->input;
    g_autoptr(GError) cause = NULL;
    if (pass_input(input, &cause) || execution->has_exited)
        return true;
    if (is_input_closed(cause)) {
        pass_input(&(Input){input->sandbox_id, input->process_id, NULL, true, input->wait}, NULL);
        return true;
    }
    process_kill(input->sandbox_id, (ProcessSelector){input->process_id}, NULL);
    g_propagate_error(error, g_steal_pointer(&cause));
    return fail_prefix(error, "cannot pass `stdin` on");
}

static bool gather(Execution *execution, GError **error)
{
    /* A repeat that comes late finds only the end of a long output. */
    execution->outputs[0].is_cut = execution->outputs[1].is_cut = execution->stream->offset > 0;
    for (;;) {
        AgentWait wait = {DEADLINE_NEVER, {hang_up_of(execution->call)}};
        ProcessEvent event;
        if (!process_next(execution->stream, &wait, &event, error))
            return false;
        if (event.type == PROCESS_EXITED) {
            execution->exit = event.exit;
            execution->has_exited = true;
            return true;
        }
        if (event.type != PROCESS_OUTPUT || deadline_wait_fd(0, wait.watched[0].fd, POLLRDHUP) > 0)
            return fail(error, ERROR_CLOSED, "the client has disconnected");
        size_t index = event.channel == OUTPUT_STDERR;
        GString *kept = execution->outputs[index].bytes;
        size_t room = (size_t)execution->output_max - kept->len;
        g_string_append_len(kept, event.bytes, (gssize)MIN(event.size, room));
        execution->outputs[index].is_cut |= event.size > room;
    }
}

/* On a thread of its own, so that a process which writes before it reads stops neither. */
static bool feed_and_gather(Execution *execution, GError **error)
{
    auto_fd int stop = eventfd(0, EFD_CLOEXEC);
    if (stop < 0) {
        process_kill(execution->input.sandbox_id, (ProcessSelector){execution->stream->id}, NULL);
        return fail(error, ERROR_CAPACITY, "the server has too many streams open");
    }
    execution->input.process_id = execution->stream->id;
    execution->input.wait = (AgentWait){DEADLINE_NEVER, {{stop, POLLIN}}};
    Errand *feeding = errand_start(feed, execution);
    bool has_ended = gather(execution, error);
    eventfd_write(stop, 1);
    return errand_finish(feeding, error) && has_ended;
}

static json_t *output_to_json(const Execution *execution, size_t index)
{
    const GString *kept = execution->outputs[index].bytes;
    const char *end = kept->str + kept->len;
    const char *last = g_utf8_find_prev_char(kept->str, end);
    if (execution->outputs[index].is_cut && last && g_utf8_next_char(last) > end)
        end = last;
    g_autofree char *text = execution->wants_bytes
                                ? g_base64_encode((const guchar *)kept->str, kept->len)
                                : g_utf8_make_valid(kept->str, end - kept->str);
    return json_string(text);
}

static json_t *result_to_json(const Execution *execution)
{
    const ProcessExit *exit = &execution->exit;
    return json_pack("{s:s, s:i, s:s, s:b, s:b, s:o, s:o, s:b, s:b}",  //
                     "process_id", execution->stream->id,              //
                     "exit_code", exit->code,                          //
                     "status", process_ending_name(exit->ending),      //
                     "timed_out", exit->ending == ENDING_TIMED_OUT,    //
                     "oom_killed", exit->was_oom_killed,               //
                     "stdout", output_to_json(execution, 0),           //
                     "stderr", output_to_json(execution, 1),           //
                     "stdout_truncated", execution->outputs[0].is_cut, //
                     "stderr_truncated", execution->outputs[1].is_cut);
}

static bool execute(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox =
        api_read_json(call, BODY_MAX, error) ? api_sandbox(call, error) : NULL;
    if (!sandbox)
        return false;
    g_auto(Execution) execution = {call, .output_max = OUTPUT_DEFAULT,
                                   .input = {sandbox->id, .closes = true},
                                   .outputs = {{g_string_new(NULL)}, {g_string_new(NULL)}}};
    if (!read_request(call->body, &execution, error) || !start(&execution, error))
        return false;
    if (!(execution.input.bytes ? feed_and_gather(&execution, error) : gather(&execution, error))) {
        error_add_detail(error, "process_id", execution.stream->id);
        return false;
    }
    return api_check_still_admitted(call, error) &&
           api_respond(call, 200, result_to_json(&execution));
}

static bool send_input(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(GBytes) bytes = NULL;
    bool closes = false;
    return sandbox && read_input(call->body, "data", &bytes, error) &&
           json_read_bool(call->body, "close", JSON_OPTIONAL, &closes, error) &&
           pass_input(&(Input){sandbox->id, api_parameter(call, "process_id"), bytes, closes,
                               .wait = {DEADLINE_NEVER, {hang_up_of(call)}}},
                      error) &&
           api_respond(call, 200, json_pack("{s:b}", "ok", true));
}

const Route exec_routes[] = {
    {"POST", "/v1/sandboxes/{sandbox_id}:exec", execute, ROLE_MEMBER},
    {"POST", "/v1/sandboxes/{sandbox_id}/processes/{process_id}:input", send_input, ROLE_MEMBER,
     ROUTE_JSON},
    {0},
};
