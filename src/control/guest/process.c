#include "control/guest/process.h"

#include <signal.h>
#include <string.h>

#define INPUT_FRAME_SIZE ((size_t)256 << 10)
#define PROBE_TIMEOUT SECONDS(5)
/* More than an honest agent can hold. */
#define LIST_BYTES_MAX (PROCESS_MEMORY_MAX / 2)
#define LIST_STRINGS_MAX ((size_t)1 << 20)

/* Opens a call and begins a request about one process; *ret_request takes its other fields. */
static AgentCall *begin_about(const char *sandbox_id, GuestUse use, uint32_t type,
                              ProcessSelector selector, FrameWriter **ret_request, GError **error)
{
    if (selector.id && strlen(selector.id) > PROCESS_ID_MAX) {
        error_set(error, ERROR_INVALID, "a process id has at most %d bytes", PROCESS_ID_MAX);
        return NULL;
    }
    AgentCall *call = agent_open(sandbox_id, use, error);
    if (call) {
        *ret_request = agent_begin(call, type);
        process_selector_put(*ret_request, selector);
    }
    return call;
}

static char *copy_id(Frame *frame, const char *id)
{
    frame->is_bad |= strlen(id) > PROCESS_ID_MAX || !g_utf8_validate(id, -1, NULL);
    return g_strdup(frame->is_bad ? "" : id);
}

ProcessStream *process_stream_new(AgentCall *call, GError **error)
{
    g_autoptr(ProcessStream) stream = g_new0(ProcessStream, 1);
    stream->call = call;
    Frame reply;
    if (!agent_expect(call, REPLY_STARTED, &reply, error))
        return NULL;
    stream->id = copy_id(&reply, frame_get_string(&reply));
    stream->pid = frame_get_u32(&reply);
    uint32_t flags = frame_get_u32(&reply);
    stream->has_stdin = flags & (SPAWN_STDIN | SPAWN_TERMINAL);
    stream->has_terminal = flags & SPAWN_TERMINAL;
    stream->offset = frame_get_u64(&reply);
    reply.is_bad |= stream->offset >= PROCESS_OFFSET_MAX;
    return agent_check(&reply, error) ? g_steal_pointer(&stream) : NULL;
}

void process_stream_free(ProcessStream *stream)
{
    if (!stream)
        return;
    agent_close(stream->call);
    g_free(stream->id);
    g_free(stream);
}

ProcessStream *process_attach(const char *sandbox_id, ProcessSelector selector, uint64_t offset,
                              uint32_t flags, GError **error)
{
    FrameWriter *request = NULL;
    AgentCall *call =
        begin_about(sandbox_id, GUEST_USE_COMMAND, REQUEST_ATTACH, selector, &request, error);
    if (!call)
        return NULL;
    frame_put_u64(request, offset);
    frame_put_u32(request, flags);
    ProcessStream *stream = process_stream_new(call, error);
    if (stream)
        stream->may_catch_up = flags & ATTACH_NO_FOLLOW;
    return stream;
}

static void read_output(ProcessStream *stream, Frame *frame, ProcessEvent *event)
{
    uint32_t channel = frame_get_u32(frame);
    event->type = PROCESS_OUTPUT;
    event->channel = channel == OUTPUT_STDERR ? OUTPUT_STDERR : OUTPUT_STDOUT;
    event->chunk_number = frame_get_u64(frame);
    uint64_t offset = frame_get_u64(frame);
    event->bytes = frame_get_rest(frame, &event->size);
    frame->is_bad |= channel != event->channel || offset != stream->offset || event->size == 0 ||
                     event->chunk_number >= PROCESS_OFFSET_MAX ||
                     offset + event->size >= PROCESS_OFFSET_MAX;
    stream->offset += event->size;
}

