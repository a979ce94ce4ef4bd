#include "cli/common/usage.h"
#include "cli/verbs.h"
#include "client/names.h"
#include "model/network/need.h"

#define SECONDS_LENGTH 19 /* of an RFC 3339 time, without the decimals */

static struct {
    gboolean follows, as_json;
    char *kind, *anchor;
} given;

static const char *text_of(const json_t *record, const char *key)
{
    const char *text = json_get_string(record, key);
    return text ? text : "-";
}

static char *describe(const json_t *record)
{
    if (g_str_equal(text_of(record, "kind"), "call")) {
        int64_t status = json_get_int(record, "status");
        g_autofree char *outcome =
            status ? g_strdup_printf("%" PRId64, status) : g_strdup("accepted");
        const char *event = json_get_string(record, "detail");
        return g_strdup_printf("%s %s %s by %s", text_of(record, "method"), text_of(record, "path"),
                               event ? event : outcome, text_of(record, "key_id"));
    }
    const char *host = json_get_string(record, "host");
    g_autofree char *destination =
        need_describe(&(Need){.host = host ? host : json_get_string(record, "address"),
                              .port = (int)json_get_int(record, "port")});
    GString *line = g_string_new(NULL);
    g_string_printf(line, "%s %s %s (%s)", text_of(record, "protocol"), destination,
                    text_of(record, "reason"), text_of(record, "rule"));
    if (json_get_string(record, "path"))
        g_string_append_printf(line, " %s %s", text_of(record, "method"), text_of(record, "path"));
    if (json_get_string(record, "refs"))
        g_string_append_printf(line, " %s", text_of(record, "refs"));
    if (json_get_int(record, "count") > 1)
        g_string_append_printf(line, " x%" PRId64, json_get_int(record, "count"));
    return g_string_free(line, FALSE);
}

static void print_record(const json_t *record)
{
    if (given.as_json) {
        g_autofree char *json = json_dumps(record, JSON_COMPACT | JSON_ENSURE_ASCII);
        output_line(json);
        return;
    }
    g_autofree char *what = describe(record);
    g_autofree char *line =
        g_strdup_printf("%.*sZ  %s  %-6s  %s", SECONDS_LENGTH, text_of(record, "time"),
                        text_of(record, "sandbox_id"), text_of(record, "kind"), what);
    output_line(line);
}

static bool on_event(G_GNUC_UNUSED const char *type, G_GNUC_UNUSED const char *id, const char *data,
                     void *last, GError **error)
{
    auto_json json_t *record = json_parse(data, strlen(data), error);
    if (record) {
        print_record(record);
        *(int64_t *)last = json_get_int(record, "sequence");
    }
    return record && (!ferror(stdout) || fail(error, ERROR_INTERNAL, "cannot write the output"));
}

static bool follow(Client *client, const char *filters, int64_t *last, GError **error)
{
    g_autofree char *path = g_strdup_printf("/v1/audit?after=%" PRId64 "%s", *last, filters);
    g_autoptr(GError) cause = NULL;
    client_read_events(client, (ClientRequest){"GET", path}, on_event, last, &cause);
    if (!cause || client_error_is_passing(cause))
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* A page at a time, since there may be millions. */
static bool catch_up(Client *client, const char *filters, int64_t *last, GError **error)
{
    for (bool has_more = true; has_more && !ferror(stdout);) {
        g_autofree char *path =
            g_strdup_printf("/v1/audit?limit=1000&after=%" PRId64 "%s", *last, filters);
        auto_json json_t *page = client_call(client, "GET", path, NULL, error);
        if (!page)
            return false;
        const json_t *records = json_object_get(page, "data");
        for (size_t i = 0; i < json_array_size(records); i++) {
            print_record(json_array_get(records, i));
            *last = json_get_int(json_array_get(records, i), "sequence");
        }
        has_more = json_get_string(page, "next_cursor") != NULL;
    }
    return true;
}

static bool show(Client *client, const char *name, GError **error)
{
    g_autofree char *id = name ? names_find_sandbox(client, name, error) : NULL;
    if (name && !id)
        return false;
    g_autofree char *by_sandbox = id ? client_path("&sandbox_id=%s", id) : g_strdup("");
    g_autofree char *by_kind = given.kind ? client_path("&kind=%s", given.kind) : NULL;
    g_autofree char *filters = g_strconcat(by_sandbox, by_kind, NULL);
    /* A stream that breaks is taken up by pages, which ride out a restart of the server. */
    for (int64_t last = 0; catch_up(client, filters, &last, error); g_usleep(SECONDS(1)))
        if (!given.follows || !follow(client, filters, &last, error))
            return !given.follows;
    return false;
}

static bool verify(Client *client, GError **error)
{
    g_autofree char *path = given.anchor ? client_path("/v1/audit:verify?anchor=%s", given.anchor)
                                         : g_strdup("/v1/audit:verify");
    auto_json json_t *result = client_call(client, "GET", path, NULL, error);
    if (!result)
        return false;
    g_autofree char *line =
        g_strdup_printf("%" PRId64 " records are intact; anchor %s",
                        json_get_int(result, "record_count"), text_of(result, "anchor"));
    bool is_intact = json_get_bool(result, "intact");
    if (given.as_json)
        output_json(result);
    else if (is_intact)
        output_line(line);
    return is_intact ||
           fail(error, ERROR_CONFLICT, "the audit log is not intact: %s", text_of(result, "fault"));
}

static bool audit(Client *client, char **arguments, GError **error)
{
    bool verifies = g_strcmp0(arguments[0], "verify") == 0;
    if (verifies ? given.follows || given.kind : given.anchor != NULL)
        return fail(error, ERROR_INVALID,
                    "`verify` takes --anchor, and neither --follow nor --kind");
    return verifies ? verify(client, error) : show(client, arguments[0], error);
}

int verb_audit(char **argv)
{
    static const GOptionEntry options[] = {
        OPTION_FLAG("follow", 'f', &given.follows, "Go on printing new records"),
        OPTION_TEXT("kind", 0, &given.kind, "KIND", "Only allow, deny, inject, fail or call"),
        OPTION_FLAG("json", 0, &given.as_json, "Print each record as a line of JSON"),
        OPTION_TEXT("anchor", 0, &given.anchor, "ANCHOR",
                    "With verify: also check for the record that an earlier one printed"),
        {0},
    };
    const Usage usage = {
        "[SANDBOX | verify]",
        "Prints the audit log, oldest first, or checks that nobody has changed it.", 0, 1,
        OPTION_TABLES(options)};
    return usage_run(&usage, argv, audit);
}
