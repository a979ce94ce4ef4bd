/* The CPU that guests see. With the setting `cpu-template` it is the same on hosts of several
 * models, which can then restore each other's guests. */
#pragma once

#include "base/json.h"

typedef struct {
    const char *runtime; /* whose guests it applies to; NULL if there is no template */
    char name[128];      /* QEMU's model, or the digest of Firecracker's template */
    json_t *document;    /* Firecracker's template */
} CpuTemplate;

/* From a setting's value, which may be NULL: a file for Firecracker, or a model for QEMU. */
bool cpu_template_load(const char *setting, CpuTemplate *ret, GError **error);
void cpu_template_done(CpuTemplate *template);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CpuTemplate, cpu_template_done)

/* For Firecracker's /cpu-config: the template, and then what every guest must go without. */
json_t *cpu_template_for_firecracker(const CpuTemplate *template);
/* For QEMU's -cpu. `name` may be empty. */
char *cpu_template_for_qemu(const char *name, bool is_emulated);
