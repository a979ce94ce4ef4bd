#include "control/service/desktop.h"
#include "api/call.h"

static bool take_screenshot(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(GBytes) image = sandbox ? desktop_screenshot(sandbox->id, error) : NULL;
    if (!image)
        return false;
    http_header_set(call->http->response, "X-Content-Type-Options", "nosniff");
    http_header_set(call->http->response, "Cache-Control", "no-store");
    http_respond(call->http, 200, "image/png", g_bytes_get_data(image, NULL),
                 g_bytes_get_size(image));
    return true;
}

static bool send_input(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    g_autoptr(GArray) actions = sandbox ? desktop_actions_read(call->body, error) : NULL;
    return actions && desktop_act(sandbox->id, actions, error) &&
           api_respond(call, 200, json_pack("{s:b}", "ok", true));
}

const Route desktop_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/desktop/screenshot", take_screenshot, ROLE_MEMBER},
    {"POST", "/v1/sandboxes/{sandbox_id}/desktop:input", send_input, ROLE_MEMBER, ROUTE_JSON},
    {0},
};
