#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "client/operation.h"

static int count = 1;

static bool fork_sandbox(Client *client, char **arguments, GError **error)
{
    g_autofree char *id = names_find_sandbox(client, arguments[0], error);
    auto_json json_t *request = json_pack("{si}", "count", count);
    auto_json json_t *operation =
        id ? operation_run(client, "POST", id, ":fork", request, error) : NULL;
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
        {"count", 'n', 0, G_OPTION_ARG_INT, &count, "How many copies (default: 1)", "N"},
        {0},
    };
    const Usage usage = {"SANDBOX",
                         "Copies a sandbox with its running processes, and prints the ids.", 1, 1,
                         OPTION_TABLES(options)};
    return usage_run(&usage, argv, fork_sandbox);
}
