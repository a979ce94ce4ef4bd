/* What decides whether one host can restore the memory that another saved. A worker reports its
 * kind and an archive records one, as text: "kvm GenuineIntel 606a6 linux=6.8 xsave=2e7". */
#pragma once

#include "base/json.h"

#define LINUX_VERSION(major, minor) ((unsigned)(major) << 8 | (unsigned)(minor))

typedef struct {
    bool is_emulated;
    char cpu[64];           /* the maker, a space, and the model with its stepping */
    char cpu_template[128]; /* what hides that CPU from guests; or empty */
    /* Version 0.1 reports neither of these, and they are then 0. */
    unsigned linux_version;
    unsigned xsave_features; /* the CPU's sets of registers, such as AVX-512's */
} HostKind;

char *host_kind_format(const HostKind *kind);
/* Words that it does not know are left out. */
HostKind host_kind_parse(const char *text);
/* Fails with the reason unless `host` can restore what was saved on `origin`. */
bool host_kind_check(const HostKind *origin, const HostKind *host, GError **error);
/* The same for two texts. `host` may be NULL. */
bool host_kind_fits(const char *origin, const char *host);

/* In a worker's report or an archive's description. Version 0.1 compares the member `machine` for
 * equality, so that keeps its short form and the whole text stands beside it. */
void host_kind_put(json_t *object, const char *text);
/* NULL if it has none. */
const char *host_kind_get(const json_t *object);
