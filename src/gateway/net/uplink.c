/* The channel's calls block, so each waits on a thread that touches nothing but its Call. */
#include "gateway/net/uplink.h"

#include "base/cleanup.h"
#include "base/thread.h"

#define CALL_TIMEOUT SECONDS(60)
/* Abandoned ones count too. It stays below the jail's limit on threads. */
#define MAX_PENDING_CALLS 768

struct Call {
    Task *task; /* NULL once it is abandoned */
    bool is_pending;
    Channel *channel;
    RpcRequest request;
    json_t *result;
    int fd;
    GError *error;
};

static Channel *current;
static int pending_count;

void uplink_replace(int fd, const RpcMethod *methods)
{
    if (current)
        channel_close(current);
    channel_unref(current);
    ChannelService service = {methods, .max_packet_size = CHANNEL_MAX_PACKET_SIZE};
    current = channel_start(fd, &service, NULL);
}

void call_free(Call *call)
{
    if (call)
        call->task = NULL;
    if (!call || call->is_pending)
        return;
    channel_unref(call->channel);
    json_decref(call->request.params);
    json_decref(call->result);
    fd_clear(&call->fd);
    g_clear_error(&call->error);
    g_free(call);
}

static void end_call(void *data)
{
    Call *call = data;
    call->is_pending = false;
    pending_count--;
    if (call->task)
        task_wake(call->task);
    else
        call_free(call);
}

static void *await_answer(void *data)
{
    Call *call = data;
    call->result = channel_call(call->channel, &call->request, &call->error);
    loop_invoke(end_call, call);
    return NULL;
}

Call *uplink_call(Task *task, const char *method, json_t *params)
{
    Call *call = g_new(Call, 1);
    *call = (Call){task, .channel = current ? channel_ref(current) : NULL, .fd = -1,
                   .request = {method, params, deadline_in(CALL_TIMEOUT), .ret_fd = &call->fd}};
    if (!current)
        error_set(&call->error, ERROR_UNAVAILABLE, "the gateway has no dialer");
    else if (pending_count == MAX_PENDING_CALLS)
        error_set(&call->error, ERROR_UNAVAILABLE, "too many calls wait for the dialer");
    else
        call->is_pending = thread_start("call", await_answer, call, &call->error);
    pending_count += call->is_pending;
    return call;
}

bool call_is_pending(const Call *call)
{
    return call && call->is_pending;
}

json_t *call_finish(Call **call, int *ret_fd, GError **error)
{
    json_t *result = g_steal_pointer(&(*call)->result);
    if (ret_fd)
        *ret_fd = g_steal_fd(&(*call)->fd);
    if (!result)
        g_propagate_error(error, g_steal_pointer(&(*call)->error));
    g_clear_pointer(call, call_free);
    return result;
}
