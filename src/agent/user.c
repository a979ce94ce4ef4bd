#include "agent/user.h"

#include "agent/system.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#define DEFAULT_USER "user"

enum {
    FIELD_NAME = 0,
    FIELD_ID = 2,
    FIELD_GID = 3,
    FIELD_MEMBERS = 3,
    FIELD_HOME = 5,
    FIELD_COUNT
};

static _Thread_local bool is_acting;

static bool parse_id(const char *text, uint32_t *ret)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long long value = strtoull(text, NULL, 10);
    *ret = (uint32_t)value;
    return digits > 0 && !text[digits] && value < UINT32_MAX;
}

/* Splits the next line that has an id. Fields that it lacks are empty. */
static bool next_entry(char **rest, char *ret_fields[FIELD_COUNT], uint32_t *ret_id)
{
    while (*rest) {
        char *line = strsep(rest, "\r\n");
        for (size_t i = 0; i < FIELD_COUNT; i++)
            ret_fields[i] = line ? strsep(&line, ":") : "";
        if (ret_fields[FIELD_NAME][0] != '#' && parse_id(ret_fields[FIELD_ID], ret_id))
            return true;
    }
    return false;
}

static void fill_user(User *user, uid_t uid, gid_t gid, const char *name, const char *home)
{
    user->uid = uid;
    user->gid = gid;
    *(char *)mempcpy(user->name, name, strnlen(name, sizeof user->name - 1)) = '\0';
    home = home[0] == '/' ? home : "/";
    *(char *)mempcpy(user->home, home, strnlen(home, sizeof user->home - 1)) = '\0';
}

/* Root and plain numbers need no entry, as in an image that has no /etc. They then have group 0,
 * which images made for any uid count on. */
static bool find_account(const char *name, User *ret)
{
    uint32_t wanted = 0;
    bool is_number = parse_id(name, &wanted);
    auto_free char *text = read_text(AT_FDCWD, "/etc/passwd");
    char *fields[FIELD_COUNT];
    uint32_t uid = 0;
    uint32_t gid = 0;
    for (char *rest = text; next_entry(&rest, fields, &uid);) {
        if ((is_number ? uid == wanted : strcmp(fields[FIELD_NAME], name) == 0) &&
            parse_id(fields[FIELD_GID], &gid)) {
            fill_user(ret, uid, gid, fields[FIELD_NAME], fields[FIELD_HOME]);
            return true;
        }
    }
    if (!is_number && strcmp(name, "root") != 0)
        return false;
    uid = is_number ? wanted : 0;
    fill_user(ret, uid, 0, uid ? name : "root", uid ? "/" : "/root");
    return true;
}

static bool lists(char *members, const char *name)
{
    while (members)
        if (strcmp(strsep(&members, ","), name) == 0)
            return true;
    return false;
}

static void add_groups(User *user)
{
    auto_free char *text = read_text(AT_FDCWD, "/etc/group");
    char *fields[FIELD_COUNT];
    uint32_t gid = 0;
    for (char *rest = text; user->group_count < USER_GROUPS_MAX && next_entry(&rest, fields, &gid);)
        if (gid != user->gid && lists(fields[FIELD_MEMBERS], user->name))
            user->groups[user->group_count++] = gid;
}

static bool find_group(const char *name, gid_t *ret)
{
    if (parse_id(name, ret))
        return true;
    auto_free char *text = read_text(AT_FDCWD, "/etc/group");
    char *fields[FIELD_COUNT];
    for (char *rest = text; next_entry(&rest, fields, ret);)
        if (strcmp(fields[FIELD_NAME], name) == 0)
            return true;
    return false;
}

bool user_find(Connection *connection, const char *spec, User *ret)
{
    const char *group = strchrnul(spec, ':');
    auto_free char *name = strndup(spec, (size_t)(group - spec));
    if (!name)
        return reply_errno(connection, "look up the user");
    if (name[0] ? !find_account(name, ret)
                : !find_account(DEFAULT_USER, ret) && !find_account("root", ret))
        return reply_error(connection, EUSERS, "the sandbox has no user \"%s\"", name);
    if (*group && !find_group(group + 1, &ret->gid))
        return reply_error(connection, EUSERS, "the sandbox has no group \"%s\"", group + 1);

    ret->groups[0] = ret->gid;
    ret->group_count = 1;
    if (!*group)
        add_groups(ret);
    return true;
}

/* Appends the parts of `path` to the one from `start` to `end`, and returns its new end. */
static char *append_parts(char *start, char *end, const char *path)
{
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length == 2 && path[0] == '.' && path[1] == '.') {
            while (end > start && *--end != '/')
                continue;
        } else if (length > 1 || (length == 1 && path[0] != '.')) {
            *end++ = '/';
            end = mempcpy(end, path, length);
        }
        path += length + (path[length] == '/');
    }
    return end;
}

char *user_path(const User *user, const char *path)
{
    char *result = malloc(strlen(user->home) + strlen(path) + 3);
    if (!result)
        return NULL;
    char *end = path[0] == '/' ? result : append_parts(result, result, user->home);
    bool names_home = path[0] == '~' && (path[1] == '/' || !path[1]);
    end = append_parts(result, end, path + names_home);
    if (end == result)
        *end++ = '/';
    *end = '\0';
    return result;
}

/* libc's setgroups would change every thread. */
bool user_act_as(const User *user)
{
    is_acting = true;
    if (syscall(SYS_setgroups, user->group_count, user->groups) < 0)
        return false;
    /* These return the old id, whether or not they worked. */
    setfsgid(user->gid);
    setfsuid(user->uid);
    return ((gid_t)setfsgid((gid_t)-1) == user->gid && (uid_t)setfsuid((uid_t)-1) == user->uid) ||
           fail_with(EPERM);
}

bool user_override_permissions(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0)
        return false;
    sets[0].effective |= 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER;
    return syscall(SYS_capset, &header, sets) == 0;
}

void user_stop_acting(void)
{
    if (!is_acting)
        return;
    setfsuid(0);
    setfsgid(0);
    syscall(SYS_setgroups, 0, NULL);
    is_acting = false;
}
