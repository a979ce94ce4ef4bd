/* A command is never killed for taking long. The call returns what there is, and the guest keeps
 * the output for read_output. */
#include "api/mcp/tools.h"
#include "control/guest/command.h"

#include <string.h>

/* Many clients give a request up after 60 seconds. */
#define WAIT_DEFAULT 45
#define HEAD_SIZE (TOOL_TEXT_MAX / 3)
#define TAIL_SIZE (TOOL_TEXT_MAX - HEAD_SIZE)

typedef struct {
    ProcessStream *stream;
    uint64_t start;
    bool keeps_end;       /* or else it stops when the text is full */
    GString *head, *tail; /* with a gap between them if there was too much */
    ProcessExit exit;
} Output;

static void output_done(Output *output)
{
    process_stream_free(output->stream);
    if (output->head) {
        g_string_free(output->head, true);
        g_string_free(output->tail, true);
    }
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Output, output_done)

static void add_bytes(Output *output, const char *bytes, size_t size)
{
    size_t room = (output->keeps_end ? HEAD_SIZE : TOOL_TEXT_MAX) - output->head->len;
    g_string_append_len(output->head, bytes, (gssize)MIN(size, room));
    if (size <= room)
        return;
    GString *tail = g_string_append_len(output->tail, bytes + room, (gssize)(size - room));
    if (tail->len > TAIL_SIZE)
        g_string_erase(tail, 0, (gssize)(tail->len - TAIL_SIZE));
}

static bool gather(const ToolCall *call, Output *output, int64_t seconds, GError **error)
{
    output->start = output->stream->offset;
    output->head = g_string_new(NULL);
    output->tail = g_string_new(NULL);
    /* Even with no wait, the output that is there needs a moment to arrive. */
    Deadline deadline = deadline_in(MAX(SECONDS(seconds), MILLISECONDS(500)));
    while (deadline_poll_ms(deadline) > 0 && (output->keeps_end || output->tail->len == 0)) {
        AgentWait wait = {deadline, {{stream_fd(call->http->stream), POLLRDHUP}}};
        ProcessEvent event;
        if (!process_next(output->stream, &wait, &event, error))
            return false;
        if (event.type == PROCESS_EXITED)
            output->exit = event.exit;
        if (event.type != PROCESS_OUTPUT)
            break;
        add_bytes(output, event.bytes, event.size);
    }
    return true;
}

/* Shows the output, and returns the offset after what it has shown. */
static uint64_t show(ToolCall *call, const Output *output)
{
    GString *text = output->head;
    const GString *tail = output->tail;
    uint64_t end = output->stream->offset;
    if (!output->keeps_end && tail->len > 0) {
        end = output->start + text->len;
    } else if (end - output->start == text->len + tail->len) {
        g_string_append_len(text, tail->str, (gssize)tail->len);
    } else {
        g_string_truncate(text, text_whole_size(text->str, text->len));
        uint64_t gap = output->start + text->len;
        size_t skipped = 0;
        while (skipped < 3 && (tail->str[skipped] & 0xc0) == 0x80)
            skipped++;
        g_string_append_printf(text,
                               "\n[%" PRIu64
                               " bytes are left out. To see them, call read_output with "
                               "process_id %s and offset %" PRIu64 ".]\n",
                               end - tail->len + skipped - gap, output->stream->id, gap);
        g_string_append_len(text, tail->str + skipped, (gssize)(tail->len - skipped));
    }
    size_t size = output->exit.ending ? text->len : text_whole_size(text->str, text->len);
    if (size > 0)
        tool_show(call, text->str, size);
    return end - (text->len - size);
}

