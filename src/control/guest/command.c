#include "control/guest/command.h"

#include "base/id.h"
#include "control/egress/trust.h"

#include <string.h>

#define ARGUMENT_BYTES_MAX 2097152 /* Linux's limit, which the variables count against too */
#define LONG_PART_SIZE ((size_t)256 << 10)
#define PATH_BYTES_MAX 4096
#define NAME_BYTES_MAX 256
/* The agent enforces a timeout, but it may have been replaced. */
#define TIMEOUT_GRACE SECONDS(60)

static bool check_arguments(const char *const *arguments, GError **error)
{
    size_t count = 0;
    size_t size = 0;
    for (; arguments && arguments[count]; count++)
        size += strlen(arguments[count]);
    if (count < 1 || count > PROCESS_ARGUMENTS_MAX)
        return fail_field(error, "command", "`command` must have from 1 to %d strings",
                          PROCESS_ARGUMENTS_MAX);
    if (!arguments[0][0])
        return fail_field(error, "command", "the first string of `command` is empty");
    return size <= ARGUMENT_BYTES_MAX ||
           fail_field(error, "command", "`command` is over %d bytes in all", ARGUMENT_BYTES_MAX);
}

static bool check_text(const char *field, const char *text, size_t max_size, GError **error)
{
    if (text && strlen(text) > max_size)
        return fail_field(error, field, "`%s` is over %zu bytes", field, max_size);
    for (; text && *text; text++)
        if (g_ascii_iscntrl(*text))
            return fail_field(error, field, "`%s` holds a control character", field);
    return true;
}

bool command_check(const Command *command, GError **error)
{
    return fields_refuse_windows_path("cwd", command->cwd, error) &&
           check_arguments(command->arguments, error) && fields_check_env(command->env, error) &&
           check_text("cwd", command->cwd, PATH_BYTES_MAX, error) &&
           check_text("user", command->user, NAME_BYTES_MAX, error) &&
           check_text("tag", command->tag, NAME_BYTES_MAX, error) &&
           (!(command->columns || command->rows) ||
            process_check_size(command->columns, command->rows, error));
}

static json_t *inherit_variables(const Sandbox *sandbox, int64_t epoch, const Command *command,
                                 GError **error)
{
    json_t *variables = sandbox_env(sandbox, error);
    if (!variables)
        return NULL;
    json_object_update(variables, (json_t *)command->build_env);
    trust_prepare(sandbox, epoch, command->build_env && command->is_service, variables);
    return variables;
}

json_t *command_environment(const char *sandbox_id, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_COMMAND, error);
    g_autoptr(Sandbox) sandbox = call ? sandbox_load(sandbox_id, error) : NULL;
    return sandbox ? inherit_variables(sandbox, agent_epoch(call), &(Command){0}, error) : NULL;
}

/* NAME=value, as SpawnContext describes them. */
typedef struct {
    GPtrArray *all, *shadowed;
    uint32_t inherited_count;
} Variables;

static void variables_done(Variables *variables)
{
    g_clear_pointer(&variables->all, g_ptr_array_unref);
    g_clear_pointer(&variables->shadowed, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Variables, variables_done)

static bool merge_variables(const Sandbox *sandbox, int64_t epoch, const Command *command,
                            Variables *ret, GError **error)
{
    auto_json json_t *inherited = inherit_variables(sandbox, epoch, command, error);
    if (!inherited)
        return false;
    auto_json json_t *own = json_copy((json_t *)command->env);
    trust_extend_overrides(inherited, own);
    *ret =
        (Variables){g_ptr_array_new_with_free_func(g_free), g_ptr_array_new_with_free_func(g_free)};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (inherited, name, value)
        g_ptr_array_add(json_object_get(own, name) ? ret->shadowed : ret->all,
                        g_strconcat(name, "=", json_string_value(value), NULL));
    ret->inherited_count = ret->all->len;
    json_object_foreach (own, name, value)
        g_ptr_array_add(ret->all, g_strconcat(name, "=", json_string_value(value), NULL));
    g_ptr_array_add(ret->all, NULL);
    g_ptr_array_add(ret->shadowed, NULL);
    return true;
}

#define auto_writer __attribute__((cleanup(frame_writer_done)))

/* `whole` holds one frame of that type, which may be too large to go as it is. */
static bool send_request(AgentCall *call, uint32_t type, const FrameWriter *whole, bool is_short,
                         GError **error)
{
    if (whole->is_bad)
        return fail(error, ERROR_TOO_LARGE, "the command and its variables are too large");
    const uint8_t *fields = whole->data + FRAME_HEADER_SIZE;
    size_t size = whole->size - FRAME_HEADER_SIZE;
    if (size <= FRAME_PAYLOAD_MAX && is_short) {
        frame_put_rest(agent_begin(call, type), fields, size);
        return true;
    }
    frame_put_u32(agent_begin(call, REQUEST_LONG), type);
    if (!agent_expect(call, REPLY_OK, &(Frame){0}, error))
        return false;
    for (size_t sent = 0; sent < size; sent += LONG_PART_SIZE)
        frame_put_rest(agent_begin(call, FRAME_DATA), fields + sent,
                       MIN(size - sent, LONG_PART_SIZE));
    agent_begin(call, FRAME_END);
    return true;
}

bool command_send_variables(const char *sandbox_id, GError **error)
{
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_ACCESS, error);
    g_autoptr(Sandbox) sandbox = call ? sandbox_load(sandbox_id, error) : NULL;
    g_auto(Variables) variables = {0};
    if (!sandbox || !merge_variables(sandbox, agent_epoch(call), &(Command){0}, &variables, error))
        return false;
    auto_writer FrameWriter whole = {.is_long = true};
    frame_begin(&whole, REQUEST_VARIABLES);
    frame_put_strings(&whole, (const char *const *)variables.all->pdata);
    return send_request(call, REQUEST_VARIABLES, &whole, true, error) &&
           agent_expect(call, REPLY_OK, &(Frame){0}, error);
}

