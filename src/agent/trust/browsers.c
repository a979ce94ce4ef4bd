#include "agent/trust/browsers.h"

#include "agent/replace.h"
#include "agent/system.h"
#include "agent/user.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#define DATABASE_PATH ".pki/nssdb/cert9.db"
#define UNTOUCHED_TIME 1 /* as its time of modification, marks a database as ours */

static const char *const policy_paths[] = {
    "/etc/chromium/policies/managed/space-egress.json",
    "/etc/opt/chrome/policies/managed/space-egress.json",
    "/etc/opt/chrome_for_testing/policies/managed/space-egress.json",
};

typedef struct {
    const void *data;
    size_t size;
} Database;

static void write_policies(const char *root)
{
    static const char start[] = "{\"CACertificates\": [\"";
    static const char finish[] = "\"]}\n";
    auto_free char *policy = malloc(sizeof start + strlen(root) + sizeof finish);
    if (!policy)
        return;
    char *end = stpcpy(policy, start);
    for (const char *at = strchrnul(root, '\n'); *at && *at != '-'; at++)
        if (*at != '\n')
            *end++ = *at;
    end = stpcpy(end, finish);
    for (size_t i = 0; i < COUNT_OF(policy_paths); i++)
        replace_file(policy_paths[i], policy, (size_t)(end - policy));
}

static void remove_database(int home, const Database *unused)
{
    (void)unused;
    struct stat status;
    if (fstatat(home, DATABASE_PATH, &status, 0) < 0 || status.st_mtime != UNTOUCHED_TIME)
        return;
    unlinkat(home, DATABASE_PATH, 0);
    unlinkat(home, ".pki/nssdb", AT_REMOVEDIR);
    unlinkat(home, ".pki", AT_REMOVEDIR);
}

static void add_database(int home, const Database *database)
{
    /* Newer versions keep theirs here, and ours would hide it. */
    if (faccessat(home, ".local/share/pki/nssdb", F_OK, 0) == 0)
        return;
    mkdirat(home, ".pki", 0700);
    mkdirat(home, ".pki/nssdb", 0700);
    auto_fd int fd = openat(home, DATABASE_PATH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const struct timespec times[] = {{UNTOUCHED_TIME}, {UNTOUCHED_TIME}};
    if (fd >= 0 && !(write_all(fd, database->data, database->size) && futimens(fd, times) == 0))
        unlinkat(home, DATABASE_PATH, 0);
}

/* As each home's owner, whose links then lead nowhere that they could not write themselves. */
static void for_each_home(void (*act)(int home, const Database *database), const Database *database)
{
    glob_t homes = {0};
    glob("{/root,/home/*}", GLOB_BRACE | GLOB_NOSORT, NULL, &homes);
    for (size_t i = 0; i < homes.gl_pathc; i++) {
        auto_fd int home = open(homes.gl_pathv[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
        struct stat status;
        if (home >= 0 && fstat(home, &status) == 0 &&
            user_act_as(&(User){.uid = status.st_uid, .gid = status.st_gid}))
            act(home, database);
        user_stop_acting();
    }
    globfree(&homes);
}

void browsers_trust(const char *root, const void *database, size_t size)
{
    write_policies(root);
    for_each_home(add_database, &(Database){database, size});
}

void browsers_forget(void)
{
    for (size_t i = 0; i < COUNT_OF(policy_paths); i++)
        unlink(policy_paths[i]);
    for_each_home(remove_database, NULL);
}
