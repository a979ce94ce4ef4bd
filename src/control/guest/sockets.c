#include "control/guest/sockets.h"

GuestListener *guest_listener_open(const char *sandbox_id, const char *place, uint16_t port,
                                   const char *owner, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
    g_autoptr(Sandbox) sandbox = call ? sandbox_load(sandbox_id, error) : NULL;
    if (!sandbox)
        return NULL;
    FrameWriter *request = agent_begin(call, REQUEST_LISTEN);
    frame_put_string(request, place);
    frame_put_u32(request, port);
    frame_put_string(request, owner ? owner : sandbox->default_user);
    Frame reply;
    if (!agent_expect(call, REPLY_OK, &reply, error))
        return NULL;
    uint64_t id = frame_get_u64(&reply);
    uint16_t bound = (uint16_t)frame_get_u32(&reply);
    if (!agent_check(&reply, error))
        return NULL;
    GuestListener *listener = g_new(GuestListener, 1);
    *listener =
        (GuestListener){g_strdup(sandbox_id), id, port ? port : bound, g_steal_pointer(&call)};
    return listener;
}

void guest_listener_free(GuestListener *listener)
{
    if (!listener)
        return;
    agent_close(listener->call);
    g_free(listener->sandbox_id);
    g_free(listener);
}

static Guest *take_visitor(const GuestListener *listener, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(listener->sandbox_id, GUEST_USE_ACCESS, error);
    if (!call)
        return NULL;
    frame_put_u64(agent_begin(call, REQUEST_ACCEPT), listener->id);
    return agent_take_connection(call, error);
}

Guest *guest_listener_accept(GuestListener *listener, AgentWait *wait, GError **error)
{
    if (agent_await(listener->call, &(Frame){0}, wait, error) != AGENT_FRAME)
        return NULL;
    g_autoptr(GError) cause = NULL;
    Guest *visitor = take_visitor(listener, &cause);
    agent_begin(listener->call, FRAME_DATA);
    if (cause && g_strcmp0(error_detail(cause, "errno"), "EAGAIN") != 0)
        g_propagate_error(error, g_steal_pointer(&cause));
    return visitor;
}

Guest *guest_connect(const char *sandbox_id, const char *host, uint16_t port, GError **error)
{
    /* Every agent can do this. */
    if (g_str_equal(host, "localhost") || g_str_equal(host, "127.0.0.1"))
        return agent_dial_port(sandbox_id, port, error);
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
    if (!call)
        return NULL;
    FrameWriter *request = agent_begin(call, REQUEST_CONNECT);
    frame_put_string(request, host);
    frame_put_u32(request, port);
    return agent_take_connection(call, error);
}
