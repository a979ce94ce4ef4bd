#include "cli/common/usage.h"
#include "cli/verbs.h"

#define PATH "/v1/volumes"

static char *size;

/* `source` may be NULL. */
static bool add(Client *client, const char *name, const char *source, GError **error)
{
    auto_json json_t *request = json_object();
    if (!usage_set_text(request, "name", name, error) ||
        !usage_set_text(request, "source", source, error) ||
        !usage_set_size(request, "size_mib", size, error))
        return false;
    auto_json json_t *volume = client_call(client, "POST", PATH, request, error);
    if (volume && listing_style.as_json)
        output_json(volume);
    else
        output_line(json_get_string(volume, "id"));
    return volume != NULL;
}

static bool list(Client *client, GError **error)
{
    static const Column columns[] = {
        {"NAME", "name"},
        {"STATE", "state"},
        {"USED", "used_bytes", cell_bytes},
        {"SIZE", "size_mib", cell_mebibytes},
        {"SANDBOXES", "sandbox_ids", cell_count},
        {"CREATED", "created_at", cell_age},
        {0},
    };
    auto_json json_t *volumes = client_list(client, PATH, error);
    if (volumes)
        output_listing(&listing_style, columns, volumes);
    return volumes != NULL;
}

static bool manage(Client *client, char **arguments, GError **error)
{
    const char *word = arguments[0];
    guint count = g_strv_length(arguments + 1);
    if (g_str_equal(word, "add") && count == 1)
        return add(client, arguments[1], NULL, error);
    if (g_str_equal(word, "clone") && count == 2)
        return add(client, arguments[2], arguments[1], error);
    if (size)
        return fail(error, ERROR_INVALID, "--size goes with `add NAME` and `clone NAME NEW`");
    if (g_str_equal(word, "ls") && count == 0)
        return list(client, error);
    if (g_str_equal(word, "inspect") && count == 1)
        return usage_show(client, PATH, arguments[1], error);
    if (g_str_equal(word, "rm") && count > 0)
        return usage_delete_each(client, PATH, arguments + 1, error);
    return fail(error, ERROR_INVALID, "see `space volume --help`");
}

int verb_volume(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("size", 0, &size, "SIZE",
                    "The most that it holds (default: 10G, or a clone's own)"),
        {0},
    };
    const Usage usage = {"add NAME | ls | inspect NAME | clone NAME NEW | rm NAME...",
                         "Manages volumes: directories that outlive sandboxes, and that many can "
                         "mount with -v NAME:/path.",
                         1, ANY_NUMBER, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, manage);
}
