#include "model/service.h"

#include "model/duration.h"

#include <signal.h>
#include <string.h>

#define SERVICES_BYTES_MAX (1 << 20)
#define CHECK_DURATION_MIN MILLISECONDS(10)
#define CHECK_DURATION_MAX HOURS(24)
#define FIRST_REVISION "first"
/* The same in the build and in each sandbox, which so takes over the one that runs in its memory.
 */
#define START_REVISION "built"

static const char *const restart_names[] = {[RESTART_NEVER] = "never",
                                            [RESTART_ON_FAILURE] = "on_failure",
                                            [RESTART_ALWAYS] = "always",
                                            NULL};

static const Codec health_check_codec =
    CODEC(HealthCheck, FIELD(HealthCheck, command), FIELD(HealthCheck, interval),
          FIELD(HealthCheck, timeout), FIELD(HealthCheck, start_period),
          FIELD(HealthCheck, start_interval), FIELD(HealthCheck, retries));

const Codec service_spec_codec = CODEC(
    ServiceSpec, FIELD(ServiceSpec, name), FIELD(ServiceSpec, revision),
    FIELD(ServiceSpec, command), FIELD(ServiceSpec, env), FIELD(ServiceSpec, user),
    FIELD(ServiceSpec, cwd), FIELD(ServiceSpec, has_stdin), FIELD(ServiceSpec, awaits_reader),
    FIELD(ServiceSpec, columns), FIELD(ServiceSpec, rows), FIELD(ServiceSpec, is_image_command),
    FIELD(ServiceSpec, restart), FIELD(ServiceSpec, max_restarts), FIELD(ServiceSpec, stop_signal),
    FIELD(ServiceSpec, stop_timeout), FIELD(ServiceSpec, ready_command),
    FIELD_NESTED(ServiceSpec, health_check, "health_check", &health_check_codec));

static bool read_words(const json_t *json, const char *key, JsonNeed need, json_t **ret,
                       GError **error)
{
    if (!json_read_array(json, key, need, ret, error))
        return false;
    for (size_t i = 0; i < json_array_size(*ret); i++)
        if (!json_is_string(json_array_get(*ret, i)))
            return fail(error, ERROR_SHAPE, "`%s` must be an array of strings", key);
    return !*ret || json_string_length(json_array_get(*ret, 0)) > 0 ||
           fail_field(error, key, "`%s` must start with a program", key);
}

static bool read_period(const json_t *json, const char *key, int64_t max, int64_t *ret,
                        GError **error)
{
    g_autofree char *longest = duration_format(max);
    return duration_read(json, key, JSON_OPTIONAL, ret, error) &&
           (*ret == 0 || (*ret >= CHECK_DURATION_MIN && *ret <= max) ||
            fail_field(error, key, "`%s` must be from 0.01s to %s", key, longest));
}

static bool read_health_check(const json_t *service, HealthCheck *check, GError **error)
{
    json_t *json = NULL;
    if (!json_read_object(service, "health_check", JSON_OPTIONAL, &json, error))
        return false;
    bool has_start_period = g_strcmp0(json_get_string(json, "start_period"), "0s") != 0;
    return !json ||
           (read_words(json, "command", JSON_REQUIRED, &check->command, error) &&
            read_period(json, "interval", CHECK_DURATION_MAX, &check->interval, error) &&
            read_period(json, "timeout", CHECK_DURATION_MAX, &check->timeout, error) &&
            (!has_start_period ||
             read_period(json, "start_period", CHECK_DURATION_MAX, &check->start_period, error)) &&
            read_period(json, "start_interval", CHECK_DURATION_MAX, &check->start_interval,
                        error) &&
            json_read_int(json, "retries", JSON_OPTIONAL, 1, INT32_MAX, &check->retries, error)) ||
           fail_prefix(error, "`health_check`");
}

