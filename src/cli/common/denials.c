#include "cli/common/denials.h"

#include "cli/common/output.h"
#include "model/duration.h"

static void report_one(const json_t *denial, const char *sandbox_id, bool can_update)
{
    const char *what = json_get_string(denial, "what");
    const char *option = json_get_string(denial, "option");
    const char *detail = json_get_string(denial, "detail");
    if (!option)
        output_note("  %s: %s", what, detail ? detail : json_get_string(denial, "reason"));
    else if (can_update)
        output_note("  %s: allow it with space update %s %s", what, option, sandbox_id);
    else
        output_note("  %s: allow it with %s", what, option);
}

void denials_report(Client *client, const char *sandbox_id, int64_t start, bool can_update)
{
    /* As a length of time, since the server's clock may differ from ours. */
    g_autofree char *within = duration_format(g_get_monotonic_time() - start);
    g_autofree char *path = client_path("/v1/sandboxes/%s/denials?within=%s", sandbox_id, within);
    auto_json json_t *result = client_call(client, "GET", path, NULL, NULL);
    const json_t *denials = json_object_get(result, "denials");
    if (json_array_size(denials) > 0)
        output_note("the sandbox's network policy denied:");
    for (size_t i = 0; i < json_array_size(denials); i++)
        report_one(json_array_get(denials, i), sandbox_id, can_update);
    if (json_get_bool(result, "has_more"))
        output_note("  and more; see `space audit %s`", sandbox_id);
}
