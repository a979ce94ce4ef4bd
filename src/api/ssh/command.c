#include "api/ssh/command.h"

#include "api/ssh/sftp.h"
#include "base/thread.h"
#include "base/tool.h"
#include "control/guest/command.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define INPUT_PIECE_SIZE ((size_t)256 << 10)
#define EXIT_OURS 255 /* as ssh's own */

/* As sshd: in the home, with the user's shell. System users have none, and get sh. */
static const char login[] =
    "SHELL=; [ -r /etc/passwd ] && while IFS=: read -r name _ _ _ _ _ shell || [ -n \"$name\" ]; do"
    " if [ \"$name\" = \"$USER\" ]; then SHELL=$shell; break; fi; done </etc/passwd;"
    " case $SHELL in */nologin | */false) SHELL=; esac; [ -x \"$SHELL\" ] || SHELL=/bin/sh;"
    " export SHELL; cd 2>/dev/null; exec \"$SHELL\" \"$@\"";

static ProcessSelector selector_of(const SshCommand *command)
{
    return (ProcessSelector){command->process_id};
}

static struct pollfd hang_up_of(const SshCommand *command)
{
    return (struct pollfd){stream_fd(command->streams[0]), POLLHUP};
}

static bool feed(void *data, GError **error)
{
    const SshCommand *command = data;
    AgentWait wait = {DEADLINE_NEVER, {hang_up_of(command)}};
    g_autofree char *piece = g_malloc(INPUT_PIECE_SIZE);
    g_autoptr(AgentCall) input =
        process_open_input(command->sandbox_id, selector_of(command), error);
    ssize_t size = -1;
    while (input &&
           (size = stream_read(command->streams[0], piece, INPUT_PIECE_SIZE, DEADLINE_NEVER,
                               error)) > 0 &&
           process_write_input(input, piece, (size_t)size, &wait, error))
        continue;
    if (size != 0)
        shutdown(stream_fd(command->streams[0]), SHUT_RD);
    /* A terminal has no end of input. */
    return size == 0 && (command->size || process_end_input(input, &wait, error));
}

static void pass_changes(SshCommand *command, uint32_t *size)
{
    eventfd_read(command->changed, &(eventfd_t){0});
    int signal = atomic_exchange(&command->signal, 0);
    if (signal)
        process_signal(command->sandbox_id, selector_of(command), signal, SIGNAL_GROUP, NULL);
    if (*size == command->size)
        return;
    *size = command->size;
    process_resize(command->sandbox_id, selector_of(command), *size >> 16, *size & 0xffff, NULL);
}

static bool pass_output(SshCommand *command, ProcessStream *process, uint32_t size, GError **error)
{
    /* Or the process would wait for ever in a fork, and after a wake. Older agents have none. */
    g_autoptr(AgentCall) tether = process_tether(command->sandbox_id, selector_of(command), NULL);
    for (;;) {
        AgentWait wait = {DEADLINE_NEVER, {hang_up_of(command), {command->changed, POLLIN}}};
        ProcessEvent event;
        if (!process_next(process, &wait, &event, error))
            return false;
        if (event.type == PROCESS_EXITED) {
            command->exit_code = event.exit.code;
            return true;
        }
        pass_changes(command, &size);
        if (event.type == PROCESS_OUTPUT
                ? !stream_write(command->streams[event.channel == OUTPUT_STDERR], event.bytes,
                                event.size, DEADLINE_NEVER, NULL)
                : wait.watched[0].revents != 0)
            break;
    }
    return tether ||
           process_signal(command->sandbox_id, selector_of(command), SIGHUP, SIGNAL_GROUP, error);
}

static ProcessStream *start(SshCommand *command, uint32_t size, GError **error)
{
    const char *const *shell =
        ARGV("/bin/sh", "-c", login, "ssh", command->script ? "-c" : "-l", command->script);
    if (command->is_sftp && !sftp_prepare(command->sandbox_id, command->env, error))
        return NULL;
    return command_start(command->sandbox_id,
                         &(Command){.id = command->process_id,
                                    .arguments = command->is_sftp ? sftp_arguments : shell,
                                    .env = command->env,
                                    .user = command->user,
                                    .cwd = "/",
                                    .tag = command->is_sftp ? "sftp" : "ssh",
                                    .has_stdin = true,
                                    .columns = size >> 16,
                                    .rows = size & 0xffff},
                         0, error);
}

bool ssh_command_run(void *data, G_GNUC_UNUSED GError **error)
{
    SshCommand *command = data;
    uint32_t size = command->size;
    command->exit_code = EXIT_OURS;
    g_autoptr(GError) cause = NULL;
    g_autoptr(ProcessStream) process = start(command, size, &cause);
    Errand *feeding = process ? errand_start(feed, command) : NULL;
    if (!process || !pass_output(command, process, size, &cause)) {
        g_autofree char *line =
            g_strdup_printf("space: %s%s", cause->message, size ? "\r\n" : "\n");
        stream_write(command->streams[1], line, strlen(line), DEADLINE_NEVER, NULL);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(command->streams); i++)
        stream_abort(command->streams[i]);
    if (feeding)
        errand_finish(feeding, NULL);
    return true;
}
