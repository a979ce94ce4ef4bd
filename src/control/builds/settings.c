#include "control/builds/settings.h"

BuildSettings build_settings = {
    .concurrency = 4,
    .timeout_minutes = 120,
    .upload_mib = 16384,
    .cache_mib = 20480,
    .cache_days = 7,
    .untagged_days = 30,
};

const Setting build_setting_table[] = {
    {"private-registry", SETTING_LIST, &build_settings.private_registries,
     "HOST[:PORT] of a registry that builds may reach at a private address or beyond the egress "
     "ceiling; after http://, one without TLS"},
    {"registry-mirror", SETTING_LIST, &build_settings.mirrors,
     "[REGISTRY=]URL of a mirror that pulls try first; of Docker Hub if no registry is named"},
    {"build-concurrency", SETTING_INT, &build_settings.concurrency,
     "How many builds run at once; others wait", 1, 1000},
    {"build-timeout-minutes", SETTING_INT, &build_settings.timeout_minutes,
     "For how long a build may run", 1, 10080},
    {"build-upload-mib", SETTING_INT, &build_settings.upload_mib,
     "The largest layer, context or file for a build", 1, INT32_MAX},
    {"build-cache-mib", SETTING_INT, &build_settings.cache_mib,
     "The size to which each organization's build cache is trimmed", 0, INT32_MAX},
    {"build-cache-days", SETTING_INT, &build_settings.cache_days,
     "For how long an unused step stays in the build cache", 0, 36500},
    {"untagged-release-days", SETTING_INT, &build_settings.untagged_days,
     "For how long a release is kept with neither a tag nor a sandbox", 1, 36500},
    {0},
};
