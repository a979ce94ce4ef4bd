#include "docker/container/ports.h"

#include "client/port_forward.h"
#include "docker/members.h"

#define PORT_MAX 65535
#define BINDINGS_MAX 1024
/* Docker's is every address. What runs in a sandbox is not trusted, so that has to be asked for. */
#define DEFAULT_ADDRESS "127.0.0.1"

/* "", "N" or "N-M". */
static bool parse_range(const char *text, int *ret_first, int *ret_last)
{
    g_auto(GStrv) ends = g_strsplit(text && *text ? text : "0", "-", 2);
    gint64 first = 0;
    gint64 last = 0;
    bool is_good =
        g_ascii_string_to_signed(ends[0], 10, 0, PORT_MAX, &first, NULL) &&
        g_ascii_string_to_signed(ends[ends[1] != NULL], 10, first, PORT_MAX, &last, NULL);
    *ret_first = (int)first;
    *ret_last = (int)last;
    return is_good;
}

/* Of "80/tcp"; 0 if it is malformed. */
static int port_of(const char *key)
{
    g_autofree char *number = g_strndup(key, strcspn(key, "/"));
    gint64 port = 0;
    g_ascii_string_to_signed(number, 10, 1, PORT_MAX, &port, NULL);
    return (int)port;
}

static const char *protocol_of(const char *key)
{
    return strchr(key, '/') ? strchr(key, '/') + 1 : "tcp";
}

static bool check_bindings(const char *key, const json_t *bindings, GError **error)
{
    static const Member members[] = {{"HostIp", MEMBER_STRING}, {"HostPort", MEMBER_STRING}, {0}};
    if (!port_of(key))
        return fail(error, ERROR_INVALID, "invalid port specification: \"%s\"", key);
    if (!g_str_equal(protocol_of(key), "tcp"))
        return fail(error, ERROR_INVALID, "space cannot publish %s: only TCP reaches a sandbox",
                    key);
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        const json_t *binding = json_array_get(bindings, i);
        const char *port = json_get_string(binding, "HostPort");
        if (!members_check(binding, members, error))
            return false;
        if (!parse_range(port, &(int){0}, &(int){0}))
            return fail(error, ERROR_INVALID, "invalid port specification: \"%s\"", port);
    }
    return true;
}

json_t *ports_wanted(const ContainerSpec *spec, GError **error)
{
    auto_json json_t *map = json_object();
    size_t count = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (spec->config.exposed_ports, key, value) {
        bool is_published =
            spec->host.publishes_all && port_of(key) && g_str_equal(protocol_of(key), "tcp");
        g_autofree char *whole = strchr(key, '/') ? NULL : g_strconcat(key, "/tcp", NULL);
        json_object_set_new(map, whole ? whole : key,
                            is_published ? json_pack("[{}]") : json_null());
        count += is_published;
    }
    json_object_foreach (spec->host.port_bindings, key, value) {
        if (json_array_size(value) == 0)
            continue;
        if (!check_bindings(key, value, error))
            return NULL;
        g_autofree char *whole = g_strdup_printf("%d/tcp", port_of(key));
        json_object_set(map, whole, value);
        count += json_array_size(value);
    }
    if (count <= BINDINGS_MAX)
        return g_steal_pointer(&map);
    error_set(error, ERROR_INVALID, "a container publishes at most %d ports", BINDINGS_MAX);
    return NULL;
}

static int listen_in_range(const char *address, const char *range, int *ret_port, GError **error)
{
    int first = 0;
    int last = 0;
    parse_range(range, &first, &last);
    for (int port = first;; port++) {
        *ret_port = port;
        int listener = port_forward_listen(address, ret_port, port >= last ? error : NULL);
        if (listener >= 0 || port >= last)
            return listener;
    }
}

static json_t *publish_one(const Client *client, const char *sandbox_id, int guest_port,
                           const json_t *binding, GPtrArray *forwards, GError **error)
{
    const char *given = json_get_string(binding, "HostIp");
    const char *address = given && *given ? given : DEFAULT_ADDRESS;
    int port = 0;
    g_autoptr(GError) cause = NULL;
    int listener = listen_in_range(address, json_get_string(binding, "HostPort"), &port, &cause);
    if (listener < 0) {
        error_set(error, ERROR_INTERNAL, "Bind for %s:%d failed: %s", address, port,
                  strstr(cause->message, g_strerror(EADDRINUSE)) ? "port is already allocated"
                                                                 : cause->message);
        return NULL;
    }
    PortForward *forward =
        port_forward_start(client, sandbox_id, guest_port, listener, NULL, error);
    if (!forward)
        return NULL;
    g_ptr_array_add(forwards, forward);
    return json_pack("{s:s, s:o}", "HostIp", address, "HostPort", json_sprintf("%d", port));
}

json_t *ports_publish(const Client *client, const char *sandbox_id, const json_t *wanted,
                      GPtrArray *forwards, GError **error)
{
    auto_json json_t *map = json_object();
    const char *key = NULL;
    json_t *bindings = NULL;
    json_object_foreach ((json_t *)wanted, key, bindings) {
        json_t *bound = json_array_size(bindings) > 0 ? json_array() : json_null();
        json_object_set_new(map, key, bound);
        for (size_t i = 0; i < json_array_size(bindings); i++)
            if (json_array_append_new(bound, publish_one(client, sandbox_id, port_of(key),
                                                         json_array_get(bindings, i), forwards,
                                                         error)) != 0)
                return NULL;
    }
    return g_steal_pointer(&map);
}

json_t *ports_summarize(const json_t *map)
{
    json_t *items = json_array();
    const char *key = NULL;
    json_t *bindings = NULL;
    json_object_foreach ((json_t *)map, key, bindings) {
        for (size_t i = 0; i < MAX(json_array_size(bindings), 1); i++) {
            const json_t *binding = json_array_get(bindings, i);
            const char *port = json_get_string(binding, "HostPort");
            json_array_append_new(items, json_pack("{s:O*, s:i, s:o*, s:s}", "IP",
                                                   json_object_get(binding, "HostIp"),
                                                   "PrivatePort", port_of(key), "PublicPort",
                                                   port ? json_integer(port_of(port)) : NULL,
                                                   "Type", protocol_of(key)));
        }
    }
    return items;
}
