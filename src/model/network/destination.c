#include "model/network/destination.h"

#include "model/network/host_name.h"

#include <string.h>

#define SSH_PORT 22

static const char *const members[] = {
    [DESTINATION_IP] = "ip",
    [DESTINATION_CIDR] = "cidr",
    [DESTINATION_DOMAIN] = "domain",
    [DESTINATION_WILDCARD] = "wildcard_domain",
    "ports",
    ACTION_RULE_MEMBERS,
    NULL,
};

bool port_is_web(int port)
{
    return port == 80 || port == 443;
}

void destination_free(Destination *destination)
{
    if (!destination)
        return;
    g_free(destination->pattern);
    action_rule_free(destination->limit);
    g_free(destination->label);
    g_free(destination);
}

static bool set_target(Destination *destination, const char *text, GError **error)
{
    if (destination->kind == DESTINATION_IP) {
        destination->range.length = 128;
        return address_parse(text, &destination->range.base) ||
               fail(error, ERROR_INVALID, "`%.64s` is not an IP address", text);
    }
    if (destination->kind == DESTINATION_CIDR)
        return address_range_parse(text, &destination->range) ||
               fail(error, ERROR_INVALID, "`%.64s` is not a range such as 203.0.113.0/24", text);
    if (host_pattern_is_wildcard(text) != (destination->kind == DESTINATION_WILDCARD))
        return fail(error, ERROR_INVALID,
                    "`%.253s`: a `wildcard_domain` starts with `*.`, and a `domain` does not",
                    text);
    destination->pattern = host_pattern_normalize(text, error);
    return destination->pattern;
}

static bool read_target(Destination *destination, const json_t *json, GError **error)
{
    const char *target = NULL;
    int count = 0;
    for (DestinationKind kind = DESTINATION_IP; kind <= DESTINATION_WILDCARD; kind++) {
        const char *text = NULL;
        if (!json_read_string(json, members[kind], JSON_OPTIONAL, &text, error))
            return false;
        if (text) {
            destination->kind = kind;
            target = text;
            count++;
        }
    }
    if (count != 1)
        return fail(error, ERROR_SHAPE,
                    "a destination is an object with one of `ip`, `cidr`, `domain` and "
                    "`wildcard_domain`");
    return set_target(destination, target, error);
}

static bool read_ports(Destination *destination, const json_t *json, GError **error)
{
    json_t *ports = NULL;
    if (!json_read_array(json, "ports", JSON_OPTIONAL, &ports, error))
        return false;
    if (ports && (json_array_size(ports) == 0 || json_array_size(ports) > DESTINATION_MAX_PORTS))
        return fail(error, ERROR_INVALID, "`ports` must list 1 to %d ports", DESTINATION_MAX_PORTS);
    for (size_t i = 0; i < json_array_size(ports); i++) {
        json_int_t port = json_integer_value(json_array_get(ports, i));
        if (port < 1 || port > UINT16_MAX)
            return fail(error, ERROR_INVALID, "`ports` must hold integers from 1 to 65535");
        destination->ports[destination->port_count++] = (uint16_t)port;
    }
    return true;
}

static bool read_limit(Destination *destination, const json_t *json, GError **error)
{
    if (!action_rule_from_json(json, &destination->limit, error))
        return false;
    if (!destination->limit)
        return true;
    if (!destination->pattern)
        return fail(error, ERROR_INVALID,
                    "only a name can be limited to some requests: TLS to an address is not opened");
    if (destination_has_port(destination, SSH_PORT, UNLISTED_PORTS_WEB))
        return fail(error, ERROR_INVALID,
                    "port 22 cannot be limited to some requests: SSH hides them, so use HTTPS");
    destination->label = destination_to_text(destination);
    return true;
}

