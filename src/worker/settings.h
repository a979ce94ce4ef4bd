/* The worker's settings. */
#pragma once

#include "base/config.h"

typedef struct {
    const char *state_dir;
    bool allow_emulation;
    const char *runtime;
    bool substitute_runtime;
    const char *cpu_template;
    const char *kernel;
    const char *debian_mirror;
    const char *volume_dir;
    int64_t overcommit_percent;
    int64_t memory_headroom_mib;
    int64_t disk_reserve_mib;
    int64_t disk_mib_per_second;
    int64_t disk_iops;
    int64_t warm_memory_percent;
    int64_t warm_min;
    int64_t warm_max;
} WorkerSettings;

extern WorkerSettings worker_settings;
extern const Setting worker_setting_table[];
