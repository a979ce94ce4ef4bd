#include "worker/egress/dialer_link.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "rpc/egress_methods.h"
#include "rpc/gateway_methods.h"

#include <poll.h>
#include <sys/socket.h>

#define CALL_TIMEOUT SECONDS(60)

static Channel *dialer;
static int dialer_fd = -1; /* the channel's, which is never freed */

static void follow_dialer(G_GNUC_UNUSED void *unused)
{
    log_error("the dialer has gone");
    _exit(EXIT_FAILURE);
}

bool dialer_link_open(const char *socket_path, GError **error)
{
    RpcRequest request = {DIALER_OPEN_CHANNEL, NULL, deadline_in(CALL_TIMEOUT),
                          .ret_fd = &dialer_fd};
    auto_json json_t *result = rpc_call_unix(socket_path, &request, error);
    ChannelService service = {.on_end = follow_dialer, .max_packet_size = CHANNEL_MAX_PACKET_SIZE};
    dialer = result ? channel_start(dialer_fd, &service, error) : NULL;
    return dialer;
}

bool dialer_link_is_open(void)
{
    return dialer;
}

json_t *dialer_link_call(const char *method, json_t *params, int fd, GError **error)
{
    auto_json json_t *owned = params;
    json_t *result = channel_call(
        dialer,
        &(RpcRequest){method, owned, deadline_in(CALL_TIMEOUT), .fds = &fd, .fd_count = fd >= 0},
        error);
    /* The worker ends with the dialer, and the api then repeats its call. It must not get a failure
     * first, which would be final. */
    if (!result && deadline_wait_fd(0, dialer_fd, POLLRDHUP) > 0)
        follow_dialer(NULL);
    return result;
}

/* The worker keeps neither end, so no secret and no record passes through it. */
static json_t *open_api_link(RpcCall *call, GError **error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0) {
        error_set_errno(error, "socketpair");
        return NULL;
    }
    auto_fd int dialers_end = ends[0];
    call->result_fd = ends[1];
    return dialer_link_call(DIALER_SET_API_LINK, NULL, dialers_end, error);
}

static json_t *flush_audit(RpcCall *call, GError **error)
{
    json_t *params = json_pack("{s:s*}", "sandbox_id", json_get_string(call->params, "sandbox_id"));
    return dialer_link_call(DIALER_FLUSH_AUDIT, params, -1, error);
}

static json_t *answered(RpcCall *call, GError **error)
{
    json_t *params = json_pack("{s:s*}", "sandbox_id", json_get_string(call->params, "sandbox_id"));
    return dialer_link_call(DIALER_ANSWERED, params, -1, error);
}

const RpcMethod dialer_link_methods[] = {
    {WORKER_EGRESS_OPEN_API_LINK, open_api_link},
    {WORKER_EGRESS_FLUSH_AUDIT, flush_audit},
    {WORKER_EGRESS_ANSWERED, answered},
    {0},
};