void destination_make_grant(Destination *destination)
{
    if (!destination->limit || destination->limit->access != ACCESS_WRITE)
        return;
    destination->limit->access = ACCESS_ANY;
    g_clear_pointer(&destination->label, g_free);
    if (destination->limit->paths)
        destination->label = destination_to_text(destination);
    else
        g_clear_pointer(&destination->limit, action_rule_free);
}

Destination *destination_from_json(const json_t *json, GError **error)
{
    g_autoptr(Destination) destination = g_new0(Destination, 1);
    return json_check_members(json, members, error) && read_target(destination, json, error) &&
                   read_ports(destination, json, error) && read_limit(destination, json, error)
               ? g_steal_pointer(&destination)
               : NULL;
}

/* Cuts `text` in place. Returns the target, and the port's text or NULL. */
static char *split_port(char *text, const char **ret_port)
{
    char *bracket = text[0] == '[' ? strchr(text, ']') : NULL;
    if (bracket && (bracket[1] == '\0' || bracket[1] == ':')) {
        *ret_port = bracket[1] ? bracket + 2 : NULL;
        *bracket = '\0';
        return text + 1;
    }
    char *colon = strchr(text, ':');
    if (colon && !strchr(colon + 1, ':')) {
        *ret_port = colon + 1;
        *colon = '\0';
    }
    return text;
}

static DestinationKind guess_kind(const char *target, bool had_brackets)
{
    if (strchr(target, '/'))
        return DESTINATION_CIDR;
    if (had_brackets || address_parse(target, &(Address){0}))
        return DESTINATION_IP;
    return host_pattern_is_wildcard(target) ? DESTINATION_WILDCARD : DESTINATION_DOMAIN;
}

Destination *destination_from_text(const char *text, GError **error)
{
    if (strstr(text, "://")) {
        error_set(error, ERROR_INVALID, "`%.253s` is a URL: give only its host", text);
        return NULL;
    }
    g_autofree char *copy = g_strdup(text);
    const char *port_text = NULL;
    const char *target = split_port(copy, &port_text);
    guint64 port = 0;
    if (port_text && !g_ascii_string_to_unsigned(port_text, 10, 1, UINT16_MAX, &port, NULL)) {
        error_set(error, ERROR_INVALID, "`%.253s` has no port from 1 to 65535 after its colon",
                  text);
        return NULL;
    }
    g_autoptr(Destination) destination = g_new0(Destination, 1);
    destination->kind = guess_kind(target, target != copy);
    destination->ports[0] = (uint16_t)port;
    destination->port_count = port_text ? 1 : 0;
    return set_target(destination, target, error) ? g_steal_pointer(&destination) : NULL;
}

/* Takes `more`, which may be NULL. */
static json_t *extend_host(const char *text, size_t size, json_t *more, GError **error)
{
    auto_json json_t *taken = more;
    g_autofree char *host_text = g_strndup(text, size);
    g_autoptr(Destination) host = destination_from_text(host_text, error);
    if (!host)
        return NULL;
    auto_json json_t *json = destination_to_json(host);
    json_object_update(json, taken);
    g_autoptr(Destination) checked = destination_from_json(json, error);
    return checked ? destination_to_json(checked) : NULL;
}

static size_t host_size(const char *text)
{
    size_t size = strcspn(text, "/");
    g_autofree char *start = g_strndup(text, size);
    bool is_range = address_parse(start + (start[0] == '['), &(Address){0});
    return is_range || strstr(text, "://") ? strlen(text) : size;
}

json_t *destination_json_from_place(const char *text, json_t *more, GError **error)
{
    size_t size = host_size(text);
    if (!more)
        more = json_object();
    if (text[size]) {
        g_autofree char *pattern = path_pattern_below(text + size);
        json_object_set_new(more, "paths", json_pack("[o]", json_text(pattern)));
    }
    return extend_host(text, size, more, error);
}