static bool read_command(const json_t *json, ServiceSpec *spec, GError **error)
{
    json_t *pty = NULL;
    return json_read_bool(json, "image_command", JSON_OPTIONAL, &spec->is_image_command, error) &&
           read_words(json, "command", spec->is_image_command ? JSON_OPTIONAL : JSON_REQUIRED,
                      &spec->command, error) &&
           json_read_object(json, "env", JSON_OPTIONAL, &spec->env, error) &&
           fields_check_env(spec->env, error) &&
           json_read_string(json, "user", JSON_OPTIONAL, &spec->user, error) &&
           json_read_string(json, "cwd", JSON_OPTIONAL, &spec->cwd, error) &&
           json_read_bool(json, "stdin", JSON_OPTIONAL, &spec->has_stdin, error) &&
           json_read_bool(json, "await_reader", JSON_OPTIONAL, &spec->awaits_reader, error) &&
           json_read_object(json, "pty", JSON_OPTIONAL, &pty, error) &&
           (!pty ||
            (json_read_int(pty, "cols", JSON_REQUIRED, 1, UINT16_MAX, &spec->columns, error) &&
             json_read_int(pty, "rows", JSON_REQUIRED, 1, UINT16_MAX, &spec->rows, error)));
}

static bool check_spec(const ServiceSpec *spec, GError **error)
{
    if (!g_regex_match_simple("^[a-z0-9][a-z0-9_-]{0,62}\\z", spec->name, 0, 0))
        return fail_field(error, "name",
                          "a service's name has up to 63 small letters, digits, - and _, and "
                          "starts with a letter or digit");
    if (spec->restart && !g_strv_contains(restart_names, spec->restart))
        return fail_field(error, "restart", "`restart` must be always, on_failure or never");
    return !spec->ready_command || !spec->health_check.command ||
           fail_field(error, "ready_command", "`ready_command` cannot come with `health_check`");
}

json_t *service_read(const json_t *json, GError **error)
{
    ServiceSpec spec = {.revision = FIRST_REVISION};
    bool is_good =
        (json_is_object(json) || fail(error, ERROR_SHAPE, "a service must be an object")) &&
        json_read_string(json, "name", JSON_REQUIRED, &spec.name, error) &&
        read_command(json, &spec, error) &&
        json_read_string(json, "restart", JSON_OPTIONAL, &spec.restart, error) &&
        json_read_int(json, "max_restarts", JSON_OPTIONAL, 0, INT32_MAX, &spec.max_restarts,
                      error) &&
        json_read_int(json, "stop_signal", JSON_OPTIONAL, 1, NSIG - 1, &spec.stop_signal, error) &&
        read_period(json, "stop_timeout", SERVICE_STOP_TIMEOUT_MAX, &spec.stop_timeout, error) &&
        read_words(json, "ready_command", JSON_OPTIONAL, &spec.ready_command, error) &&
        read_health_check(json, &spec.health_check, error) && check_spec(&spec, error);
    return is_good ? codec_encode(&service_spec_codec, &spec) : NULL;
}

json_t *services_read(const json_t *array, GError **error)
{
    auto_json json_t *services = json_array();
    if (array && !services_check_size(array, error))
        return NULL;
    for (size_t i = 0; i < json_array_size(array); i++) {
        auto_json json_t *service = service_read(json_array_get(array, i), error);
        const char *name = json_get_string(service, "name");
        if (!service || (services_find(services, name) >= 0 &&
                         !fail_field(error, "name", "another service is called %s", name))) {
            error_prefix(error, "`services[%zu]`", i);
            return NULL;
        }
        json_array_append(services, service);
    }
    return g_steal_pointer(&services);
}

bool services_check_size(const json_t *services, GError **error)
{
    if (json_array_size(services) > SERVICES_MAX)
        return fail_field(error, "services", "a sandbox may have %d services", SERVICES_MAX);
    return json_dumpb(services, NULL, 0, JSON_COMPACT) <= SERVICES_BYTES_MAX ||
           fail_field(error, "services", "a sandbox's services may take %d MiB in all",
                      SERVICES_BYTES_MAX >> 20);
}

ServiceSpec service_spec_at(const json_t *services, size_t index)
{
    ServiceSpec spec = {
        .restart = restart_names[RESTART_ALWAYS],
        .stop_signal = SIGTERM,
        .stop_timeout = SECONDS(10),
        .health_check = {NULL, SECONDS(30), SECONDS(30), 0, SECONDS(5), 3},
    };
    codec_decode(&service_spec_codec, json_array_get(services, index), &spec);
    return spec;
}

int services_find(const json_t *services, const char *name)
{
    for (size_t i = 0; i < json_array_size(services); i++)
        if (g_str_equal(service_spec_at(services, i).name, name))
            return (int)i;
    return -1;
}

