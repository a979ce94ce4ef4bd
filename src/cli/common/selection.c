#include "cli/common/selection.h"

#include "cli/common/usage.h"

char **selection_labels;

const GOptionEntry selection_options[] = {
    OPTION_LIST("label", 'l', &selection_labels, "KEY=VALUE",
                "Every sandbox that has all of these labels"),
    {0},
};

bool selection_read(json_t **ret_selector, GError **error)
{
    if (!selection_labels)
        return true;
    *ret_selector = json_object();
    return usage_add_pairs(*ret_selector, selection_labels, false, error) &&
           (json_object_size(*ret_selector) == g_strv_length(selection_labels) ||
            fail(error, ERROR_INVALID,
                 "a label is given twice, and a sandbox has one value for it"));
}