json_t *destination_json_from_push(const char *text, GError **error)
{
    size_t size = strcspn(text, "/");
    if (!text[size] || strstr(text, "://")) {
        error_set(error, ERROR_INVALID, "`%.253s` is not HOST/REPOSITORY[:REF]", text);
        return NULL;
    }
    g_auto(GStrv) halves = g_strsplit(text + size, ":", 2);
    g_auto(GStrv) names = halves[1] ? g_strsplit(halves[1], ",", -1) : NULL;
    json_t *refs = names ? json_array() : NULL;
    for (char **name = names; name && *name; name++)
        json_array_append_new(refs, json_text(*name));
    return extend_host(
        text, size,
        json_pack("{s:{s:o, s:o*}}", "push", "repository", json_text(halves[0]), "refs", refs),
        error);
}

static char *format_target(const Destination *destination)
{
    char text[ADDRESS_TEXT_SIZE];
    if (destination->kind == DESTINATION_CIDR)
        return address_range_format(&destination->range);
    return g_strdup(destination->pattern ? destination->pattern
                                         : address_format(&destination->range.base, text));
}

json_t *destination_to_json(const Destination *destination)
{
    g_autofree char *target = format_target(destination);
    json_t *ports = destination->port_count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < destination->port_count; i++)
        json_array_append_new(ports, json_integer(destination->ports[i]));
    json_t *json = json_pack("{s:s, s:o*}", members[destination->kind], target, "ports", ports);
    if (destination->limit)
        action_rule_add_to_json(destination->limit, json);
    return json;
}

char *destination_to_text(const Destination *destination)
{
    g_autofree char *target = format_target(destination);
    GString *text = g_string_new(target);
    if (destination->port_count > 0 && strchr(target, ':'))
        g_string_printf(text, "[%s]", target);
    for (size_t i = 0; i < destination->port_count; i++)
        g_string_append_printf(text, "%c%d", i == 0 ? ':' : ',', destination->ports[i]);
    if (destination->limit)
        action_rule_add_to_text(destination->limit, text);
    return g_string_free(text, FALSE);
}

static bool has_every_port(const Destination *destination, UnlistedPorts unlisted)
{
    return destination->port_count == 0 &&
           (!destination->pattern || unlisted == UNLISTED_PORTS_ALL);
}

bool destination_has_port(const Destination *destination, int port, UnlistedPorts unlisted)
{
    for (size_t i = 0; i < destination->port_count; i++)
        if (destination->ports[i] == port)
            return true;
    return has_every_port(destination, unlisted) ||
           (destination->port_count == 0 && port_is_web(port));
}

GPtrArray *destinations_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)destination_free);
}

bool destinations_add_texts(GPtrArray *list, char *const *texts, GError **error)
{
    for (; texts && *texts; texts++) {
        Destination *destination = destination_from_text(*texts, error);
        if (!destination)
            return false;
        g_ptr_array_add(list, destination);
    }
    return true;
}

json_t *destinations_to_json(const GPtrArray *list)
{
    json_t *json = json_array();
    for (size_t i = 0; i < list->len; i++)
        json_array_append_new(json, destination_to_json(list->pdata[i]));
    return json;
}

/* A look-up is allowed if some port is, and denied only if all are. */
bool destination_has_name(const Destination *destination, const char *name, int port,
                          UnlistedPorts unlisted)
{
    return destination->pattern && host_pattern_matches(destination->pattern, name) &&
           ((port == PORT_ANY && unlisted == UNLISTED_PORTS_WEB) ||
            destination_has_port(destination, port, unlisted));
}

bool destination_covers_target(const Destination *outer, const Destination *inner)
{
    if (outer->pattern || inner->pattern)
        return outer->pattern && inner->pattern &&
               host_pattern_matches(outer->pattern, inner->pattern);
    return outer->range.length <= inner->range.length &&
           address_range_contains(&outer->range, &inner->range.base);
}

bool destinations_overlap(const Destination *grant, const Destination *other)
{
    if (!destination_covers_target(grant, other) && !destination_covers_target(other, grant))
        return false;
    for (size_t i = 0; i < other->port_count; i++)
        if (destination_has_port(grant, other->ports[i], UNLISTED_PORTS_WEB))
            return true;
    return other->port_count == 0;
}

