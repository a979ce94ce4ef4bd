#include "agent/files/request.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define FLUSH_SIZE ((size_t)64 << 10)
#define METADATA_SIZE_MAX 8192

void file_request_done(FileRequest *request)
{
    free(request->path);
    free(request->owners.text);
    free(request->groups.text);
}

bool file_request_begin(FileRequest *request, Connection *connection, Frame *frame)
{
    request->connection = connection;
    const char *user = frame_get_string(frame);
    const char *path = frame_get_string(frame);
    request->is_privileged = frame_get_u32(frame);
    if (!request_is_sound(connection, frame) || !user_find(connection, user, &request->user))
        return false;
    request->path = user_path(&request->user, path);
    return (request->path && user_act_as(&request->user) &&
            (!request->is_privileged || user_override_permissions())) ||
           file_fail(request, "use", path);
}

/* Each step down from root costs the thread its capabilities, and so a privileged request's. */
void file_use_root(const FileRequest *request, bool is_wanted)
{
    int saved = errno;
    setfsuid(is_wanted ? 0 : request->user.uid);
    if (!is_wanted && request->is_privileged)
        user_override_permissions();
    errno = saved;
}

bool file_fail(const FileRequest *request, const char *verb, const char *path)
{
    int error = errno;
    const char *cause = error == ENOSPC ? "the sandbox's disk is full" : strerror(error);
    if (error == EACCES || error == EPERM)
        return reply_error(request->connection, error, "cannot %s %.800s as %s: %s", verb, path,
                           request->user.name, cause);
    return reply_error(request->connection, error, "cannot %s %.800s: %s", verb, path, cause);
}

/* /etc/passwd and /etc/group both begin each line with "name:x:id:". */
static const char *name_of(Names *names, const char *file, uint32_t id)
{
    if (names->has_last && names->last_id == id)
        return names->last_name;
    if (!names->has_last)
        names->text = read_text(AT_FDCWD, file);
    names->has_last = true;
    names->last_id = id;
    size_t digits = (size_t)snprintf(names->last_name, sizeof names->last_name, "%u", id);
    for (const char *line = names->text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        size_t length = strcspn(line, ":\n");
        const char *field = line[length] == ':' ? strpbrk(line + length + 1, ":\n") : NULL;
        if (field && *field == ':' && strncmp(field + 1, names->last_name, digits) == 0 &&
            field[1 + digits] == ':') {
            snprintf(names->last_name, sizeof names->last_name, "%.*s", (int)length, line);
            break;
        }
    }
    return names->last_name;
}

static void put_metadata(FrameWriter *output, const char *path)
{
    char keys[METADATA_SIZE_MAX];
    char values[METADATA_SIZE_MAX];
    const char *texts[2 * FILE_METADATA_MAX + 1];
    size_t count = 0;
    size_t used = 0;
    ssize_t size = listxattr(path, keys, sizeof keys);
    for (char *key = keys; key - keys < size; key += strlen(key) + 1) {
        if (strncmp(key, FILE_METADATA_PREFIX, strlen(FILE_METADATA_PREFIX)) != 0 ||
            count + 1 == COUNT_OF(texts) || used + 2 > sizeof values)
            continue;
        ssize_t length = getxattr(path, key, values + used, sizeof values - used - 1);
        if (length < 0)
            continue;
        texts[count++] = key + strlen(FILE_METADATA_PREFIX);
        texts[count++] = values + used;
        used += (size_t)length;
        values[used++] = '\0';
    }
    texts[count] = NULL;
    frame_put_strings(output, texts);
}

static void put_numbers(FrameWriter *output, const struct stat *status, mode_t target_mode)
{
    frame_put_u32(output, status->st_mode);
    frame_put_u32(output, target_mode);
    frame_put_u32(output, status->st_uid);
    frame_put_u32(output, status->st_gid);
    frame_put_u64(output, (uint64_t)status->st_size);
    frame_put_u64(output, status->st_nlink);
    frame_put_u64(output, (uint64_t)status->st_mtim.tv_sec * 1000000 +
                              (uint64_t)status->st_mtim.tv_nsec / 1000);
}

static void put_owners(FileRequest *request, const struct stat *status)
{
    FrameWriter *output = &request->connection->output;
    frame_put_string(output, name_of(&request->owners, "/etc/passwd", status->st_uid));
    frame_put_string(output, name_of(&request->groups, "/etc/group", status->st_gid));
}

void entry_put(FileRequest *request, const char *path, const struct stat *status)
{
    char target[PATH_MAX];
    bool is_link = S_ISLNK(status->st_mode);
    ssize_t length = is_link ? readlink(path, target, sizeof target - 1) : 0;
    target[length > 0 ? length : 0] = '\0';
    auto_free char *resolved = is_link ? realpath(path, NULL) : NULL;
    struct stat end = *status;
    if (is_link && (!resolved || stat(resolved, &end) < 0))
        end.st_mode = 0;

    FrameWriter *output = &request->connection->output;
    put_numbers(output, status, end.st_mode);
    frame_put_string(output, path);
    frame_put_string(output, target);
    frame_put_string(output, resolved);
    put_owners(request, status);
    put_metadata(output, path);
}

void entry_reply_brief(FileRequest *request, const char *name, const struct stat *status,
                       const char *link_target)
{
    FrameWriter *output = &request->connection->output;
    frame_begin(output, REPLY_ENTRY);
    put_numbers(output, status, status->st_mode);
    frame_put_string(output, name);
    frame_put_string(output, link_target);
    frame_put_string(output, NULL);
    put_owners(request, status);
    frame_put_strings(output, NULL);
}

bool entry_reply(FileRequest *request, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return file_fail(request, "find", path);
    frame_begin(&request->connection->output, REPLY_ENTRY);
    entry_put(request, path, &status);
    return true;
}

bool file_flush_if_full(const FileRequest *request)
{
    return request->connection->output.size < FLUSH_SIZE || connection_flush(request->connection);
}

bool make_parents(const char *path)
{
    auto_free char *copy = strdup(path);
    /* EEXIST: another request has made one of them meanwhile. */
    const char *parent = copy ? dirname(copy) : NULL;
    bool made = false;
    for (int tries = 0; parent && !made && tries < 64 && (tries == 0 || errno == EEXIST); tries++)
        made = make_directories(parent, 0755);
    return made;
}

bool is_on_virtual_filesystem(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_blocks == 0;
}
