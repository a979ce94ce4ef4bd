#include "cli/common/denials.h"

#include "cli/common/output.h"
#include "model/network/destination.h"

#define SHOWN_MAX 20

char *denials_destination_of(const json_t *record)
{
    const char *host = json_get_string(record, "host");
    if (!host)
        host = json_get_string(record, "address");
    int64_t port = json_get_int(record, "port");
    if (!host || !port)
        return g_strdup(host ? host : "-");
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%" PRId64 : "%s:%" PRId64, host, port);
}

/* The guest chose the name, and the user may paste the option into a shell: so it is one plain
 * name or address, or there is none. */
static char *remedy_for(const json_t *record)
{
    if (g_strcmp0(json_get_string(record, "reason"), "not_allowed") != 0)
        return NULL;
    auto_json json_t *needed = json_copy((json_t *)record);
    /* No rule for a name covers UDP. */
    if (g_strcmp0(json_get_string(record, "protocol"), "udp") == 0)
        json_object_del(needed, "host");
    g_autofree char *text = denials_destination_of(needed);
    g_autoptr(Destination) destination = destination_from_text(text, NULL);
    if (!destination || destination->kind == DESTINATION_WILDCARD ||
        destination->kind == DESTINATION_CIDR)
        return NULL;
    if (destination->pattern && destination->port_count && port_is_web(destination->ports[0]))
        destination->port_count = 0;
    return destination_to_text(destination);
}

static char *describe(const json_t *record)
{
    g_autofree char *destination = denials_destination_of(record);
    g_autofree char *remedy = remedy_for(record);
    if (remedy)
        return g_strdup_printf("  %s: allow it with --allow %s", destination, remedy);
    const char *detail = json_get_string(record, "detail");
    const char *reason = json_get_string(record, "reason");
    return g_strdup_printf("  %s: %s", destination, detail ? detail : (reason ? reason : "denied"));
}

void denials_report(Client *client, const char *sandbox_id)
{
    g_autofree char *path = client_path("/v1/audit?sandbox_id=%s&kind=deny&limit=1000", sandbox_id);
    auto_json json_t *page = client_call(client, "GET", path, NULL, NULL);
    const json_t *records = json_object_get(page, "data");
    auto_json json_t *shown = json_object();
    if (json_array_size(records) > 0)
        output_note("the sandbox's network policy denied:");
    for (size_t i = 0; i < json_array_size(records); i++) {
        g_autofree char *line = describe(json_array_get(records, i));
        if (json_object_get(shown, line))
            continue;
        if (json_object_size(shown) == SHOWN_MAX) {
            output_note("  and more; see `space audit %s`", sandbox_id);
            return;
        }
        json_object_set(shown, line, json_true());
        output_note("%s", line);
    }
}
