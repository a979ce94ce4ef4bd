#include "control/sandbox/annotations.h"

#include "api/call.h"

static bool get_annotations(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    json_t *document = sandbox ? annotations_get(sandbox->id, error) : NULL;
    return document && api_respond(call, 200, json_pack("{s:o}", "annotations", document));
}

static bool put_annotations(ApiCall *call, GError **error)
{
    json_t *document = NULL;
    g_autoptr(Sandbox) sandbox = api_sandbox(call, error);
    return sandbox &&
           json_read_object(call->body, "annotations", JSON_REQUIRED, &document, error) &&
           annotations_put(sandbox->id, document, error) && api_respond_empty(call, 204);
}

const Route annotation_routes[] = {
    {"GET", "/v1/sandboxes/{sandbox_id}/annotations", get_annotations, ROLE_MEMBER},
    {"PUT", "/v1/sandboxes/{sandbox_id}/annotations", put_annotations, ROLE_MEMBER, ROUTE_JSON},
    {0},
};
