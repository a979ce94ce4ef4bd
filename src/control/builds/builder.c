#include "control/builds/builder.h"

#include "control/builds/settings.h"

#include <poll.h>

#define DEFAULT_DISK_MIB 8192

bool builder_check(const Builder *builder, GError **error)
{
    return builder_pause(builder, 0, error);
}

bool builder_pause(const Builder *builder, int64_t duration, GError **error)
{
    if (deadline_wait_fd(deadline_in(duration), subscription_fd(builder->cancellation), POLLIN) > 0)
        return fail(error, ERROR_CONFLICT, BUILD_CANCELED);
    return deadline_poll_ms(builder->deadline) != 0 ||
           fail(error, ERROR_TIMEOUT, "the build took over %" PRId64 " minutes",
                build_settings.timeout_minutes);
}

StageState *stage_state_copy(const StageState *state)
{
    StageState *copy = g_memdup2(state, sizeof *state);
    json_incref(copy->disk);
    copy->settings = json_deep_copy(state->settings);
    copy->arguments = json_copy(state->arguments);
    return copy;
}

void stage_state_free(StageState *state)
{
    if (!state)
        return;
    json_decref(state->disk);
    json_decref(state->settings);
    json_decref(state->arguments);
    g_free(state);
}

int64_t stage_state_disk_mib(const StageState *state)
{
    return state->shape.disk_mib ? state->shape.disk_mib : DEFAULT_DISK_MIB;
}