const Destination *destinations_find_name(const GPtrArray *list, const char *name, int port,
                                          UnlistedPorts unlisted)
{
    for (size_t i = 0; i < list->len; i++)
        if (destination_has_name(list->pdata[i], name, port, unlisted))
            return list->pdata[i];
    return NULL;
}

const Destination *destinations_find_whole(const GPtrArray *list, const char *name, int port,
                                           UnlistedPorts unlisted)
{
    for (size_t i = 0; i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (!entry->limit && destination_has_name(entry, name, port, unlisted))
            return entry;
    }
    return NULL;
}

const Destination *destinations_find_address(const GPtrArray *list, const Address *address,
                                             int port)
{
    for (size_t i = 0; i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (!entry->pattern && address_range_contains(&entry->range, address) &&
            destination_has_port(entry, port, UNLISTED_PORTS_ALL))
            return entry;
    }
    return NULL;
}

/* Each request meets every rule, and this tells most of them apart by one byte. */
static bool starts_elsewhere(const ActionRule *limit, const char *path, size_t path_size)
{
    size_t size = limit ? limit->path_start_size : 0;
    return size > 0 && (size > path_size || path[size - 1] != limit->path_start[size - 1] ||
                        memcmp(path, limit->path_start, size) != 0);
}

const Destination *destinations_find_action(const GPtrArray *list, const char *name, int port,
                                            const Action *action, const char *ref, MatchMode mode)
{
    UnlistedPorts unlisted = mode == MATCH_SURELY ? UNLISTED_PORTS_WEB : UNLISTED_PORTS_ALL;
    /* A repository has a second name, and a rule that forbids takes any case. */
    const char *path =
        mode == MATCH_SURELY && action->repository_size == 0 ? action->path->text : NULL;
    size_t path_size = path ? strlen(path) : 0;
    for (guint i = 0; i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (path && starts_elsewhere(entry->limit, path, path_size))
            continue;
        if (destination_has_name(entry, name, port, unlisted) &&
            (!entry->limit || action_rule_matches(entry->limit, action, ref, mode)))
            return entry;
    }
    return NULL;
}

bool destinations_grant_get(const GPtrArray *list, const char *name, int port, const char *path)
{
    g_auto(PathReadings) readings;
    path_readings_init(&readings, path);
    for (size_t i = 0; i < readings.count; i++) {
        g_auto(Action) action = action_of(&(EgressRequest){"GET", path}, "GET", &readings.items[i]);
        if (!destinations_find_action(list, name, port, &action, NULL, MATCH_SURELY))
            return false;
    }
    return true;
}

/* Only an entry with every port has PORT_ANY. */
static bool cover_port(const GPtrArray *list, const Destination *inner, int port,
                       UnlistedPorts unlisted)
{
    g_autoptr(GPtrArray) limits = g_ptr_array_new();
    for (size_t i = 0; i < list->len; i++) {
        const Destination *outer = list->pdata[i];
        if (!destination_covers_target(outer, inner) ||
            !destination_has_port(outer, port, unlisted))
            continue;
        if (!outer->limit)
            return true;
        g_ptr_array_add(limits, outer->limit);
    }
    return inner->limit && action_rules_cover(limits, inner->limit);
}

bool destinations_cover(const GPtrArray *list, const Destination *inner, UnlistedPorts unlisted)
{
    if (has_every_port(inner, unlisted))
        return cover_port(list, inner, PORT_ANY, unlisted);
    if (inner->port_count == 0)
        return cover_port(list, inner, 80, unlisted) && cover_port(list, inner, 443, unlisted);
    for (size_t i = 0; i < inner->port_count; i++)
        if (!cover_port(list, inner, inner->ports[i], unlisted))
            return false;
    return true;
}
