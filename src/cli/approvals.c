/* `approvals`, `approve` and `reject`. */
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"

#include <stdio.h>

#define APPROVALS_PATH "/v1/approvals"

static gboolean follows, is_for_life;
static const char *answer_word;

static void print_line(const json_t *approval)
{
    const char *id = json_get_string(approval, "id");
    const char *note = json_get_string(approval, "note");
    g_autofree char *line = listing_style.as_json
                                ? json_dumps(approval, JSON_COMPACT | JSON_ENSURE_ASCII)
                                : g_strjoin("  ", id, json_get_string(approval, "sandbox_id"),
                                            json_get_string(approval, "summary"), note, NULL);
    output_line(listing_style.is_quiet ? id : line);
}

/* `shown` is the set of those that wait, so that none is printed again after a break. */
static bool on_event(const char *type, G_GNUC_UNUSED const char *event_id, const char *data,
                     void *shown, GError **error)
{
    auto_json json_t *approval = json_parse(data, strlen(data), error);
    const char *id = json_get_string(approval, "id");
    if (g_strcmp0(type, "approval") != 0 || !id)
        return approval;
    if (g_strcmp0(json_get_string(approval, "state"), "pending") != 0)
        g_hash_table_remove(shown, id);
    else if (g_hash_table_add(shown, g_strdup(id)))
        print_line(approval);
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           fail(error, ERROR_INTERNAL, "cannot write the output");
}

static bool follow(Client *client, const char *path, GError **error)
{
    g_autoptr(GHashTable) shown = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    /* The plain call rides out a restart of the server, and ends this if it stays away. */
    for (; client_do(client, "GET", path, NULL, error); g_usleep(SECONDS(1))) {
        g_autoptr(GError) cause = NULL;
        client_read_events(client, (ClientRequest){"GET", path}, on_event, shown, &cause);
        if (cause && !client_error_is_passing(cause))
            return fail(error, error_code(cause), "%s", cause->message);
    }
    return false;
}

static bool list(Client *client, char **arguments, GError **error)
{
    static const Column columns[] = {
        {"ID", "id"},           {"SANDBOX", "sandbox_id"},  {"ASKED", "created_at", cell_age},
        {"REQUEST", "summary"}, {"AGENT'S REASON", "note"}, {0},
    };
    g_autofree char *id = arguments[0] ? names_find_sandbox(client, arguments[0], error) : NULL;
    if (arguments[0] && !id)
        return false;
    g_autofree char *path =
        id ? client_path(APPROVALS_PATH "?sandbox_id=%s", id) : g_strdup(APPROVALS_PATH);
    if (follows)
        return follow(client, path, error);
    auto_json json_t *approvals = client_list(client, path, error);
    if (approvals)
        output_listing(&listing_style, columns, approvals);
    return approvals;
}

int verb_approvals(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("follow", 'f', &follows, "Go on printing requests as they come"),
        {0},
    };
    const Usage usage = {"[SANDBOX]", "Lists the requests for access that wait for an answer.", 0,
                         1, OPTION_TABLES(options, listing_options)};
    return usage_run(&usage, argv, list);
}

static bool answer_one(Client *client, const char *text, GError **error)
{
    static const NameKind kind = {"waiting request", "apr_", "id"};
    g_autofree char *id = names_find(client, &kind, APPROVALS_PATH, text, error);
    if (!id)
        return false;
    g_autofree char *path = client_path(APPROVALS_PATH "/%s:%s", id, answer_word);
    auto_json json_t *body = json_pack("{s:s*}", "scope", is_for_life ? "sandbox" : NULL);
    auto_json json_t *approval = client_call(client, "POST", path, body, error);
    if (!approval)
        return false;
    output_line(id);
    g_autofree char *rule = json_format(json_object_get(approval, "rule"));
    if (g_strcmp0(json_get_string(approval, "scope"), "sandbox") == 0)
        output_note("%s for the sandbox's life: %s", json_get_string(approval, "state"), rule);
    return true;
}

static bool answer(Client *client, char **ids, GError **error)
{
    for (; *ids; ids++)
        if (!answer_one(client, *ids, error))
            return false;
    return true;
}

int verb_answer(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("always", 0, &is_for_life, "Answer for the sandbox's life, and not just once"),
        {0},
    };
    answer_word = argv[0];
    const Usage usage = {"ID...",
                         g_str_equal(answer_word, "approve")
                             ? "Lets requests that `space approvals` lists go on."
                             : "Denies requests that `space approvals` lists.",
                         1, ANY_NUMBER, OPTION_TABLES(options)};
    return usage_run(&usage, argv, answer);
}
