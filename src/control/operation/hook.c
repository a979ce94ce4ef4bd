#include "control/operation/hook.h"

#include "control/e2b/record.h"

static const struct {
    const char *name;
    bool (*run)(const char *sandbox_id, const json_t *data, GError **error);
} hooks[] = {
    {E2B_HOOK_CREATE, e2b_on_create},
    {E2B_HOOK_FORK, e2b_on_fork},
    {E2B_HOOK_UPDATE, e2b_on_update},
};

bool hook_run(Hook hook, const char *sandbox_id, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(hooks); i++)
        if (g_strcmp0(hook.name, hooks[i].name) == 0)
            return hooks[i].run(sandbox_id, hook.data, error);
    return !hook.name || fail(error, ERROR_INTERNAL, "no such hook: %s", hook.name);
}
