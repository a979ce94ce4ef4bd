#include "base/portable.h"
#include "cli/common/output.h"
#include "cli/verbs.h"

#include <errno.h>
#include <stdio.h>

typedef struct {
    const char *name;
    int (*run)(char **argv); /* NULL makes the row a heading */
    const char *summary;     /* NULL keeps it out of the help */
} Verb;

/* Becomes the program of daemon/main.c, which lies beside this one. */
static int hand_to_server(char **argv)
{
    g_autofree char *program = program_beside_ours("space-server");
    program_exec(program, argv);
    output_note("`space %s` needs %s: %s", argv[0], program, g_strerror(errno));
    return 1;
}

static const Verb verbs[] = {
    {"Commands"},
    {"run", verb_run, "Run a command in a new sandbox"},
    {"exec", verb_exec, "Run a command in a sandbox"},
    {"shell", verb_shell, "Open a shell"},
    {"ssh", verb_ssh, "Log in with OpenSSH's client"},
    {"ssh-config", verb_ssh_config, "Set up ssh, scp, rsync and editors to reach NAME.space"},
    {"ssh-proxy", verb_ssh_proxy},
    {"mcp", verb_mcp, "Give an agent a sandbox, as an MCP server"},
    {"ps", verb_ps, "List a sandbox's processes"},
    {"logs", verb_logs, "Print a process's output, or the guest's console"},
    {"attach", verb_attach, "Join a running process"},
    {"service", verb_service, "Keep commands running in a sandbox"},
    {"signal", verb_signal, "Send a process a signal"},

    {"Sandboxes"},
    {"create", verb_create, "Make a sandbox"},
    {"ls", verb_ls, "List the sandboxes"},
    {"inspect", verb_inspect, "Print a sandbox as JSON"},
    {"stats", verb_stats, "Show what sandboxes use"},
    {"update", verb_update, "Change a sandbox's settings"},
    {"rm", verb_lifecycle, "Delete sandboxes"},

    {"Files and ports"},
    {"diff", verb_diff, "Show what has changed in a sandbox's project"},
    {"apply", verb_apply, "Bring those changes back to your repository"},
    {"cp", verb_cp, "Copy files to or from a sandbox or a volume"},
    {"volume", verb_volume, "Manage directories that outlive sandboxes"},
    {"mount", verb_mount, "Mount a folder of this machine in a sandbox"},
    {"preview", verb_preview, "Print a link to a web server in a sandbox"},
    {"port-forward", verb_port_forward, "Join local TCP ports to a sandbox's"},

    {"Network, secrets and audit"},
    {"network", verb_network, "Let sandboxes reach each other by name"},
    {"policy", verb_policy, "Check a request against a policy, or suggest one for a sandbox"},
    {"approvals", verb_approvals, "List the requests for access that wait"},
    {"approve", verb_answer, "Let waiting requests go on"},
    {"reject", verb_answer, "Deny waiting requests"},
    {"secret", verb_secret, "Store, list, rotate or delete secrets"},
    {"audit", verb_audit, "Print or verify the audit log"},

    {"State"},
    {"pause", verb_lifecycle, "Freeze sandboxes in memory"},
    {"suspend", verb_lifecycle, "Save sandboxes to disk and free their memory"},
    {"wake", verb_lifecycle, "Let paused or suspended sandboxes go on"},
    {"stop", verb_lifecycle, "Shut sandboxes down, keeping their disks"},
    {"kill", verb_lifecycle, "Stop sandboxes at once"},
    {"start", verb_lifecycle, "Boot stopped sandboxes"},
    {"checkpoint", verb_checkpoint, "Save a sandbox as a snapshot"},
    {"snapshots", verb_snapshots, "List or delete snapshots"},
    {"rollback", verb_rollback, "Take a sandbox back to a snapshot"},
    {"fork", verb_fork, "Copy a running sandbox"},

    {"Templates"},
    {"template", verb_template, "Build and manage templates, from images and Dockerfiles"},
    {"commit", verb_commit, "Make a template from a sandbox"},

    {"Other APIs"},
    {"docker", verb_docker, "Serve Docker's API, with a sandbox for each container"},
    {"env", verb_env, "Print the settings that point E2B's SDKs here"},

    {"Access"},
    {"login", verb_login, "Use a server on another machine, and keep its key"},
    {"logout", verb_logout, "Forget that server and key"},
    {"key", verb_key, "Make, list or revoke API keys"},
    {"org", verb_org, "Make, list or delete organizations, and set their limits"},

    {"The host"},
    {"init", hand_to_server, "Set up the kernel and the seed template"},
    {"serve", hand_to_server, "Run the daemon"},
    {"console", verb_console, "Sign in to the web console"},
    {"node", verb_node, "List, drain or remove the workers"},
    {"pool", verb_pool, "Show or set the warm pools"},
    {"bench", verb_bench, "Measure a deployment"},
    {"doctor", hand_to_server, "Check this host, and say how to mend what it lacks"},
    {"migrate", hand_to_server, "Move the data from SQLite to PostgreSQL"},
    {"reset", hand_to_server, "Stop everything and remove all data"},
};

static void print_help(FILE *out)
{
    (void)fputs("Usage: space VERB [OPTIONS] [ARGUMENTS]\n\n"
                "Runs commands in microVM sandboxes.\n",
                out);
    for (const Verb *verb = verbs; verb < verbs + G_N_ELEMENTS(verbs); verb++) {
        if (!verb->run)
            (void)fprintf(out, "\n%s:\n", verb->name);
        else if (verb->summary)
            (void)fprintf(out, "  %-14s%s\n", verb->name, verb->summary);
    }
    (void)fputs("\n`space VERB --help` lists a verb's options.\n", out);
}

static int run_verb(char **argv)
{
    for (const Verb *verb = verbs; verb < verbs + G_N_ELEMENTS(verbs); verb++)
        if (verb->run && g_str_equal(verb->name, argv[0]))
            return verb->run(argv);
    output_note("there is no verb \"%s\"; `space --help` lists them", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (g_str_equal(argv[1], "--version") || g_str_equal(argv[1], "version"))
        return puts("space " SPACE_VERSION) < 0;
    if (!g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[1]))
        return run_verb(argv + 1);
    if (argc > 2)
        return run_verb((char *[]){argv[2], "--help", NULL});
    print_help(stdout);
    return 0;
}
