#include "agent/identity.h"

#include "agent/system.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#define OWN_ADDRESS "127.0.1.1"

/* In place: that needs no free block, and ext4 would answer a truncation to zero or a rename with
 * a write to the disk. */
bool identity_write_file(const char *path, const char *text)
{
    int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    auto_fd int fd = open(path, flags, 0644);
    if (fd < 0 && errno == ELOOP && unlink(path) == 0)
        fd = open(path, flags, 0644);
    off_t size = (off_t)strlen(text);
    return fd >= 0 && write_all(fd, text, (size_t)size) &&
           (lseek(fd, 0, SEEK_END) == size || ftruncate(fd, size) == 0);
}

static bool starts_with_word(const char *line, const char *word)
{
    size_t length = strlen(word);
    return strncmp(line, word, length) == 0 && (line[length] == ' ' || line[length] == '\t');
}

/* Keeps every line but the one for the guest's own name. */
static bool write_hosts(const char *hostname)
{
    static const char loopback[] = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n";
    auto_free char *old = read_text(AT_FDCWD, "/etc/hosts");
    auto_free char *text = malloc((old ? strlen(old) : 0) + sizeof loopback + HOST_NAME_MAX + 16);
    if (!text)
        return false;

    char *end = text;
    bool has_loopback = false;
    for (char *rest = old; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        has_loopback |= starts_with_word(line, "127.0.0.1") && strstr(line, "localhost");
        if (!starts_with_word(line, OWN_ADDRESS))
            end = stpcpy(stpcpy(end, line), "\n");
    }
    end = stpcpy(end, has_loopback ? "" : loopback);
    stpcpy(stpcpy(stpcpy(end, OWN_ADDRESS "\t"), hostname), "\n");
    return identity_write_file("/etc/hosts", text);
}

bool identity_set(const char *hostname, const uint8_t machine_id[16])
{
    if (sethostname(hostname, strlen(hostname)) < 0)
        return false;

    char id_line[] = "................................\n";
    for (size_t i = 0; i < 32; i++)
        id_line[i] = "0123456789abcdef"[machine_id[i / 2] >> (i % 2 ? 0 : 4) & 0xf];
    char name_line[HOST_NAME_MAX + 2];
    stpcpy(stpcpy(name_line, hostname), "\n");
    if (!identity_write_file("/etc/machine-id", id_line) ||
        !identity_write_file("/etc/hostname", name_line) || !write_hosts(hostname))
        report_failure("write the guest's identity to /etc");
    return true;
}