static const char *given_or(const char *text, const char *otherwise)
{
    return text && *text ? text : otherwise;
}

static ProcessStream *spawn(const char *sandbox_id, const Command *command, uint32_t flags,
                            uint64_t offset, GError **error)
{
    if (!command_check(command, error))
        return NULL;
    g_autoptr(AgentCall) call = agent_open(sandbox_id, GUEST_USE_COMMAND, error);
    /* Only now: until it has been made, a sandbox lacks its template's defaults. */
    g_autoptr(Sandbox) sandbox = call ? sandbox_load(sandbox_id, error) : NULL;
    g_auto(Variables) variables = {0};
    if (!sandbox || !merge_variables(sandbox, agent_epoch(call), command, &variables, error))
        return NULL;
    if (command->client && deadline_wait_fd(0, stream_fd(command->client), POLLRDHUP) > 0) {
        error_set(error, ERROR_CLOSED, "the client has gone");
        return NULL;
    }

    g_autofree char *id = command->id ? g_strdup(command->id) : id_new("proc_");
    SpawnSpec spec = {
        .id = id,
        .flags = flags | (command->has_stdin ? SPAWN_STDIN : 0) |
                 (command->columns ? SPAWN_TERMINAL : 0) |
                 (command->is_service ? SPAWN_SERVICE : 0),
        .timeout_ms = (uint64_t)(command->timeout + 999) / 1000,
        .columns = (uint32_t)command->columns,
        .rows = (uint32_t)command->rows,
        .user = given_or(command->user, sandbox->default_user),
        .cwd = given_or(command->cwd, sandbox->workdir),
        .tag = command->tag,
        .arguments = (const char **)command->arguments,
        .variables = (const char **)variables.all->pdata,
    };
    SpawnContext context = {command->build_env ? CONTEXT_BUILD : 0, variables.inherited_count,
                            (const char **)variables.shadowed->pdata};
    auto_writer FrameWriter whole = {.is_long = true};
    uint32_t type = command->policy ? REQUEST_SERVICE : REQUEST_SPAWN;
    frame_begin(&whole, type);
    spawn_spec_put(&whole, &spec);
    frame_put_u64(&whole, offset);
    spawn_context_put(&whole, &context);
    if (command->policy)
        service_policy_put(&whole, command->policy);
    return send_request(call, type, &whole, spawn_spec_is_short(&spec), error)
               ? process_stream_new(g_steal_pointer(&call), error)
               : NULL;
}

ProcessStream *command_start(const char *sandbox_id, const Command *command, uint64_t offset,
                             GError **error)
{
    return spawn(sandbox_id, command, 0, offset, error);
}

bool command_start_detached(const char *sandbox_id, const Command *command, uint32_t *ret_pid,
                            GError **error)
{
    g_autoptr(ProcessStream) stream = spawn(sandbox_id, command, SPAWN_DETACHED, 0, error);
    if (stream && ret_pid)
        *ret_pid = stream->pid;
    return stream != NULL;
}

bool command_run(const char *sandbox_id, const Command *command, OutputFunc on_output, void *data,
                 ProcessExit *ret_exit, GError **error)
{
    g_autoptr(ProcessStream) stream = command_start(sandbox_id, command, 0, error);
    if (!stream)
        return false;
    Deadline limit =
        command->timeout ? deadline_in(command->timeout + TIMEOUT_GRACE) : DEADLINE_NEVER;
    for (bool goes_on = true; goes_on;) {
        ProcessEvent event;
        if (!process_next(stream, &(AgentWait){deadline_in(SECONDS(1))}, &event, error))
            return false;
        if (event.type == PROCESS_EXITED) {
            *ret_exit = event.exit;
            return true;
        }
        goes_on = deadline_poll_ms(limit) != 0
                      ? on_output(event.channel, event.bytes, event.size, data, error)
                      : fail(error, ERROR_TIMEOUT, "the command has outlived its timeout");
    }
    process_kill(sandbox_id, (ProcessSelector){stream->id}, NULL);
    return false;
}
