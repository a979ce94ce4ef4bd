#include "agent/environment/hooks.h"

#include "agent/environment/published.h"
#include "agent/replace.h"
#include "agent/system.h"

#include <string.h>
#include <sys/stat.h>

#define PROFILE_PATH "/etc/profile.d/00-space.sh"
#define SUDOERS_FOLDER "/etc/sudoers.d"
#define SUDOERS_PATH SUDOERS_FOLDER "/space"

/* It runs after /etc/profile has reset PATH, and before the scripts that add to it. */
static const char profile[] =
    "# Restores the sandbox's variables and PATH. Written at each boot.\n"
    "[ -n \"${" LOGIN_PATH_VARIABLE "-}\" ] || [ ! -r " PUBLISHED_SHELL_PATH " ] ||\n"
    "    . " PUBLISHED_SHELL_PATH "\n"
    "case :$PATH: in *:\"${" LOGIN_PATH_VARIABLE ":-$PATH}\":*) ;; *)\n"
    "    _space_rest=$PATH: PATH=$" LOGIN_PATH_VARIABLE "\n"
    "    while [ -n \"$_space_rest\" ]; do\n"
    "        case :$PATH: in *:\"${_space_rest%%:*}\":*) ;; *) PATH=$PATH:${_space_rest%%:*} ;; "
    "esac\n"
    "        _space_rest=${_space_rest#*:}\n"
    "    done\n"
    "    unset _space_rest ;;\n"
    "esac\n"
    "case :$PATH: in *:\"${HOME-}/.local/bin\":*) ;; *) PATH=$PATH:${HOME-}/.local/bin ;; esac\n";

/* Unlike a file, a folder that has gone is no error to sudo. */
#define SUDOERS_INCLUDE "#includedir " PUBLISHED_SUDOERS_FOLDER "\n"
#define SUDOERS_ENV_FILE "Defaults env_file=" PUBLISHED_PAM_PATH "\n"

/* The services that are passed over keep their caller's variables, which pam_env would overwrite.
 */
static const char pam_lines[] =
    "session [success=1 default=ignore] pam_succeed_if.so quiet service in su:runuser:sudo:sudo-i\n"
    "session optional pam_env.so envfile=" PUBLISHED_PAM_PATH "\n";

/* Debian's, and Fedora's. */
static const char *const pam_stacks[] = {
    "/etc/pam.d/common-session",
    "/etc/pam.d/common-session-noninteractive",
    "/etc/pam.d/system-auth",
    "/etc/pam.d/password-auth",
};

static bool has_made_sudoers_folder;

/* Even where there is no sudo, since a command may install it. sudo-rs has no env_file, and would
 * say so at each use. */
static bool hook_sudo(void)
{
    auto_free char *program = realpath("/usr/bin/sudo", NULL);
    const char *text =
        program && strstr(program, "/cargo/") ? SUDOERS_INCLUDE : SUDOERS_ENV_FILE SUDOERS_INCLUDE;
    has_made_sudoers_folder = mkdir(SUDOERS_FOLDER, 0755) == 0;
    return replace_file_with_mode(SUDOERS_PATH, text, strlen(text), 0440);
}

void hooks_install(void)
{
    bool is_done =
        access("/etc/profile.d", F_OK) < 0 || replace_file(PROFILE_PATH, profile, strlen(profile));
    is_done &= hook_sudo();
    for (size_t i = 0; i < COUNT_OF(pam_stacks); i++)
        is_done &= replace_add_text(pam_stacks[i], pam_lines);
    if (!is_done)
        report_failure("make logins read the sandbox's variables");
}

void hooks_remove(void)
{
    unlink(PROFILE_PATH);
    unlink(SUDOERS_PATH);
    /* A sudo that came meanwhile found its folder made, and counts on it. */
    if (has_made_sudoers_folder && access("/usr/bin/sudo", F_OK) < 0)
        rmdir(SUDOERS_FOLDER);
    for (size_t i = 0; i < COUNT_OF(pam_stacks); i++)
        replace_remove_text(pam_stacks[i], pam_lines);
}
