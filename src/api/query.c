#include "api/query.h"

bool api_query_bool(const ApiCall *call, const char *name, bool *ret, GError **error)
{
    g_autofree char *text = NULL;
    if (!http_request_query(call->http->request, name, &text, error))
        return false;
    if (!text)
        return true;
    *ret = g_ascii_strcasecmp(text, "true") == 0;
    return *ret || g_ascii_strcasecmp(text, "false") == 0 ||
           fail(error, ERROR_INVALID, "`%s` must be true or false", name);
}