static void report(ToolCall *call, const Output *output)
{
    uint64_t next = show(call, output);
    const ProcessStream *stream = output->stream;
    const ProcessExit *exit = &output->exit;
    call->is_error = exit->ending && exit->code != 0;
    if (exit->ending) {
        tool_say(call, "[Exit code %d%s.]", exit->code,
                 exit->was_oom_killed ? "; the sandbox ran out of memory" : "");
        return;
    }
    g_autofree char *state = !output->keeps_end && output->tail->len > 0
                                 ? g_strdup("There is more")
                                 : g_strdup_printf("Still running, with pid %" PRIu32, stream->pid);
    tool_say(call, "[%s. To go on, call read_output with process_id %s and offset %" PRIu64 ".]",
             state, stream->id, next);
}

static ProcessStream *start_in_shell(const Sandbox *sandbox, Command command, const char *script,
                                     GError **error)
{
    g_autoptr(GError) cause = NULL;
    command.arguments = (const char *[]){"bash", "-c", script, NULL};
    ProcessStream *stream = command_start(sandbox->id, &command, 0, &cause);
    if (cause && g_strcmp0(error_detail(cause, "errno"), "ENOENT") == 0) {
        command.arguments = (const char *[]){"sh", "-c", script, NULL};
        return command_start(sandbox->id, &command, 0, error);
    }
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return stream;
}

static bool read_wait(const ToolCall *call, int64_t *ret, GError **error)
{
    *ret = WAIT_DEFAULT;
    return json_read_int(call->arguments, "wait_seconds", JSON_OPTIONAL, 0, TOOL_WAIT_MAX, ret,
                         error);
}

bool tool_run_command(ToolCall *call, GError **error)
{
    const char *script = NULL;
    Command command = {.tag = call->tag};
    int64_t seconds = 0;
    if (!json_read_string(call->arguments, "command", JSON_REQUIRED, &script, error) ||
        !json_read_string(call->arguments, "cwd", JSON_OPTIONAL, &command.cwd, error) ||
        !json_read_string(call->arguments, "user", JSON_OPTIONAL, &command.user, error) ||
        !read_wait(call, &seconds, error))
        return false;
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    if (!sandbox)
        return false;
    g_autofree char *cwd = command.cwd ? tool_path(sandbox, command.cwd) : NULL;
    command.cwd = cwd;
    int64_t start = clock_now();
    g_auto(Output) output = {start_in_shell(sandbox, command, script, error), .keeps_end = true};
    if (!output.stream || !gather(call, &output, seconds, error))
        return false;
    tool_explain_denials(call, sandbox, start);
    report(call, &output);
    return true;
}

bool tool_read_output(ToolCall *call, GError **error)
{
    ProcessSelector selector = {0};
    int64_t offset = 0;
    int64_t seconds = 0;
    if (!json_read_string(call->arguments, "process_id", JSON_REQUIRED, &selector.id, error) ||
        !json_read_int(call->arguments, "offset", JSON_OPTIONAL, 0, PROCESS_OFFSET_MAX, &offset,
                       error) ||
        !read_wait(call, &seconds, error))
        return false;
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    int64_t start = clock_now();
    g_auto(Output) output = {
        sandbox ? process_attach(sandbox->id, selector, (uint64_t)offset, 0, error) : NULL};
    if (!output.stream || !gather(call, &output, seconds, error))
        return false;
    if (output.start != (uint64_t)offset)
        tool_say(call, "[Only the last %zu MiB are kept, so this starts at offset %" PRIu64 ".]",
                 PROCESS_OUTPUT_MAX >> 20, output.start);
    tool_explain_denials(call, sandbox, start);
    report(call, &output);
    return true;
}

void tools_cancel(Workspace workspace, const char *tag)
{
    auto_json json_t *sandboxes = workspace_running(workspace, NULL);
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const char *id = json_get_string(json_array_get(sandboxes, i), "id");
        g_autoptr(GPtrArray) processes = process_list(id, false, NULL);
        for (size_t k = 0; processes && k < processes->len; k++) {
            const ProcessInfo *process = processes->pdata[k];
            if (g_strcmp0(process->tag, tag) == 0)
                process_kill(id, (ProcessSelector){process->id}, NULL);
        }
    }
}
