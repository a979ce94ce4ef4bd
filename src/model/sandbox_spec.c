#include "model/sandbox_spec.h"

#include "base/clock.h"
#include "model/duration.h"
#include "model/mount.h"

const Codec sandbox_spec_codec =
    CODEC(SandboxSpec, FIELD(SandboxSpec, template), FIELD(SandboxSpec, runtime),
          FIELD(SandboxSpec, name), FIELD(SandboxSpec, workdir), FIELD(SandboxSpec, ttl),
          FIELD(SandboxSpec, volume_mounts), FIELD(SandboxSpec, volume_storage));

static bool read_runtime(const json_t *body, const char **ret, GError **error)
{
    static const char *const names[][2] = {
        {"firecracker", "fc"}, {"qemu", "qemu"}, {"cloud-hypervisor", "ch"}, {"gvisor", "gv"}};
    const char *runtime = NULL;
    if (!json_read_string(body, "runtime", JSON_OPTIONAL, &runtime, error))
        return false;
    for (size_t i = 0; runtime && i < G_N_ELEMENTS(names); i++) {
        if (g_str_equal(runtime, names[i][0]) || g_str_equal(runtime, names[i][1])) {
            *ret = names[i][0];
            return true;
        }
    }
    return !runtime || fail(error, ERROR_SHAPE, "`runtime` must be `firecracker` or `qemu`");
}

bool idle_timeout_read(const json_t *body, const char *key, JsonNeed need, int64_t *ret,
                       GError **error)
{
    return duration_read(body, key, need, ret, error) &&
           ((*ret % SECONDS(1) == 0 && *ret <= SECONDS(UINT32_MAX)) ||
            fail_field(error, key, "`%s` must be whole seconds, at most %" PRIu32, key,
                       UINT32_MAX));
}

/* Points *ret at `storage` if the request has a policy. */
static bool read_idle_policy(const json_t *body, IdlePolicy *storage, const IdlePolicy **ret,
                             GError **error)
{
    json_t *staged = NULL;
    int64_t timeout = 0;
    const char *action = NULL;
    if (!json_read_object(body, "auto_lifecycle", JSON_OPTIONAL, &staged, error) ||
        !idle_timeout_read(body, "idle_timeout", JSON_OPTIONAL, &timeout, error) ||
        !json_read_string(body, "idle_action", JSON_OPTIONAL, &action, error))
        return false;
    bool deletes = g_strcmp0(action, "delete") == 0;
    if (action && !deletes && !g_str_equal(action, "suspend"))
        return fail(error, ERROR_SHAPE, "`idle_action` must be `suspend` or `delete`");
    if (staged && (timeout || action))
        return fail(error, ERROR_INVALID,
                    "`auto_lifecycle` cannot come with `idle_timeout` or `idle_action`");
    if (action && !timeout)
        return fail(error, ERROR_INVALID, "`idle_action` needs `idle_timeout`");
    if (timeout)
        *storage = idle_policy_simple(timeout, deletes ? STATE_DELETED : STATE_SUSPENDED);
    *ret = staged || timeout ? storage : NULL;
    return !staged || idle_policy_parse(staged, storage, error) ||
           fail_prefix(error, "`auto_lifecycle`");
}

bool sandbox_spec_read(const json_t *body, SandboxSpec *spec, IdlePolicy *idle_policy,
                       GError **error)
{
    return json_read_string(body, "template", spec->template ? JSON_OPTIONAL : JSON_REQUIRED,
                            &spec->template, error) &&
           read_runtime(body, &spec->runtime, error) &&
           json_read_string(body, "name", JSON_OPTIONAL, &spec->name, error) &&
           json_read_string(body, "workdir", JSON_OPTIONAL, &spec->workdir, error) &&
           json_read_object(body, "env", JSON_OPTIONAL, &spec->env, error) &&
           json_read_object(body, "metadata", JSON_OPTIONAL, &spec->metadata, error) &&
           json_read_object(body, "network_policy", JSON_OPTIONAL, &spec->network_policy, error) &&
           json_read_array(body, "volume_mounts", JSON_OPTIONAL, &spec->volume_mounts, error) &&
           json_read_array(body, "services", JSON_OPTIONAL, &spec->services, error) &&
           json_read_array(body, "networks", JSON_OPTIONAL, &spec->networks, error) &&
           duration_read(body, "ttl", JSON_OPTIONAL, &spec->ttl, error) &&
           shape_read(body, &spec->resources, error) &&
           read_idle_policy(body, idle_policy, &spec->idle_policy, error);
}

static bool check_workdir(const char *path, GError **error)
{
    return !path ||
           (strlen(path) < PATH_MAX &&
            g_regex_match_simple("^/[^\\x00-\\x1f\\x7f]*\\z", path, 0, 0)) ||
           fail_field(
               error, "workdir",
               "`workdir` must be an absolute path of under %d bytes, with no control character",
               PATH_MAX);
}

bool sandbox_spec_check(const SandboxSpec *spec, GError **error)
{
    return fields_check_name(spec->name, error) && check_workdir(spec->workdir, error) &&
           fields_check_env(spec->env, error) && fields_check_metadata(spec->metadata, error) &&
           volume_mounts_check(spec->volume_mounts, error) &&
           fields_check_shape(spec->resources, error);
}
