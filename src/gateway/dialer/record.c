#include "gateway/dialer/record.h"

#include "base/clock.h"

#define LINE_MAX_SIZE 16384
#define TEXT_MAX_SIZE 1024
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_one_of(const json_t *record, const char *key, const char *const *choices)
{
    const char *value = json_get_string(record, key);
    return value && g_strv_contains(choices, value);
}

static bool is_within(const json_t *record, const char *key, int64_t max)
{
    int64_t value = json_get_int(record, key);
    return value > 0 && value <= max;
}

static bool has_fit_members(json_t *record)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (record, key, value) {
        bool is_text =
            g_strv_contains(NAMES("kind", "protocol", "rule", "reason", "host", "address", "detail",
                                  "method", "path", "action", "refs", "credential_reference_id"),
                            key);
        if (is_text ? !json_is_string(value) || json_string_length(value) > TEXT_MAX_SIZE
                    : !g_strv_contains(NAMES("time", "count", "port"), key))
            return false;
    }
    return true;
}

static bool is_well_formed(json_t *record)
{
    return has_fit_members(record) &&
           is_one_of(record, "kind", NAMES("allow", "deny", "inject", "fail")) &&
           is_one_of(record, "protocol", NAMES("dns", "tcp", "udp", "tls", "http", "https")) &&
           json_get_string(record, "rule") && json_get_string(record, "reason") &&
           is_within(record, "time", clock_now() + HOURS(24 * 365)) &&
           is_within(record, "count", INT32_MAX) &&
           (!json_object_get(record, "port") || is_within(record, "port", UINT16_MAX));
}

json_t *record_from_line(const char *line, size_t size, const char *record_id,
                         const char *sandbox_id)
{
    json_t *record = size <= LINE_MAX_SIZE ? json_parse(line, size, NULL) : NULL;
    if (!is_well_formed(record)) {
        json_decref(record);
        record = json_pack("{s:I, s:i, s:s, s:s, s:s, s:s}", "time", (json_int_t)clock_now(),
                           "count", 1, "kind", "fail", "protocol", "tcp", "rule", "platform",
                           "reason", "damaged_record");
    }
    json_object_set_new(record, "record_id", json_string(record_id));
    json_object_set_new(record, "sandbox_id", json_string(sandbox_id));
    return record;
}
