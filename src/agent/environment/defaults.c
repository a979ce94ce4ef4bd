#include "agent/environment/defaults.h"

#include "agent/system.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define DEFAULT_TERM "TERM=xterm-256color"
#define DEFAULT_LANG "LANG=C.UTF-8"
#define USER_PROGRAMS "/.local/bin"
#define ADDED_MAX 8

static const char *for_all[] = {DEFAULT_PATH, DEFAULT_LANG, NULL};

/* An old glibc has no C.UTF-8, and programs would warn of it. musl needs no files. Those that glibc
 * needs are read now, so that they are in the memory that all clones share. */
void defaults_init(void)
{
    glob_t files = {0};
    glob("/usr/lib/locale/C.{utf8,UTF-8}/{,LC_MESSAGES/SYS_}LC_*", GLOB_BRACE | GLOB_NOSORT, NULL,
         &files);
    if (files.gl_pathc == 0 && access("/usr/lib/locale/locale-archive", F_OK) == 0)
        for_all[1] = NULL;
    for (size_t i = 0; i < files.gl_pathc; i++)
        free(read_text(AT_FDCWD, files.gl_pathv[i]));
    globfree(&files);
}

const char *const *defaults_for_all(void)
{
    return for_all;
}

static const char *const *find_slot(const char *const *variables, const char *assignment)
{
    size_t length = strcspn(assignment, "=") + 1;
    while (*variables && strncmp(*variables, assignment, length) != 0)
        variables++;
    return variables;
}

const char *variables_find(const char *const *variables, const char *assignment)
{
    const char *found = *find_slot(variables, assignment);
    return found ? strchr(found, '=') + 1 : NULL;
}

static void set(Environment *environment, const char *assignment, bool replaces)
{
    const char **slot = (const char **)find_slot(environment->variables, assignment);
    if (!*slot || replaces)
        *slot = assignment;
}

/* The assignment is `parts`, joined. */
static bool set_joined(Environment *environment, const char *const *parts, bool replaces)
{
    size_t size = 1;
    for (const char *const *part = parts; *part; part++)
        size += strlen(*part);
    char *assignment = malloc(size);
    if (!assignment)
        return false;
    for (char *end = assignment; *parts; parts++)
        end = stpcpy(end, *parts);
    environment->made[environment->made_count++] = assignment;
    set(environment, assignment, replaces);
    return true;
}

#define PARTS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* At the end, so that it hides no program of the image's. */
static bool add_user_programs(Environment *environment, const char *path)
{
    const char *home = variables_find(environment->variables, "HOME=");
    if (home[0] != '/' || !home[1] || strchr(home, ':'))
        return true;
    for (const char *at = path; (at = strstr(at, home)); at++)
        if (strncmp(at + strlen(home), USER_PROGRAMS, strlen(USER_PROGRAMS)) == 0)
            return true;
    return set_joined(environment, PARTS("PATH=", path, ":", home, USER_PROGRAMS), true);
}

bool environment_make(Environment *environment, const SpawnSpec *spec, const User *user,
                      bool is_path_exact)
{
    size_t count = strings_count(spec->variables);
    *environment = (Environment){(const char **)calloc(count + ADDED_MAX, sizeof(char *))};
    if (!environment->variables)
        return false;
    memcpy((void *)environment->variables, (const void *)spec->variables, count * sizeof(char *));

    for (const char *const *assignment = for_all; *assignment; assignment++)
        set(environment, *assignment, false);
    if (spec->flags & SPAWN_TERMINAL)
        set(environment, DEFAULT_TERM, false);
    const char *path = variables_find(environment->variables, "PATH=");
    return set_joined(environment, PARTS("HOME=", user->home), false) &&
           set_joined(environment, PARTS("USER=", user->name), false) &&
           set_joined(environment, PARTS("LOGNAME=", user->name), false) &&
           set_joined(environment, PARTS(LOGIN_PATH_VARIABLE "=", path), true) &&
           (is_path_exact || add_user_programs(environment, path));
}

void environment_done(Environment *environment)
{
    free((void *)environment->variables);
    while (environment->made_count > 0)
        free(environment->made[--environment->made_count]);
}
