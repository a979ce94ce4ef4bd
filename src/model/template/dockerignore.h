/* The rules of a .dockerignore file. Paths are relative to the context, as in "src/main.c". */
#pragma once

#include "base/error.h"

typedef struct IgnoreRules IgnoreRules;

IgnoreRules *ignore_rules_parse(const char *data, size_t size, GError **error);
void ignore_rules_free(IgnoreRules *rules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IgnoreRules, ignore_rules_free)

/* The last rule that matches the path or a folder above it decides. */
bool ignore_rules_exclude(const IgnoreRules *rules, const char *path);
/* True if an exception could bring back something below an excluded folder. */
bool ignore_rules_reach_into(const IgnoreRules *rules, const char *folder);
