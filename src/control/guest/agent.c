#include "control/guest/agent.h"

#include "base/log.h"

#include <errno.h>
#include <string.h>

#define MESSAGE_MAX 2048

struct AgentCall {
    Guest *guest;
    FrameWriter output;
    FrameBuffer input;
    Deadline reply_limit;
};

AgentCall *agent_open(const char *sandbox_id, GuestUse use, GError **error)
{
    Guest *guest = guest_open(sandbox_id, use, error);
    if (!guest)
        return NULL;
    AgentCall *call = g_new0(AgentCall, 1);
    call->guest = guest;
    call->reply_limit = DEADLINE_NEVER;
    return call;
}

void agent_close(AgentCall *call)
{
    if (!call)
        return;
    g_clear_pointer(&call->guest, guest_close);
    frame_writer_done(&call->output);
    frame_buffer_done(&call->input);
    g_free(call);
}

int64_t agent_epoch(const AgentCall *call)
{
    return guest_epoch(call->guest);
}

FrameWriter *agent_begin(AgentCall *call, uint32_t type)
{
    frame_begin(&call->output, type);
    return &call->output;
}

bool agent_fail_protocol(GError **error)
{
    return fail(error, ERROR_PROTOCOL, "the sandbox's agent sent a malformed reply");
}

bool agent_check(const Frame *frame, GError **error)
{
    return !frame->is_bad || agent_fail_protocol(error);
}

static bool fail_lost(const AgentCall *call, GError **error)
{
    error_set(error, ERROR_UNAVAILABLE, "the connection to the sandbox was lost");
    return guest_explain(call->guest, error);
}

static bool fail_silent(GError **error)
{
    return fail(error, ERROR_TIMEOUT, "the sandbox does not answer");
}

ErrorCode agent_code_for_errno(uint32_t number)
{
    switch (number) {
    case ENOENT:
    case ESRCH:
        return ERROR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return ERROR_FORBIDDEN;
    case EEXIST:
    case ENOTEMPTY:
    case EBUSY:
    case EPIPE:
        return ERROR_CONFLICT;
    case ENOSPC:
    case EDQUOT:
    case ENOSYS:
        return ERROR_PRECONDITION;
    case EAGAIN:
        return ERROR_RATE_LIMITED;
    case ECONNREFUSED:
    case ETIMEDOUT:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case EIO:
        return ERROR_UNAVAILABLE;
    default:
        return ERROR_INVALID;
    }
}

static bool fail_as_told(Frame *frame, GError **error)
{
    uint32_t number = frame_get_u32(frame);
    g_autofree char *message = g_strndup(frame_get_string(frame), MESSAGE_MAX);
    if (!agent_check(frame, error))
        return false;
    g_autofree char *text = log_escape(message);
    error_set(error, agent_code_for_errno(number), "%s%s",
              number == ENOSYS ? "the sandbox's agent is too old for this; stop and start it: "
                               : "",
              text[0] ? text : "the sandbox's agent gave no reason");
    const char *name = strerrorname_np((int)(number & 0xffff));
    if (name)
        error_add_detail(error, "errno", name);
    return false;
}

static bool read_more(AgentCall *call, GError **error)
{
    size_t size = 0;
    void *space = frame_buffer_space(&call->input, &size);
    if (!space)
        return fail(error, ERROR_INTERNAL, "out of memory");
    short wait = 0;
    ssize_t count = stream_try_read(guest_stream(call->guest), space, size, &wait, NULL);
    if (count > 0)
        call->input.end += (size_t)count;
    return count > 0 || wait || fail_lost(call, error);
}

/* An agent that refuses a request closes at once, which can fail a write with the reason unread. */
static bool fail_sending(AgentCall *call, GError **error)
{
    Frame frame;
    FrameStatus status = frame_buffer_next(&call->input, &frame);
    if (status == FRAME_INCOMPLETE && read_more(call, NULL))
        status = frame_buffer_next(&call->input, &frame);
    if (status == FRAME_READY && frame.type == REPLY_ERROR)
        return fail_as_told(&frame, error);
    return fail_lost(call, error);
}

/* Sends the frames that have been begun. */
static bool agent_flush(AgentCall *call, Deadline deadline, GError **error)
{
    if (call->output.is_bad)
        return fail(error, ERROR_TOO_LARGE, "the request is too large for the sandbox's agent");
    g_autoptr(GError) cause = NULL;
    stream_write(guest_stream(call->guest), call->output.data, call->output.size, deadline, &cause);
    frame_writer_reset(&call->output);
    if (!cause)
        return true;
    return error_is(cause, ERROR_TIMEOUT) ? fail_silent(error) : fail_sending(call, error);
}

