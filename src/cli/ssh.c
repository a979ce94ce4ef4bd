/* `ssh`, `ssh-config` and `ssh-proxy`. The protocol is between OpenSSH's client and the server;
 * these only set the client up, and carry its bytes. */
#include "base/file.h"
#include "base/portable.h"
#include "base/thread.h"
#include "base/tool.h"
#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/attach_socket.h"
#include "client/names.h"
#include "client/operation.h"
#include "client/ssh_config.h"

#include <pwd.h>
#include <sys/stat.h>

#define CONFIG_SIZE_MAX ((size_t)16 << 20)
#define PIECE_SIZE 65536

static bool is_asleep(const GError *error)
{
    const char *state = error_detail(error, "state");
    return state && g_strv_contains(ARGV("pausing", "paused", "suspending", "suspended"), state);
}

static bool open_tunnel(Client *client, const char *id, AttachSocket *ret, GError **error)
{
    g_autofree char *route = client_path("/v1/sandboxes/%s/ssh", id);
    g_autoptr(GError) cause = NULL;
    if (attach_socket_open_route(client, route, NULL, ret, &cause))
        return true;
    if (!is_asleep(cause)) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return false;
    }
    attach_socket_done(ret);
    *ret = (AttachSocket){0};
    auto_json json_t *woken = operation_run(client, "POST", id, ":wake", NULL, error);
    return woken && attach_socket_open_route(client, route, NULL, ret, error);
}

static void *send_input(void *socket)
{
    static char piece[PIECE_SIZE];
    for (ssize_t size = 1; size > 0;) {
        size = TEMP_FAILURE_RETRY(read(STDIN_FILENO, piece, sizeof piece));
        if (!websocket_send(socket, WEBSOCKET_BINARY, piece, (size_t)MAX(size, 0), DEADLINE_NEVER,
                            NULL))
            break;
    }
    return NULL;
}

static bool carry(Client *client, char **arguments, GError **error)
{
    char *name = arguments[0];
    if (g_str_has_suffix(name, SSH_HOST_SUFFIX))
        name[strlen(name) - strlen(SSH_HOST_SUFFIX)] = '\0';
    g_autofree char *id = names_find_sandbox(client, name, error);
    static AttachSocket tunnel; /* the thread outlives this function */
    if (!id || !open_tunnel(client, id, &tunnel, error) ||
        !thread_start("input", send_input, tunnel.socket, error))
        return false;
    /* The client tells of a connection that ends too soon. */
    for (;;) {
        g_autoptr(GBytes) message = websocket_receive(tunnel.socket, NULL, DEADLINE_NEVER, NULL);
        if (!message || !file_write_all(STDOUT_FILENO, g_bytes_get_data(message, NULL),
                                        g_bytes_get_size(message), NULL))
            return true;
    }
}

int verb_ssh_proxy(char **argv)
{
    const Usage usage = {"SANDBOX[" SSH_HOST_SUFFIX "]",
                         "Joins stdin and stdout to a sandbox's SSH server, as a ProxyCommand.", 1,
                         1};
    return usage_run(&usage, argv, carry);
}

static struct {
    gboolean forwards_agent, has_terminal, has_no_command;
    char *user, **local, **remote, **dynamic;
} given;

static void add_each(GStrvBuilder *words, const char *option, char **values)
{
    for (; values && *values; values++)
        g_strv_builder_add_many(words, option, *values, NULL);
}

/* With no config of the user's, whose `Host *` may forward things that are not for a sandbox. */
static bool run_client(Client *client, char **arguments, GError **error)
{
    char *name = strrchr(arguments[0], '@');
    const char *user = name ? arguments[0] : given.user;
    if (name)
        *name++ = '\0';
    g_autofree char *id = names_find_sandbox(client, name ? name : arguments[0], error);
    if (!id)
        return false;
    g_autofree char *program = program_beside_ours("space");
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    g_strv_builder_add_many(words, "ssh", "-F", "/dev/null", NULL);
    add_each(words, "-l", (char *[]){(char *)user, NULL});
    g_auto(GStrv) settings = ssh_config_settings(program, id);
    add_each(words, "-o", settings);
    add_each(words, "-L", given.local);
    add_each(words, "-R", given.remote);
    add_each(words, "-D", given.dynamic);
    if (given.forwards_agent)
        g_strv_builder_add(words, "-A");
    if (given.has_terminal)
        g_strv_builder_add(words, "-t");
    if (given.has_no_command)
        g_strv_builder_add(words, "-N");
    g_autofree char *host = g_strconcat(id, SSH_HOST_SUFFIX, NULL);
    g_strv_builder_add(words, host);
    g_strv_builder_addv(words, (const char **)arguments + 1);
    g_auto(GStrv) command = g_strv_builder_end(words);
    tool_restore_signals(NULL);
    execvp(command[0], command);
    return fail_errno(error, "cannot run ssh; install OpenSSH's client, or use `space shell`");
}

