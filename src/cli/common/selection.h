/* -l, for the verbs that pick sandboxes by their labels. */
#pragma once

#include "base/json.h"

extern const GOptionEntry selection_options[];
/* What it sets. */
extern char **selection_labels;

/* *ret stays NULL if no label was given. */
bool selection_read(json_t **ret_selector, GError **error);
