#pragma once

#include "base/config.h"

typedef struct {
    int64_t concurrency, timeout_minutes;
    int64_t upload_mib;
    int64_t cache_mib, cache_days, untagged_days;
    char **private_registries, **mirrors;
} BuildSettings;

extern BuildSettings build_settings;
extern const Setting build_setting_table[];
