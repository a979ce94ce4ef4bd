#include "model/network/destination.h"

#include "model/network/host_name.h"

#include <string.h>

static const char *const members[] = {
    [DESTINATION_IP] = "ip",
    [DESTINATION_CIDR] = "cidr",
    [DESTINATION_DOMAIN] = "domain",
    [DESTINATION_WILDCARD] = "wildcard_domain",
    "ports",
    NULL,
};

bool port_is_web(int port)
{
    return port == 80 || port == 443;
}

void destination_free(Destination *destination)
{
    if (destination)
        g_free(destination->pattern);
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

Destination *destination_from_json(const json_t *json, GError **error)
{
    g_autoptr(Destination) destination = g_new0(Destination, 1);
    return json_check_members(json, members, error) && read_target(destination, json, error) &&
                   read_ports(destination, json, error)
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
    return json_pack("{s:s, s:o*}", members[destination->kind], target, "ports", ports);
}

char *destination_to_text(const Destination *destination)
{
    g_autofree char *target = format_target(destination);
    GString *text = g_string_new(target);
    if (destination->port_count > 0 && strchr(target, ':'))
        g_string_printf(text, "[%s]", target);
    for (size_t i = 0; i < destination->port_count; i++)
        g_string_append_printf(text, "%c%d", i == 0 ? ':' : ',', destination->ports[i]);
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
const Destination *destinations_find_name(const GPtrArray *list, const char *name, int port,
                                          UnlistedPorts unlisted)
{
    for (size_t i = 0; i < list->len; i++) {
        const Destination *entry = list->pdata[i];
        if (entry->pattern && host_pattern_matches(entry->pattern, name) &&
            ((port == PORT_ANY && unlisted == UNLISTED_PORTS_WEB) ||
             destination_has_port(entry, port, unlisted)))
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

static bool covers_target(const Destination *outer, const Destination *inner)
{
    if (outer->pattern || inner->pattern)
        return outer->pattern && inner->pattern &&
               host_pattern_matches(outer->pattern, inner->pattern);
    return outer->range.length <= inner->range.length &&
           address_range_contains(&outer->range, &inner->range.base);
}

/* Only an entry with every port has PORT_ANY. */
static bool cover_port(const GPtrArray *list, const Destination *inner, int port,
                       UnlistedPorts unlisted)
{
    for (size_t i = 0; i < list->len; i++)
        if (covers_target(list->pdata[i], inner) &&
            destination_has_port(list->pdata[i], port, unlisted))
            return true;
    return false;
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
