/* The child shares our memory until it execs, as with vfork, and is born in its cgroup. A fork
 * would copy page tables, and a move between cgroups waits for an RCU grace period. */
#include "agent/process/launch.h"

#include "agent/environment/published.h"
#include "agent/system.h"
#include "agent/user.h"
#include "wire/process.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>

#define UTF8_TAIL_MAX 3
#define PIECE_MIN (PROCESS_STRING_MAX - UTF8_TAIL_MAX)
#define REFERENCE_SIZE sizeof "${999}"

/* Linux takes 128 KiB in one argument, but clients put whole commands, and files, in the one after
 * `sh -c`. Such a script goes to the shell in pieces, with a short one that joins and runs them. */
typedef struct {
    const char **arguments; /* NULL if those given need no change */
    char *text;
} Script;

static bool is_shell(const char *program)
{
    static const char *const shells[] = {"sh", "bash", "dash", "ash", "zsh"};
    const char *slash = strrchr(program, '/');
    for (size_t i = 0; i < COUNT_OF(shells); i++)
        if (strcmp(slash ? slash + 1 : program, shells[i]) == 0)
            return true;
    return false;
}

/* Such as -c and -lc. */
static bool announces_script(const char *option)
{
    return option[0] == '-' && option[1] != '-' && strchr(option, 'c');
}

static size_t measure_piece(const char *text)
{
    size_t length = strnlen(text, PROCESS_STRING_MAX);
    while (length > PIECE_MIN && ((uint8_t)text[length] & 0xc0) == 0x80)
        length--;
    return length;
}

/* `script` starts as {0}. False if there is no memory. */
static bool script_split(Script *script, const char *const *arguments)
{
    size_t last = strings_count(arguments) - 1;
    const char *rest = arguments[last];
    size_t size = strlen(rest);
    if (size <= PROCESS_STRING_MAX || last < 2 || !is_shell(arguments[0]) ||
        !announces_script(arguments[last - 1]))
        return true;

    static const char start[] = "eval \"set --;";
    size_t most_pieces = size / PIECE_MIN + 1;
    size_t joiner_size = sizeof start + most_pieces * REFERENCE_SIZE + 1;
    script->arguments = (const char **)calloc(last + most_pieces + 3, sizeof(char *));
    script->text = malloc(joiner_size + size + most_pieces);
    if (!script->arguments || !script->text)
        return false;

    const char **next = (const char **)mempcpy((void *)script->arguments, (const void *)arguments,
                                               last * sizeof(char *));
    *next++ = script->text;
    *next++ = arguments[0]; /* as $0 */
    char *joiner = stpcpy(script->text, start);
    char *piece = script->text + joiner_size;
    for (unsigned number = 1; *rest; number++) {
        size_t length = measure_piece(rest);
        *next++ = piece;
        piece = stpcpy(mempcpy(piece, rest, length), "") + 1;
        rest += length;
        joiner += snprintf(joiner, REFERENCE_SIZE, "${%u}", number % 1000);
    }
    stpcpy(joiner, "\"");
    return true;
}

static void script_done(Script *script)
{
    free((void *)script->arguments);
    free(script->text);
}

typedef enum {
    STEP_PREPARE,
    STEP_ENTER_CWD,
    STEP_EXECUTE,
} Step;

/* All that the child needs, made beforehand: it must not allocate or lock. */
typedef struct {
    const SpawnSpec *spec;
    User user;
    char *cwd;
    Environment environment;
    Script script;
    int stdio[3]; /* with a terminal, only the first */

    /* The child's report. */
    Step step;
    int error;
} Plan;

/* The mode lets any user open /dev/stdout and its like. */
static bool open_pipe(int *ret_ours, int *ret_theirs, bool we_read)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    *ret_ours = ends[we_read ? 0 : 1];
    *ret_theirs = ends[we_read ? 1 : 0];
    return fcntl(*ret_ours, F_SETFL, O_NONBLOCK) == 0 && fchmod(*ret_ours, 0666) == 0;
}

