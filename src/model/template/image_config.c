#include "model/template/image_config.h"

#include <string.h>

#define CONFIG_BYTES_MAX (256 << 10)
#define NANOSECONDS_PER_MS 1000000

static const Codec health_check_codec =
    CODEC(ImageHealthCheck, FIELD(ImageHealthCheck, test), FIELD(ImageHealthCheck, interval_ms),
          FIELD(ImageHealthCheck, timeout_ms), FIELD(ImageHealthCheck, start_period_ms),
          FIELD(ImageHealthCheck, start_interval_ms), FIELD(ImageHealthCheck, retries));

const Codec image_config_codec = CODEC(
    ImageConfig, FIELD(ImageConfig, entrypoint), FIELD(ImageConfig, cmd),
    FIELD_NESTED(ImageConfig, health_check, "health_check", &health_check_codec),
    FIELD(ImageConfig, exposed_ports), FIELD(ImageConfig, volumes), FIELD(ImageConfig, stop_signal),
    FIELD(ImageConfig, labels), FIELD(ImageConfig, on_build));

ImageConfig image_config_decode(const json_t *json)
{
    ImageConfig config = {0};
    codec_decode(&image_config_codec, json, &config);
    return config;
}

bool image_config_check_size(const json_t *json, GError **error)
{
    return json_dumpb(json, NULL, 0, JSON_COMPACT) <= CONFIG_BYTES_MAX ||
           fail(error, ERROR_INVALID, "the image's command, ports and labels are over %d bytes",
                CONFIG_BYTES_MAX);
}

json_t *image_config_words(const json_t *oci, const char *key)
{
    json_t *list = json_object_get(oci, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    return json_array_size(list) > 0 ? list : NULL;
}

/* OCI writes a set as an object whose values are empty. */
static json_t *list_from_set(json_t *set, const char *suffix_if_bare)
{
    json_t *list = json_object_size(set) > 0 ? json_array() : NULL;
    for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at)) {
        const char *name = json_object_iter_key(at);
        json_array_append_new(list,
                              json_sprintf("%s%s", name, strchr(name, '/') ? "" : suffix_if_bare));
    }
    return list;
}

static json_t *set_from_list(const json_t *list)
{
    json_t *set = list ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        json_object_set_new(set, json_string_value(json_array_get(list, i)), json_object());
    return set;
}

static json_t *read_labels(json_t *given)
{
    auto_json json_t *labels = json_object();
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (given, name, value)
        if (json_is_string(value))
            json_object_set(labels, name, value);
    return json_object_size(labels) > 0 ? g_steal_pointer(&labels) : NULL;
}

static int64_t read_ms(const json_t *check, const char *key)
{
    return MAX(json_get_int(check, key), 0) / NANOSECONDS_PER_MS;
}

json_t *image_config_from_oci(const json_t *oci)
{
    const json_t *check = json_object_get(oci, "Healthcheck");
    const char *stop_signal = json_get_string(oci, "StopSignal");
    auto_json json_t *ports = list_from_set(json_object_get(oci, "ExposedPorts"), "/tcp");
    auto_json json_t *volumes = list_from_set(json_object_get(oci, "Volumes"), "");
    auto_json json_t *labels = read_labels(json_object_get(oci, "Labels"));
    ImageConfig config = {
        .entrypoint = image_config_words(oci, "Entrypoint"),
        .cmd = image_config_words(oci, "Cmd"),
        .health_check = {image_config_words(check, "Test"), read_ms(check, "Interval"),
                         read_ms(check, "Timeout"), read_ms(check, "StartPeriod"),
                         read_ms(check, "StartInterval"), MAX(json_get_int(check, "Retries"), 0)},
        .exposed_ports = ports,
        .volumes = volumes,
        .stop_signal = stop_signal && *stop_signal ? stop_signal : NULL,
        .labels = labels,
        .on_build = image_config_words(oci, "OnBuild"),
    };
    return codec_encode(&image_config_codec, &config);
}

static json_t *nanoseconds(int64_t ms)
{
    return ms > 0 ? json_integer(MIN(ms, INT64_MAX / NANOSECONDS_PER_MS) * NANOSECONDS_PER_MS)
                  : NULL;
}

static json_t *health_check_to_oci(const ImageHealthCheck *check)
{
    if (!check->test)
        return NULL;
    return json_pack("{s:O, s:o*, s:o*, s:o*, s:o*, s:o*}", "Test", check->test, "Interval",
                     nanoseconds(check->interval_ms), "Timeout", nanoseconds(check->timeout_ms),
                     "StartPeriod", nanoseconds(check->start_period_ms), "StartInterval",
                     nanoseconds(check->start_interval_ms), "Retries",
                     check->retries ? json_integer(check->retries) : NULL);
}

json_t *image_config_to_oci(const ImageConfig *config)
{
    return json_pack(
        "{s:O?, s:O?, s:o*, s:o*, s:o?, s:s*, s:O?, s:O?}", "Entrypoint", config->entrypoint, "Cmd",
        config->cmd, "Healthcheck", health_check_to_oci(&config->health_check), "ExposedPorts",
        set_from_list(config->exposed_ports), "Volumes", set_from_list(config->volumes),
        "StopSignal", config->stop_signal, "Labels", config->labels, "OnBuild", config->on_build);
}