bool process_next(ProcessStream *stream, AgentWait *wait, ProcessEvent *ret, GError **error)
{
    Frame frame = {0};
    AgentOutcome outcome = agent_await(stream->call, &frame, wait, error);
    *ret = (ProcessEvent){.channel = OUTPUT_STDOUT, .bytes = ""};
    if (outcome != AGENT_FRAME) {
        ret->type = outcome == AGENT_QUIET ? PROCESS_QUIET : PROCESS_INTERRUPTED;
        return outcome != AGENT_FAILED;
    }
    if (frame.type == REPLY_OUTPUT) {
        read_output(stream, &frame, ret);
    } else if (frame.type == REPLY_EXITED) {
        ret->type = PROCESS_EXITED;
        ret->exit = process_exit_get(&frame);
        frame.is_bad |= ret->exit.ending == ENDING_NONE;
    } else {
        ret->type = PROCESS_CAUGHT_UP;
        frame.is_bad = frame.type != REPLY_OK || !stream->may_catch_up;
    }
    return agent_check(&frame, error);
}

AgentCall *process_tether(const char *sandbox_id, ProcessSelector selector, GError **error)
{
    FrameWriter *request = NULL;
    g_autoptr(AgentCall) call =
        begin_about(sandbox_id, GUEST_USE_PROBE, REQUEST_TETHER, selector, &request, error);
    return call && agent_expect(call, REPLY_OK, &(Frame){0}, error) ? g_steal_pointer(&call) : NULL;
}

AgentCall *process_open_input(const char *sandbox_id, ProcessSelector selector, GError **error)
{
    FrameWriter *request = NULL;
    return begin_about(sandbox_id, GUEST_USE_COMMAND, REQUEST_INPUT, selector, &request, error);
}

static bool await_input_taken(AgentCall *input, AgentWait *wait, GError **error)
{
    Frame reply;
    AgentOutcome outcome = agent_await(input, &reply, wait, error);
    if (outcome == AGENT_QUIET)
        return fail(error, ERROR_TIMEOUT, "the process does not read its input");
    if (outcome == AGENT_INTERRUPTED)
        return fail(error, ERROR_CLOSED, "the input was given up");
    return outcome == AGENT_FRAME && (reply.type == REPLY_OK || agent_fail_protocol(error));
}

bool process_write_input(AgentCall *input, const void *bytes, size_t size, AgentWait *wait,
                         GError **error)
{
    size_t done = 0;
    do {
        size_t count = MIN(size - done, INPUT_FRAME_SIZE);
        frame_put_rest(agent_begin(input, FRAME_DATA), count ? (const char *)bytes + done : "",
                       count);
        if (!await_input_taken(input, wait, error))
            return false;
        done += count;
    } while (done < size);
    return true;
}

bool process_end_input(AgentCall *input, AgentWait *wait, GError **error)
{
    agent_begin(input, FRAME_END);
    return await_input_taken(input, wait, error);
}

/* For the requests that have two numbers and get a bare OK. */
static bool control(const char *sandbox_id, uint32_t type, ProcessSelector selector, uint32_t first,
                    uint32_t second, GError **error)
{
    FrameWriter *request = NULL;
    g_autoptr(AgentCall) call =
        begin_about(sandbox_id, GUEST_USE_ACCESS, type, selector, &request, error);
    if (!call)
        return false;
    frame_put_u32(request, first);
    frame_put_u32(request, second);
    Frame reply;
    return agent_expect(call, REPLY_OK, &reply, error);
}

bool process_signal(const char *sandbox_id, ProcessSelector selector, int signal, SignalScope scope,
                    GError **error)
{
    return control(sandbox_id, REQUEST_SIGNAL, selector, (uint32_t)signal, scope, error);
}

bool process_kill(const char *sandbox_id, ProcessSelector selector, GError **error)
{
    return control(sandbox_id, REQUEST_SIGNAL, selector, SIGKILL, SIGNAL_TREE, error);
}

bool process_check_size(int64_t columns, int64_t rows, GError **error)
{
    return (MIN(columns, rows) >= 1 && MAX(columns, rows) <= UINT16_MAX) ||
           fail_field(error, "pty", "a terminal has from 1 to %d columns and rows", UINT16_MAX);
}