static bool open_pipes(Plan *plan, Child *child)
{
    if (plan->spec->flags & SPAWN_STDIN)
        open_pipe(&child->input, &plan->stdio[0], false);
    else
        plan->stdio[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return plan->stdio[0] >= 0 && open_pipe(&child->outputs[0], &plan->stdio[1], true) &&
           open_pipe(&child->outputs[1], &plan->stdio[2], true);
}

static bool open_terminal(Plan *plan, Child *child)
{
    int master = child->outputs[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    struct winsize size = {(uint16_t)plan->spec->rows, (uint16_t)plan->spec->columns};
    struct termios modes;
    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &size) < 0 ||
        tcgetattr(master, &modes) < 0)
        return false;
    modes.c_iflag |= IUTF8;
    child->input = fcntl(master, F_DUPFD_CLOEXEC, 0);
    plan->stdio[0] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    return child->input >= 0 && plan->stdio[0] >= 0 && tcsetattr(master, TCSANOW, &modes) == 0 &&
           fchown(plan->stdio[0], plan->user.uid, (gid_t)-1) == 0;
}

/* libc's calls for ids would signal the agent's threads. */
static bool prepare_child(const Plan *plan)
{
    bool has_terminal = plan->spec->flags & SPAWN_TERMINAL;
    if (setsid() < 0 || (has_terminal && ioctl(plan->stdio[0], TIOCSCTTY, 0) < 0))
        return false;
    for (int fd = 0; fd < 3; fd++)
        if (dup2(plan->stdio[has_terminal ? 0 : fd], fd) < 0)
            return false;
    const User *user = &plan->user;
    sigset_t none;
    sigemptyset(&none);
    return sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) == 0 &&
           syscall(SYS_setgroups, user->group_count, user->groups) == 0 &&
           (user->gid == 0 || syscall(SYS_setgid, user->gid) == 0) &&
           (user->uid == 0 || syscall(SYS_setuid, user->uid) == 0) &&
           sigprocmask(SIG_SETMASK, &none, NULL) == 0;
}

static void execute_file(const Plan *plan, const char *path)
{
    execve(path,
           (char *const *)(plan->script.arguments ? plan->script.arguments : plan->spec->arguments),
           (char *const *)plan->environment.variables);
}

/* Searches the command's own PATH. A look costs far less than an execve that fails. */
static void execute(const Plan *plan)
{
    const char *program = plan->spec->arguments[0];
    if (!program[0] || strchr(program, '/')) {
        execute_file(plan, program);
        return;
    }
    int error = ENOENT;
    for (const char *rest = variables_find(plan->environment.variables, "PATH="); rest;) {
        size_t length = strcspn(rest, ":");
        char path[PATH_MAX];
        if (length + strlen(program) + 2 <= sizeof path) {
            stpcpy(stpcpy(mempcpy(path, rest, length), length ? "/" : ""), program);
            if (access(path, F_OK) == 0) {
                execute_file(plan, path);
                error = errno;
            }
        }
        rest = rest[length] && (error == ENOENT || error == EACCES) ? rest + length + 1 : NULL;
    }
    errno = error;
}

/* A home that is missing, as it is for many system users, is no reason to run nothing. */
static _Noreturn void run_child(Plan *plan)
{
    if (prepare_child(plan)) {
        plan->step = STEP_ENTER_CWD;
        if (chdir(plan->cwd) == 0 || !plan->spec->cwd[0]) {
            plan->step = STEP_EXECUTE;
            execute(plan);
        }
    }
    plan->error = errno;
    _exit(EXIT_FAILURE);
}

/* libc has no clone3, and the child must not return through syscall(), whose frame we still need.
 * It runs on our stack, past the red zone, while we are suspended. */
