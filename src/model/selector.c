#include "model/selector.h"

#include "model/fields.h"

#include <string.h>

/* Moves *at to the first unescaped one of `ends`, or to the end. NULL if an escape is cut short. */
static char *read_word(const char **at, const char *ends)
{
    g_autoptr(GString) word = g_string_new(NULL);
    for (; **at && !strchr(ends, **at); (*at)++) {
        if (**at == '\\' && !*++*at)
            return NULL;
        g_string_append_c(word, **at);
    }
    return g_string_free(g_steal_pointer(&word), false);
}

static bool read_label(const char **at, json_t *selector, GError **error)
{
    g_autofree char *key = read_word(at, "=,");
    g_autofree char *value = NULL;
    if (key && *key && **at == '=') {
        (*at)++;
        value = read_word(at, ",");
    }
    if (value && json_object_get(selector, key))
        return fail_field(error, "label", "the label `%.128s` is given twice", key);
    return (value && json_object_set_new(selector, key, json_string(value)) == 0) ||
           fail_field(error, "label", "`label` must be KEY=VALUE[,KEY=VALUE...], in UTF-8");
}

json_t *selector_parse(const char *text, GError **error)
{
    auto_json json_t *selector = json_object();
    do {
        if (!read_label(&text, selector, error))
            return NULL;
    } while (*text++);
    return selector_check(selector, error) ? g_steal_pointer(&selector) : NULL;
}

static char *text_of(const json_t *value)
{
    return json_is_string(value) ? g_strdup(json_string_value(value))
                                 : json_dumps(value, JSON_ENCODE_ANY);
}

static void append_word(GString *text, const char *word)
{
    for (; *word; word++) {
        if (strchr("\\=,", *word))
            g_string_append_c(text, '\\');
        g_string_append_c(text, *word);
    }
}

char *selector_format(const json_t *selector)
{
    GString *text = g_string_new(NULL);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)selector, key, value) {
        g_autofree char *word = text_of(value);
        g_string_append(text, text->len > 0 ? "," : "");
        append_word(text, key);
        g_string_append_c(text, '=');
        append_word(text, word);
    }
    return g_string_free(text, false);
}

bool selector_check(const json_t *selector, GError **error)
{
    if (json_object_size(selector) == 0 || json_object_get(selector, ""))
        return fail_field(error, "labels", "a selector needs at least one label, each with a key");
    return fields_check_metadata(selector, error) || fail_prefix(error, "the selector");
}

bool selector_matches(const json_t *selector, const json_t *metadata)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)selector, key, value) {
        g_autofree char *wanted = text_of(value);
        g_autofree char *found = text_of(json_object_get(metadata, key));
        if (g_strcmp0(wanted, found) != 0)
            return false;
    }
    return json_object_size(selector) > 0;
}

const char *selector_plain_word(const json_t *selector)
{
    const char *longest = "";
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)selector, key, value) {
        const char *word = json_string_value(value);
        if (word && !word[strspn(word, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.")] &&
            strlen(word) > strlen(longest))
            longest = word;
    }
    return longest;
}
