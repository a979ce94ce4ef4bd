#include "model/template/config_step.h"

#include <string.h>

#define PORTS_MAX 65536
#define PORT_FORM "^(?:.*:)?([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp|sctp))?\\z"

/* A list of strings that takes each only once. */
typedef struct {
    json_t *list, *seen;
    int offered;
} Set;

/* Takes `item`. */
static void set_add(Set *set, json_t *item)
{
    set->offered++;
    if (!json_object_get(set->seen, json_string_value(item)))
        json_array_append(set->list, item);
    json_object_set_new(set->seen, json_string_value(item), item);
}

static Set set_from(const json_t *list)
{
    Set set = {json_array(), json_object()};
    for (size_t i = 0; i < json_array_size(list); i++)
        set_add(&set, json_incref(json_array_get(list, i)));
    return set;
}

static void set_done(Set *set)
{
    json_decref(set->list);
    json_decref(set->seen);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Set, set_done)

static bool add_port_range(Set *ports, const GRegex *form, const char *word, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(word, -1);
    g_auto(GStrv) parts = g_regex_split(form, lower, 0);
    size_t count = g_strv_length(parts);
    int64_t first = count > 1 ? g_ascii_strtoll(parts[1], NULL, 10) : 0;
    int64_t last = count > 2 && *parts[2] ? g_ascii_strtoll(parts[2], NULL, 10) : first;
    if (count < 2 || first > last || last > UINT16_MAX)
        return fail(error, ERROR_INVALID, "`%.40s` is not a port, such as 80, 53/udp or 8000-8010",
                    word);
    for (int64_t port = first; port <= last; port++)
        set_add(ports,
                json_sprintf("%" PRId64 "/%s", port, count > 3 && *parts[3] ? parts[3] : "tcp"));
    return ports->offered <= PORTS_MAX ||
           fail(error, ERROR_INVALID, "the image exposes over %d ports", PORTS_MAX);
}

static json_t *with_ports(const json_t *present, const json_t *words, GError **error)
{
    g_autoptr(GRegex) form = g_regex_new(PORT_FORM, 0, 0, NULL);
    g_auto(Set) ports = set_from(present);
    for (size_t i = 0; i < json_array_size(words); i++) {
        /* One variable may hold several. */
        g_auto(GStrv) ranges =
            g_strsplit_set(json_string_value(json_array_get(words, i)), " \t", 0);
        for (char **range = ranges; *range; range++)
            if (**range && !add_port_range(&ports, form, *range, error))
                return NULL;
    }
    return json_incref(ports.list);
}

static json_t *with_volumes(const json_t *present, const json_t *words, GError **error)
{
    g_auto(Set) volumes = set_from(present);
    for (size_t i = 0; i < json_array_size(words); i++) {
        if (json_string_length(json_array_get(words, i)) == 0) {
            error_set(error, ERROR_INVALID, "a volume's path is empty");
            return NULL;
        }
        set_add(&volumes, json_incref(json_array_get(words, i)));
    }
    return json_incref(volumes.list);
}

static json_t *with_labels(json_t *present, const json_t *words)
{
    json_t *labels = present ? json_copy(present) : json_object();
    for (size_t i = 0; i + 1 < json_array_size(words); i += 2)
        json_object_set(labels, json_string_value(json_array_get(words, i)),
                        json_array_get(words, i + 1));
    return labels;
}

static json_t *with_trigger(json_t *present, json_t *words)
{
    json_t *triggers = present ? json_copy(present) : json_array();
    json_array_extend(triggers, words);
    return triggers;
}

static json_t *unless_empty(json_t *list)
{
    return json_array_size(list) > 0 ? list : NULL;
}

json_t *config_step_apply(const json_t *json, const Step *step, json_t *words, GError **error)
{
    ImageConfig config = image_config_decode(json);
    auto_json json_t *made = NULL;
    switch (step->kind) {
    case STEP_CMD:
        config.cmd = unless_empty(words);
        break;
    case STEP_ENTRYPOINT:
        config.entrypoint = unless_empty(words);
        config.cmd = step->follows_cmd ? config.cmd : NULL;
        break;
    case STEP_HEALTHCHECK:
        config.health_check = step->health_check;
        config.health_check.test = words;
        break;
    case STEP_EXPOSE:
        if (!(made = with_ports(config.exposed_ports, words, error)))
            return NULL;
        config.exposed_ports = unless_empty(made);
        break;
    case STEP_VOLUME:
        if (!(made = with_volumes(config.volumes, words, error)))
            return NULL;
        config.volumes = unless_empty(made);
        break;
    case STEP_STOPSIGNAL:
        config.stop_signal = json_string_length(json_array_get(words, 0))
                                 ? json_string_value(json_array_get(words, 0))
                                 : NULL;
        break;
    case STEP_LABEL:
        config.labels = made = with_labels(config.labels, words);
        break;
    case STEP_ONBUILD:
        config.on_build = made = with_trigger(config.on_build, words);
        break;
    default:
        g_assert_not_reached();
    }
    auto_json json_t *result = codec_encode(&image_config_codec, &config);
    return image_config_check_size(result, error) ? g_steal_pointer(&result) : NULL;
}