void services_merge(json_t *services, const json_t *others)
{
    for (size_t i = 0; i < json_array_size(others); i++) {
        json_t *copy = json_deep_copy(json_array_get(others, i));
        int place = services_find(services, service_spec_at(others, i).name);
        if (place < 0)
            json_array_append_new(services, copy);
        else
            json_array_set_new(services, (size_t)place, copy);
    }
}

void service_set_revision(json_t *service, const char *revision)
{
    json_object_set_new(service, "revision", json_string(revision));
}

RestartPolicy service_restart_policy(const ServiceSpec *spec)
{
    RestartPolicy policy = RESTART_NEVER;
    while (policy < RESTART_ALWAYS && !g_str_equal(restart_names[policy], spec->restart))
        policy++;
    return policy;
}

static json_t *in_shell(const json_t *shell, const char *script)
{
    json_t *words = shell ? json_deep_copy(shell) : json_pack("[s, s]", "/bin/sh", "-c");
    json_array_append_new(words, json_string(script));
    return words;
}

/* NULL if the image has no check. */
static json_t *health_command_of(const ImageHealthCheck *check)
{
    const char *kind = json_string_value(json_array_get(check->test, 0));
    const char *first = json_string_value(json_array_get(check->test, 1));
    if (!first || g_str_equal(kind, "NONE"))
        return NULL;
    if (g_str_equal(kind, "CMD-SHELL"))
        return in_shell(NULL, first);
    json_t *words = json_copy(check->test);
    json_array_remove(words, 0);
    return words;
}

/* An image's numbers are not refused, since the caller cannot mend them. */
static int64_t image_period(int64_t milliseconds)
{
    int64_t period = MILLISECONDS(CLAMP(milliseconds, 0, CHECK_DURATION_MAX / MILLISECONDS(1)));
    return period ? MAX(period, CHECK_DURATION_MIN) : 0;
}

bool service_apply_image(json_t *service, const ImageConfig *image, GError **error)
{
    ServiceSpec spec = {0};
    codec_decode(&service_spec_codec, service, &spec);
    if (!spec.is_image_command)
        return true;
    auto_json json_t *command = json_array();
    json_array_extend(command, image->entrypoint);
    json_array_extend(command, spec.command ? spec.command : image->cmd);
    if (json_array_size(command) == 0)
        return fail_field(error, "image_command", "the template has no ENTRYPOINT and no CMD");
    if (!spec.stop_signal && image->stop_signal &&
        !signal_parse(image->stop_signal, &spec.stop_signal, error))
        return fail_prefix(error, "the template's STOPSIGNAL");
    const ImageHealthCheck *check = &image->health_check;
    auto_json json_t *health_command = health_command_of(check);
    if (health_command && !spec.ready_command && !spec.health_check.command)
        spec.health_check = (HealthCheck){health_command,
                                          image_period(check->interval_ms),
                                          image_period(check->timeout_ms),
                                          image_period(check->start_period_ms),
                                          image_period(check->start_interval_ms),
                                          CLAMP(check->retries, 0, INT32_MAX)};
    spec.command = command;
    spec.is_image_command = false;
    auto_json json_t *resolved = codec_encode(&service_spec_codec, &spec);
    json_object_clear(service);
    return json_object_update(service, resolved) == 0;
}

json_t *service_of_start_command(const char *start, const char *ready, const json_t *shell,
                                 const char *workdir)
{
    auto_json json_t *command = in_shell(shell, start ? start : ":");
    auto_json json_t *ready_command = in_shell(shell, ready ? ready : "sleep 3 || :");
    /* One that ends well has put a daemon in the background. */
    ServiceSpec spec = {SERVICE_START,
                        START_REVISION,
                        command,
                        .cwd = workdir ? workdir : "/",
                        .restart = restart_names[RESTART_ON_FAILURE],
                        .ready_command = ready_command};
    return codec_encode(&service_spec_codec, &spec);
}

bool signal_parse(const char *text, int64_t *ret, GError **error)
{
    const char *name = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int number = 1; number < NSIG; number++) {
        g_autofree char *real_time = g_strdup_printf("RTMIN+%d", number - SIGRTMIN);
        const char *known = number < SIGRTMIN ? sigabbrev_np(number) : real_time;
        if (known && g_ascii_strcasecmp(known, name) == 0) {
            *ret = number;
            return true;
        }
    }
    return g_ascii_string_to_signed(text, 10, 1, NSIG - 1, ret, NULL) ||
           fail(error, ERROR_INVALID, "\"%.100s\" is not a signal such as TERM or 9", text);
}
