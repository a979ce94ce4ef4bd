#include "model/duration.h"

#include <string.h>

#define DIGITS "0123456789"
#define PART_DIGITS_MAX 9
/* From here on seconds need more digits than that. */
#define WHOLE_HOURS_FROM SECONDS(1000000000)

static int64_t seconds_in_unit(const char *unit)
{
    if (g_str_equal(unit, "s"))
        return 1;
    if (g_str_equal(unit, "m"))
        return 60;
    if (g_str_equal(unit, "h"))
        return 3600;
    return g_str_equal(unit, "d") ? 86400 : 0;
}

static int64_t whole_hours(int64_t duration)
{
    return (duration + HOURS(1) - 1) / HOURS(1);
}

bool duration_parse(const char *text, int64_t *ret, GError **error)
{
    size_t whole_digits = strspn(text, DIGITS);
    bool has_point = text[whole_digits] == '.';
    const char *fraction = text + whole_digits + has_point;
    size_t fraction_digits = strspn(fraction, DIGITS);
    int64_t unit = seconds_in_unit(fraction + fraction_digits);
    if (!unit || whole_digits == 0 || whole_digits > PART_DIGITS_MAX ||
        has_point != (fraction_digits > 0) || fraction_digits > PART_DIGITS_MAX)
        return fail(error, ERROR_INVALID,
                    "a duration is one number and one of s, m, h or d, such as 30s or 1.5m");

    int64_t billionths = 0;
    for (size_t i = 0; i < PART_DIGITS_MAX; i++)
        billionths = billionths * 10 + (i < fraction_digits ? fraction[i] - '0' : 0);
    int64_t seconds = MIN(g_ascii_strtoll(text, NULL, 10) * unit, DURATION_MAX / SECONDS(1));
    int64_t duration = MIN(SECONDS(seconds) + (billionths * unit + 999) / 1000, DURATION_MAX);
    if (duration == 0)
        return fail(error, ERROR_INVALID, "a duration must be more than zero");
    *ret = duration < WHOLE_HOURS_FROM ? duration : HOURS(whole_hours(duration));
    return true;
}

bool duration_read(const json_t *object, const char *key, JsonNeed need, int64_t *ret,
                   GError **error)
{
    const char *text = NULL;
    return json_read_string(object, key, need, &text, error) &&
           (!text || duration_parse(text, ret, error) || fail_prefix(error, "`%s`", key));
}

char *duration_format(int64_t duration)
{
    if (duration >= WHOLE_HOURS_FROM)
        return g_strdup_printf("%" PRId64 "h", whole_hours(duration));
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" PRId64 ".%06" PRId64, duration / SECONDS(1), duration % SECONDS(1));
    while (text->str[text->len - 1] == '0')
        g_string_truncate(text, text->len - 1);
    if (text->str[text->len - 1] == '.')
        g_string_truncate(text, text->len - 1);
    return g_string_free(g_string_append_c(text, 's'), FALSE);
}