int verb_ssh(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_TEXT("user", 'l', &given.user, "USER", "Log in as this user of the sandbox"),
        OPTION_FLAG("forward-agent", 'A', &given.forwards_agent,
                    "Let the sandbox use your SSH agent's keys"),
        OPTION_FLAG("tty", 't', &given.has_terminal, "Give the command a terminal"),
        OPTION_FLAG("no-command", 'N', &given.has_no_command, "Only forward ports"),
        OPTION_LIST("local", 'L', &given.local, "PORT:HOST:PORT", "Forward a local port"),
        OPTION_LIST("remote", 'R', &given.remote, "PORT:HOST:PORT", "Forward a sandbox's port"),
        OPTION_LIST("dynamic", 'D', &given.dynamic, "PORT", "Serve SOCKS on a local port"),
        {0},
    };
    const Usage usage = {"[USER@]SANDBOX [SSH-OPTIONS] [COMMAND...]",
                         "Logs in to a sandbox with OpenSSH's client.",
                         1,
                         ANY_NUMBER,
                         OPTION_TABLES(options),
                         .ends_with_command = true};
    return usage_run(&usage, argv, run_client);
}

/* A link, as to a repository of dotfiles, stays one. */
static bool install_block(const char *link, const char *program, GError **error)
{
    g_autofree char *target = realpath(link, NULL);
    if (!target && g_file_test(link, G_FILE_TEST_IS_SYMLINK))
        return fail(error, ERROR_INVALID, "it is a link to nothing");
    struct stat status = {.st_mode = 0600};
    if (target && stat(target, &status) < 0)
        return fail_errno(error, "cannot read it");
    size_t size = 0;
    g_autofree char *old = target ? file_read(target, CONFIG_SIZE_MAX, &size, error) : g_strdup("");
    g_autofree char *text = old ? ssh_config_with_block(old, size, program, error) : NULL;
    g_autofree char *folder = g_path_get_dirname(link);
    return text && directory_make(folder, 0700, error) &&
           file_ensure(target ? target : link, text, strlen(text), status.st_mode & ACCESSPERMS,
                       error);
}

static bool install_config(const char *program, GError **error)
{
    g_autofree char *path = path_join(g_get_home_dir(), ".ssh", "config");
    if (!install_block(path, program, error))
        return fail_prefix(error, "%s is unchanged", path);
    output_line(path);
    const struct passwd *account = getpwuid(getuid());
    if (account && !g_str_equal(account->pw_dir, g_get_home_dir()))
        output_note("ssh ignores HOME, so give it -F %s", path);
    if (g_getenv("SPACE_API_TOKEN"))
        output_note("the block holds no key: whatever runs ssh needs your SPACE_ variables too");
    return true;
}

static bool print_config(const char *program, GError **error)
{
    g_autofree char *block = ssh_config_with_block("", 0, program, error);
    return block && file_write_all(STDOUT_FILENO, block, strlen(block), error);
}

int verb_ssh_config(char **argv)
{
    static gboolean installs;
    static const GOptionEntry options[] = {
        OPTION_FLAG("install", 0, &installs, "Put it at the start of ~/.ssh/config"),
        {0},
    };
    const Usage usage = {"",
                         "Prints the block of OpenSSH's config that makes `ssh NAME.space` work.",
                         0, 0, OPTION_TABLES(options)};
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) arguments = usage_parse(&usage, argv, &error);
    if (!arguments) {
        output_error(error);
        return EXIT_USAGE;
    }
    g_autofree char *program = program_beside_ours("space");
    return (installs ? install_config : print_config)(program, &error) ? 0 : output_error(error);
}
