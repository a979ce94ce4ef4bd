/* How a client names a release: `name`, `name:tag` or `name@sha256:<hex>`. */
#pragma once

#include "base/error.h"

typedef struct {
    char name[256];
    char tag[129];   /* "latest" if neither is given; empty with a digest */
    char digest[72]; /* "sha256:" and the first 12 to 64 digits, or empty */
} TemplateReference;

bool template_reference_parse(const char *text, TemplateReference *ret, GError **error);
bool template_name_is_valid(const char *name);
bool template_tag_is_valid(const char *tag);
