#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

#define UNSET INT_MIN

static int count = UNSET;
static char **names;

static json_t *make_request(GError **error)
{
    auto_json json_t *list = names ? json_array() : NULL;
    for (char **name = names; name && *name; name++) {
        if (json_array_append_new(list, json_string(*name)) < 0) {
            error_set(error, ERROR_INVALID, "--name is not UTF-8");
            return NULL;
        }
    }
    if (count == UNSET)
        count = names ? (int)json_array_size(list) : 1;
    return json_pack("{si, sO*}", "count", count, "names", list);
}

static bool fork_sandbox(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    auto_json json_t *request = id ? make_request(error) : NULL;
    auto_json json_t *operation =
        request ? operation_run(client, "POST", id, ":fork", request, error) : NULL;
    json_t *children = json_object_get(json_object_get(operation, "result"), "results");
    size_t made = 0;
    const char *cause = "the server gave no reason";
    for (size_t i = 0; i < json_array_size(children); i++) {
        const char *child = json_get_string(json_array_get(children, i), "sandbox_id");
        output_line(child);
        made += child != NULL;
        const json_t *failure = json_object_get(json_array_get(children, i), "error");
        if (json_get_string(failure, "message"))
            cause = json_get_string(failure, "message");
    }
    return operation &&
           (made == (size_t)count ||
            fail(error, ERROR_CAPACITY, "only %zu of %d were made: %s", made, count, cause));
}

int verb_fork(char **argv)
{
    static const GOptionEntry options[] = {
        {"count", 'n', 0, G_OPTION_ARG_INT, &count,
         "How many copies (default: 1, or one for each name)", "N"},
        OPTION_LIST("name", 0, &names, "NAME", "The name of a copy; repeat it for each"),
        {0},
    };
    const Usage usage = {"SANDBOX",
                         "Copies a sandbox with its running processes, and prints the ids.", 1, 1,
                         OPTION_TABLES(options)};
    return usage_run(&usage, argv, fork_sandbox);
}
