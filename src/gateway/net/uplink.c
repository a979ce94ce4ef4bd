#include "gateway/net/uplink.h"

#include "base/cleanup.h"
#include "gateway/net/fiber.h"

#define CALL_TIMEOUT SECONDS(60)

static GMutex lock;
static Channel *current;

void uplink_replace(int fd, const RpcMethod *methods)
{
    SCOPE_LOCK(&lock);
    if (current)
        channel_close(current);
    channel_unref(current);
    ChannelService service = {methods, .max_packet_size = CHANNEL_MAX_PACKET_SIZE};
    current = channel_start(fd, &service, NULL);
}

typedef struct {
    Channel *channel;
    RpcRequest request;
    json_t *result;
} Call;

static bool make_call(void *data, GError **error)
{
    Call *call = data;
    call->result = channel_call(call->channel, &call->request, error);
    return call->result;
}

json_t *uplink_call(const char *method, json_t *params, int *ret_fd, GError **error)
{
    auto_json json_t *owned = params;
    g_mutex_lock(&lock);
    g_autoptr(Channel) channel = current ? channel_ref(current) : NULL;
    g_mutex_unlock(&lock);
    if (!channel) {
        error_set(error, ERROR_UNAVAILABLE, "the gateway has no dialer");
        return NULL;
    }
    Call call = {channel, {method, owned, deadline_in(CALL_TIMEOUT), .ret_fd = ret_fd}};
    fiber_run_aside(make_call, &call, error);
    return call.result;
}