static long clone_child(struct clone_args *arguments, Plan *plan)
{
    long result = SYS_clone3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "sub $128, %%rsp\n"
                     "and $-16, %%rsp\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%rbx\n"
                     "1:"
                     : "+a"(result)
                     : "D"(arguments), "S"(sizeof *arguments), "d"(plan), "b"(run_child)
                     : "rcx", "r11", "cc", "memory");
    return result;
}

static bool start_child(Plan *plan, const Cgroup *cgroup, Child *child)
{
    struct clone_args arguments = {
        .flags = CLONE_VM | CLONE_VFORK | CLONE_PIDFD | CLONE_INTO_CGROUP,
        .pidfd = (uintptr_t)&child->pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)cgroup_fd(cgroup),
    };
    long result = clone_child(&arguments, plan);
    if (result < 0) {
        child->pidfd = -1;
        return fail_with((int)-result);
    }
    child->pid = (pid_t)result;
    if (!plan->error)
        return true;
    waitpid(child->pid, NULL, 0);
    return fail_with(plan->error);
}

static bool reply_failure(Connection *connection, const Plan *plan)
{
    if (plan->step == STEP_ENTER_CWD)
        return reply_errno(connection, "cannot enter the directory \"%s\"", plan->cwd);
    if (plan->step == STEP_EXECUTE && errno == E2BIG)
        return reply_error(connection, E2BIG,
                           "cannot run \"%.200s\": Linux takes %d bytes in one argument, and 2 MiB "
                           "of arguments and variables in all",
                           plan->spec->arguments[0], PROCESS_STRING_MAX);
    if (plan->step == STEP_EXECUTE)
        return reply_errno(connection, "cannot run \"%s\"", plan->spec->arguments[0]);
    return reply_error(connection, EAGAIN, "cannot start a process: %s", strerror(errno));
}

static void publish_variables(const SpawnSpec *spec, const SpawnContext *context)
{
    size_t shadowed_count = strings_count(context->shadowed);
    auto_free const char **all =
        (const char **)calloc(context->inherited_count + shadowed_count + 1, sizeof *all);
    if (!all)
        return;
    memcpy((void *)all, (const void *)spec->variables, context->inherited_count * sizeof *all);
    memcpy((void *)(all + context->inherited_count), (const void *)context->shadowed,
           shadowed_count * sizeof *all);
    published_update(all);
}

void spawn_apply_context(const SpawnSpec *spec, const SpawnContext *context)
{
    if (context->flags & CONTEXT_BUILD)
        run_directory_keep_folders(true);
    if (context->shadowed)
        publish_variables(spec, context);
}

bool spawn_sets_path(const SpawnSpec *spec, const SpawnContext *context)
{
    return context->shadowed && variables_find(spec->variables + context->inherited_count, "PATH=");
}

void child_close(Child *child)
{
    close_fd(&child->pidfd);
    close_fd(&child->input);
    close_fd(&child->outputs[0]);
    close_fd(&child->outputs[1]);
}

bool launch(Connection *connection, const SpawnSpec *spec, bool is_path_exact, const Cgroup *cgroup,
            Child *ret)
{
    Plan plan = {.spec = spec, .stdio = {-1, -1, -1}};
    if (!user_find(connection, spec->user, &plan.user))
        return false;

    Child child = CHILD_NONE;
    plan.cwd = user_path(&plan.user, spec->cwd);
    bool started = plan.cwd &&
                   environment_make(&plan.environment, spec, &plan.user, is_path_exact) &&
                   script_split(&plan.script, spec->arguments) &&
                   (spec->flags & SPAWN_TERMINAL ? open_terminal : open_pipes)(&plan, &child) &&
                   start_child(&plan, cgroup, &child);
    if (started) {
        *ret = child;
    } else {
        reply_failure(connection, &plan);
        child_close(&child);
    }
    for (size_t i = 0; i < COUNT_OF(plan.stdio); i++)
        close_fd(&plan.stdio[i]);
    free(plan.cwd);
    environment_done(&plan.environment);
    script_done(&plan.script);
    return started;
}
