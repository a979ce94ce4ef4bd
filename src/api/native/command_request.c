#include "api/native/command_request.h"

#include "model/duration.h"

static bool read_arguments(const json_t *json, CommandRequest *request, GError **error)
{
    json_t *array = NULL;
    if (!json_read_array(json, "command", JSON_REQUIRED, &array, error))
        return false;
    request->arguments = g_new0(const char *, json_array_size(array) + 1);
    request->command.arguments = request->arguments;
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!(request->arguments[i] = json_string_value(json_array_get(array, i))))
            return fail(error, ERROR_SHAPE, "`command` must be an array of strings");
    return true;
}

static bool is_variable_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!g_ascii_isalpha(*at) && *at != '_' && (at == name || !g_ascii_isdigit(*at)))
            return false;
    return true;
}

static bool check_variable_names(json_t *env, GError **error)
{
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (env, name, value)
        if (!is_variable_name(name))
            return fail_field(error, "env", "`%s` in `env` does not match [A-Za-z_][A-Za-z0-9_]*",
                              name);
    return true;
}

bool terminal_size_read(const json_t *json, int64_t *ret_columns, int64_t *ret_rows, GError **error)
{
    return json_read_int(json, "cols", JSON_REQUIRED, INT64_MIN, INT64_MAX, ret_columns, error) &&
           json_read_int(json, "rows", JSON_REQUIRED, INT64_MIN, INT64_MAX, ret_rows, error) &&
           process_check_size(*ret_columns, *ret_rows, error);
}

static json_t *known_fields(const json_t *json)
{
    static const char *const names[] = {"command", "cwd", "user", "env", "timeout", "stdin", "tag"};
    json_t *fields = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        json_object_set(fields, names[i], json_object_get(json, names[i]));
    return fields;
}

bool command_request_read(const json_t *json, CommandRequest *request, GError **error)
{
    Command *command = &request->command;
    json_t *env = NULL;
    json_t *pty = NULL;
    if (!read_arguments(json, request, error) ||
        !json_read_string(json, "cwd", JSON_OPTIONAL, &command->cwd, error) ||
        !json_read_string(json, "user", JSON_OPTIONAL, &command->user, error) ||
        !json_read_string(json, "tag", JSON_OPTIONAL, &command->tag, error) ||
        !json_read_object(json, "env", JSON_OPTIONAL, &env, error) ||
        !duration_read(json, "timeout", JSON_OPTIONAL, &command->timeout, error) ||
        !json_read_bool(json, "stdin", JSON_OPTIONAL, &command->has_stdin, error) ||
        !json_read_bool(json, "detach", JSON_OPTIONAL, &request->is_detached, error) ||
        !json_read_object(json, "pty", JSON_OPTIONAL, &pty, error) ||
        (pty && !terminal_size_read(pty, &command->columns, &command->rows, error)))
        return false;
    command->env = env;
    request->fields = known_fields(json);
    if (pty)
        json_object_set_new(request->fields, "pty",
                            json_pack("{s:I, s:I}", "cols", (json_int_t)command->columns, "rows",
                                      (json_int_t)command->rows));
    return command_check(command, error) && check_variable_names(env, error);
}

void command_request_done(CommandRequest *request)
{
    json_decref(request->fields);
    g_free((void *)request->arguments);
}
