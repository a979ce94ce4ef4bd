/* What the daemon does as a system service: the operators' group, and word to systemd. */
#pragma once

#include "base/config.h"

extern const Setting service_setting_table[];

bool service_check_settings(GError **error);
/* Gives the configured group a copy of the first API key. Without a group, removes that copy. */
bool service_share_token(const char *token, GError **error);
/* Tells systemd, if it started us, that the service is up. */
void service_notify_ready(void);
