#include "agent/environment/hooks.h"

#include "agent/environment/published.h"
#include "agent/replace.h"
#include "agent/system.h"

#include <string.h>

#define PROFILE_PATH "/etc/profile.d/00-space.sh"
#define SUDOERS_PATH "/etc/sudoers.d/space"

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
static const char sudoers[] = "#includedir " PUBLISHED_SUDOERS_FOLDER "\n";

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

/* sudo-rs has no env_file, and would say so at each use. */
static bool has_classic_sudo(void)
{
    auto_free char *program = realpath("/usr/bin/sudo", NULL);
    return program && !strstr(program, "/cargo/") && access("/etc/sudoers.d", F_OK) == 0;
}

void hooks_install(void)
{
    bool is_done =
        access("/etc/profile.d", F_OK) < 0 || replace_file(PROFILE_PATH, profile, strlen(profile));
    if (has_classic_sudo())
        is_done &= replace_file_with_mode(SUDOERS_PATH, sudoers, strlen(sudoers), 0440);
    for (size_t i = 0; i < COUNT_OF(pam_stacks); i++)
        is_done &= replace_add_text(pam_stacks[i], pam_lines);
    if (!is_done)
        report_failure("make logins read the sandbox's variables");
}

void hooks_remove(void)
{
    unlink(PROFILE_PATH);
    unlink(SUDOERS_PATH);
    for (size_t i = 0; i < COUNT_OF(pam_stacks); i++)
        replace_remove_text(pam_stacks[i], pam_lines);
}
