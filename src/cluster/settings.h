/* The settings of `space serve --role`. */
#pragma once

#include "base/config.h"

typedef struct {
    const char *role;
    const char *listen;
    const char *join_token;
    /* A worker's. */
    char **join;
    const char *advertise;
    int64_t drain_seconds;
    /* An api's. */
    int64_t lease_seconds;
    const char *s3_url, *s3_region, *s3_access_key, *s3_secret_key;
} ClusterSettings;

extern ClusterSettings cluster_settings;
extern const Setting cluster_setting_table[];

bool cluster_settings_check(GError **error);
int64_t cluster_lease(void);
bool cluster_role_is(const char *role);
