/* What `space bench` can measure, all through the public API. */
#pragma once

#include "client/client.h"

typedef struct {
    Client *client;
    const json_t *create; /* the body of a create */
    int burst_size;
} Bench;

typedef struct {
    const char *name; /* NULL ends the table */
    /* Takes one round of samples in a sandbox, which it leaves running. */
    bool (*measure)(const Bench *bench, const char *sandbox_id, GError **error);
    bool is_default;
} Scenario;

extern const Scenario bench_scenarios[];

/* Creates a sandbox and runs its first command. With a `prefix`, records the times under it. */
char *bench_create(const Bench *bench, const char *prefix, GError **error);
/* Keeps an error that there already is. */
bool bench_delete(const Bench *bench, const char *sandbox_id, GError **error);
