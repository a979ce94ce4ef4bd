/* Login shells, sudo and PAM's sessions (su -, sshd, cron) drop or reset the variables that they
 * inherit. These hooks in /etc make them read what published.h keeps in /run. They hold no value
 * themselves, and a clean stop takes them out, so that no image carries them. */
#pragma once

void hooks_install(void);
void hooks_remove(void);
