#include "api/call.h"
#include "control/tenancy/sign_in.h"

#define SIGN_IN_BODY_MAX 4096 /* anyone may send one */

static bool respond_secret(ApiCall *call, json_t *body)
{
    http_header_set(call->http->response, "Cache-Control", "no-store");
    return api_respond(call, 201, body);
}

static bool create_ticket(ApiCall *call, GError **error)
{
    int64_t expires_at = 0;
    g_autofree char *ticket =
        sign_in_issue_ticket(api_bearer_token(call->http->request), &expires_at, error);
    return ticket && respond_secret(call, json_pack("{s:s, s:o}", "ticket", ticket, "expires_at",
                                                    api_time(expires_at)));
}

static bool sign_in(ApiCall *call, GError **error)
{
    const char *ticket = NULL;
    int64_t expires_at = 0;
    if (!api_read_json(call, SIGN_IN_BODY_MAX, error) ||
        !json_read_string(call->body, "ticket", JSON_REQUIRED, &ticket, error))
        return false;
    g_autofree char *token = sign_in_redeem(ticket, &expires_at, error);
    return token && auth_identify(token, &call->caller, error) &&
           respond_secret(call, json_pack("{s:s, s:s, s:o}", "token", token, "role",
                                          role_name(call->caller.role), "expires_at",
                                          api_time(expires_at)));
}

static bool sign_out(ApiCall *call, GError **error)
{
    return sign_in_end(api_bearer_token(call->http->request), error) &&
           api_respond_empty(call, 204);
}

const Route sign_in_routes[] = {
    {"POST", "/v1/sign-in-tickets", create_ticket, ROLE_VIEWER},
    {"POST", "/v1/sign-ins", sign_in, ROLE_NONE},
    {"DELETE", "/v1/sign-ins/current", sign_out, ROLE_VIEWER},
    {0},
};
