#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"

static json_t *set_size(Client *client, char **arguments, GError **error)
{
    gint64 size = 0;
    if (!arguments[1] || !g_ascii_string_to_signed(arguments[1], 10, 0, INT32_MAX, &size, NULL)) {
        error_set(error, ERROR_INVALID, "give the number of sandboxes to keep warm");
        return NULL;
    }
    auto_json json_t *request = json_pack("{s:I}", "size", (json_int_t)size);
    return usage_set_text(request, "template", arguments[0], error) && resources_add(request, error)
               ? client_call(client, "PUT", "/v1/pools", request, error)
               : NULL;
}

static bool show_or_set(Client *client, char **arguments, GError **error)
{
    static const Column columns[] = {
        {"TEMPLATE", "template"},
        {"CPUS", "shape.vcpu"},
        {"MEMORY", "shape.memory_mib", cell_mebibytes},
        {"DISK", "shape.disk_mib", cell_mebibytes},
        {"SIZE", "size"},
        {"TARGET", "target"},
        {"READY", "ready"},
        {"HITS", "hits"},
        {"MISSES", "misses"},
        {"HOLDS", "memory_mib", cell_mebibytes},
        {0},
    };
    auto_json json_t *result = arguments[0] ? set_size(client, arguments, error)
                                            : client_call(client, "GET", "/v1/pools", NULL, error);
    if (result)
        output_listing(&listing_style, columns, json_object_get(result, "pools"));
    return result != NULL;
}

int verb_pool(char **argv)
{
    const Usage usage = {"[TEMPLATE SIZE]",
                         "Shows the warm pools, or sets how many sandboxes of a template and shape "
                         "are always kept warm. Demand can grow a pool beyond that.",
                         0, 2, OPTION_TABLES(shape_options, listing_options)};
    return usage_run(&usage, argv, show_or_set);
}