/* AGENT_FRAME here means only that there is something to read. */
static AgentOutcome await_bytes(const Stream *stream, AgentWait *wait)
{
    struct pollfd waits[AGENT_WATCH_MAX + 1];
    for (size_t i = 0; i < AGENT_WATCH_MAX; i++)
        waits[i] = wait->watched[i].events ? wait->watched[i] : (struct pollfd){.fd = -1};
    waits[AGENT_WATCH_MAX] = (struct pollfd){stream_fd(stream), POLLIN};
    bool has_pending = stream_has_pending(stream);
    int ready = TEMP_FAILURE_RETRY(
        poll(waits, G_N_ELEMENTS(waits), has_pending ? 0 : deadline_poll_ms(wait->deadline)));

    AgentOutcome outcome = ready == 0 && !has_pending ? AGENT_QUIET : AGENT_FRAME;
    for (size_t i = 0; i < AGENT_WATCH_MAX; i++)
        if ((wait->watched[i].revents = waits[i].revents))
            outcome = AGENT_INTERRUPTED;
    return outcome;
}

AgentOutcome agent_await(AgentCall *call, Frame *ret, AgentWait *wait, GError **error)
{
    if (!agent_flush(call, deadline_in(AGENT_REPLY_TIMEOUT), error))
        return AGENT_FAILED;
    FrameStatus status;
    while ((status = frame_buffer_next(&call->input, ret)) == FRAME_INCOMPLETE) {
        AgentOutcome outcome = await_bytes(guest_stream(call->guest), wait);
        if (outcome != AGENT_FRAME)
            return outcome;
        if (!read_more(call, error))
            return AGENT_FAILED;
    }
    if (status == FRAME_OVERSIZED)
        agent_fail_protocol(error);
    else if (ret->type == REPLY_ERROR)
        fail_as_told(ret, error);
    else
        return AGENT_FRAME;
    return AGENT_FAILED;
}

void agent_limit_reply(AgentCall *call)
{
    call->reply_limit = deadline_in(AGENT_REPLY_TIMEOUT);
}

bool agent_receive(AgentCall *call, Frame *ret, Deadline deadline, GError **error)
{
    AgentWait wait = {MIN(deadline, call->reply_limit)};
    AgentOutcome outcome = agent_await(call, ret, &wait, error);
    return outcome == AGENT_FRAME || (outcome == AGENT_QUIET && fail_silent(error));
}

bool agent_expect(AgentCall *call, uint32_t type, Frame *ret, GError **error)
{
    return agent_receive(call, ret, deadline_in(AGENT_REPLY_TIMEOUT), error) &&
           (ret->type == type || agent_fail_protocol(error));
}

static Guest *take_connection(AgentCall *call, Frame *ret_reply, GError **error)
{
    if (!agent_expect(call, REPLY_OK, ret_reply, error))
        return NULL;
    stream_unread(guest_stream(call->guest), call->input.data + call->input.start,
                  call->input.end - call->input.start);
    return g_steal_pointer(&call->guest);
}

Guest *agent_take_connection(AgentCall *call, GError **error)
{
    return take_connection(call, &(Frame){0}, error);
}

Guest *agent_dial_service(const char *sandbox_id, uint16_t port, bool *ret_lacks_variables,
                          GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
    if (!call)
        return NULL;
    frame_put_u32(agent_begin(call, REQUEST_DIAL), port);
    Frame reply;
    Guest *guest = take_connection(call, &reply, error);
    *ret_lacks_variables = guest && frame_get_u32(&reply);
    return guest;
}

Guest *agent_dial_port(const char *sandbox_id, uint16_t port, GError **error)
{
    return agent_dial_service(sandbox_id, port, &(bool){false}, error);
}

/* Small enough that sums and percentages of them cannot overflow. */
static int64_t get_amount(Frame *frame)
{
    uint64_t amount = frame_get_u64(frame);
    return (int64_t)MIN(amount, UINT64_C(1) << 53);
}

bool agent_metrics(const char *sandbox_id, GuestMetrics *ret, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_PROBE, error);
    if (!call)
        return false;
    agent_begin(call, REQUEST_METRICS);
    Frame reply;
    if (!agent_expect(call, REPLY_OK, &reply, error))
        return false;
    ret->cpu_count = frame_get_u32(&reply);
    ret->cpu_busy_ms = get_amount(&reply);
    ret->cpu_idle_ms = get_amount(&reply);
    ret->memory_total = get_amount(&reply);
    ret->memory_available = get_amount(&reply);
    ret->memory_cached = get_amount(&reply);
    ret->disk_total = get_amount(&reply);
    ret->disk_used = get_amount(&reply);
    return agent_check(&reply, error);
}
