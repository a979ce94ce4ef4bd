#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#define PATH "/v1/networks"

static char **labels, **aliases;

static bool add(Client *client, char **arguments, GError **error)
{
    auto_json json_t *request = json_pack("{s:{}}", "metadata");
    if (!usage_set_text(request, "name", arguments[0], error) ||
        !usage_add_pairs(json_object_get(request, "metadata"), labels, false, error))
        return false;
    auto_json json_t *network = client_call(client, "POST", PATH, request, error);
    output_line(json_get_string(network, "id"));
    return network != NULL;
}

static bool list(Client *client, G_GNUC_UNUSED char **arguments, GError **error)
{
    static const Column columns[] = {
        {"NAME", "name"},
        {"MEMBERS", "members", cell_count},
        {"CREATED", "created_at", cell_age},
        {0},
    };
    return usage_list(client, PATH, columns, error);
}

static bool inspect(Client *client, char **arguments, GError **error)
{
    return usage_show(client, PATH, arguments[0], error);
}

static bool remove_each(Client *client, char **names, GError **error)
{
    return usage_delete_each(client, PATH, names, error);
}

static bool change_membership(Client *client, const char *path, const char *sandbox, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, sandbox, error);
    auto_json json_t *request = json_pack("{s:s?, s:o*}", "sandbox_id", id, "aliases",
                                          aliases ? usage_texts(aliases) : NULL);
    return id && client_do(client, "POST", path, request, error);
}

static bool connect_sandbox(Client *client, char **arguments, GError **error)
{
    g_autofree char *path = client_path(PATH "/%s:connect", arguments[0]);
    return change_membership(client, path, arguments[1], error);
}

static bool disconnect_sandbox(Client *client, char **arguments, GError **error)
{
    g_autofree char *path = client_path(PATH "/%s:disconnect", arguments[0]);
    return change_membership(client, path, arguments[1], error);
}

int verb_network(char **argv)
{
    static const GOptionEntry add_options[] = {
        OPTION_LIST("label", 'l', &labels, "KEY=VALUE", "Set a metadata entry"), {0}};
    static const GOptionEntry connect_options[] = {
        OPTION_LIST("alias", 0, &aliases, "NAME", "One more name that it answers to"), {0}};
    const Subverb subverbs[] = {
        {"add", add, {"NAME", "Makes a network.", 1, 1, OPTION_TABLES(add_options)}},
        {"ls", list, {"", "Lists the networks.", 0, 0, OPTION_TABLES(listing_options)}},
        {"inspect", inspect, {"NAME", "Prints a network and its members as JSON.", 1, 1}},
        {"connect",
         connect_sandbox,
         {"NAME SANDBOX", "Makes a sandbox a member.", 2, 2, OPTION_TABLES(connect_options)}},
        {"disconnect",
         disconnect_sandbox,
         {"NAME SANDBOX", "Takes a sandbox out, and closes its connections.", 2, 2}},
        {"rm", remove_each, {"NAME...", "Deletes networks that have no members.", 1, ANY_NUMBER}},
        {0},
    };
    return usage_run_subverb(subverbs,
                             "Manages networks, whose sandboxes reach each other by name.", argv);
}