bool process_resize(const char *sandbox_id, ProcessSelector selector, int64_t columns, int64_t rows,
                    GError **error)
{
    return process_check_size(columns, rows, error) &&
           control(sandbox_id, REQUEST_RESIZE, selector, (uint32_t)columns, (uint32_t)rows, error);
}

void process_info_free(ProcessInfo *info)
{
    if (!info)
        return;
    g_free(info->id);
    json_decref(info->arguments);
    json_decref(info->variables);
    g_free(info->user);
    g_free(info->cwd);
    g_free(info->tag);
    g_free(info);
}

static char *copy_text(const char *text)
{
    return *text ? g_utf8_make_valid(text, -1) : NULL;
}

static json_t *copy_texts(const char *const *texts)
{
    json_t *array = json_array();
    for (; texts && *texts; texts++)
        json_array_append_new(array, json_text(*texts));
    return array;
}

static ProcessInfo *read_info(Frame *frame, GError **error)
{
    g_autoptr(ProcessInfo) info = g_new0(ProcessInfo, 1);
    frame->is_bad |= frame->type != REPLY_PROCESS;
    info->pid = frame_get_u32(frame);
    info->started_at = process_time_get(frame);
    info->exit = process_exit_get(frame);
    SpawnSpec spec = spawn_spec_get(frame);
    info->id = copy_id(frame, spec.id);
    info->arguments = copy_texts(spec.arguments);
    info->variables = copy_texts(spec.variables);
    info->user = copy_text(spec.user);
    info->cwd = copy_text(spec.cwd);
    info->tag = copy_text(spec.tag);
    info->has_stdin = spec.flags & (SPAWN_STDIN | SPAWN_TERMINAL);
    info->has_terminal = spec.flags & SPAWN_TERMINAL;
    spawn_spec_done(&spec);
    return agent_check(frame, error) ? g_steal_pointer(&info) : NULL;
}

ProcessInfo *process_get(const char *sandbox_id, ProcessSelector selector, GError **error)
{
    FrameWriter *request = NULL;
    g_autoptr(AgentCall) call =
        begin_about(sandbox_id, GUEST_USE_ACCESS, REQUEST_PROCESS, selector, &request, error);
    Frame reply;
    return call && agent_expect(call, REPLY_PROCESS, &reply, error) ? read_info(&reply, error)
                                                                    : NULL;
}

GPtrArray *process_list(const char *sandbox_id, bool with_ended, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
    if (!call)
        return NULL;
    frame_put_u32(agent_begin(call, REQUEST_PROCESSES), with_ended);
    g_autoptr(GPtrArray) infos = g_ptr_array_new_with_free_func((GDestroyNotify)process_info_free);
    Deadline deadline = deadline_in(AGENT_REPLY_TIMEOUT);
    size_t size = 0;
    size_t string_count = 0;
    for (Frame frame; agent_receive(call, &frame, deadline, error);) {
        if (frame.type == REPLY_OK)
            return g_steal_pointer(&infos);
        size += frame.unread_size;
        frame.is_bad = size > LIST_BYTES_MAX || string_count > LIST_STRINGS_MAX ||
                       infos->len > 2 * PROCESS_RECORDS_MAX;
        ProcessInfo *info = read_info(&frame, error);
        if (!info)
            break;
        string_count += json_array_size(info->arguments) + json_array_size(info->variables);
        g_ptr_array_add(infos, info);
    }
    return NULL;
}

bool process_last_activity(const char *sandbox_id, int64_t *ret_time, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_PROBE, error);
    if (!call)
        return false;
    agent_begin(call, REQUEST_ACTIVITY);
    Frame reply;
    if (!agent_receive(call, &reply, deadline_in(PROBE_TIMEOUT), error))
        return false;
    reply.is_bad = reply.type != REPLY_OK;
    uint32_t running = frame_get_u32(&reply);
    int64_t last_end = process_time_get(&reply);
    int64_t now = clock_now();
    *ret_time = running ? now : MIN(last_end, now);
    return agent_check(&reply, error);
}
