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
    int64_t lease_seconds, cache_seconds;
    const char *s3_url, *s3_region, *s3_access_key, *s3_secret_key;
    const char *s3_credentials, *s3_credentials_url, *s3_role_arn, *s3_token_file; /* role_keys.h */
} ClusterSettings;

extern ClusterSettings cluster_settings;
extern const Setting cluster_setting_table[];

bool cluster_settings_check(GError **error);
int64_t cluster_lease(void);
/* For how long a worker keeps what it does not use; see control/cluster/eviction.h. */
int64_t cluster_cache_time(bool is_short_of_disk);
bool cluster_role_is(const char *role);
