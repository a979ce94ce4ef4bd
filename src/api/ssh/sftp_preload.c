/* Loaded into sftp-server in a guest, whose image may be of any kind. */
#include <nss.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

/* The image's name service modules are for another libc. */
__attribute__((constructor)) static void use_only_files(void)
{
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
}

/* The server refuses to run as a user who has no account, as that of `USER 1001` has none. */
struct passwd *getpwuid(uid_t uid)
{
    static struct passwd entry;
    static char texts[4096];
    struct passwd *found = NULL;
    if ((getpwuid_r(uid, &entry, texts, sizeof texts, &found) == 0 && found) || uid != getuid())
        return found;
    char *name = getenv("USER");
    char *home = getenv("HOME");
    entry = (struct passwd){name ? name : "", "x", uid, getgid(), "", home ? home : "/", ""};
    return &entry;
}
