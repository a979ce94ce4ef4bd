#include "model/template_reference.h"

#include "model/fields.h"

#include <string.h>

#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-"
#define DIGEST_PREFIX "sha256:"

static bool is_made_of(const char *text, const char *characters, size_t min, size_t max)
{
    size_t length = strlen(text);
    return length >= min && length <= max && strspn(text, characters) == length;
}

bool template_name_is_valid(const char *name)
{
    return is_made_of(name, NAME_CHARACTERS, 1, 255) && !g_str_equal(name, ".") &&
           !g_str_equal(name, "..");
}

bool template_tag_is_valid(const char *tag)
{
    return is_made_of(tag, NAME_CHARACTERS, 1, 128) && *tag != '.' && *tag != '-';
}

static bool digest_is_valid(const char *digest)
{
    return g_str_has_prefix(digest, DIGEST_PREFIX) &&
           is_made_of(digest + strlen(DIGEST_PREFIX), "0123456789abcdef", 12, 64);
}

bool template_reference_parse(const char *text, TemplateReference *ret, GError **error)
{
    const char *rest = text + strcspn(text, ":@");
    g_autofree char *name = g_strndup(text, (size_t)(rest - text));
    if (!template_name_is_valid(name))
        return fail_field(error, "template",
                          "a template's name is 1 to 255 letters, digits, dots, dashes and "
                          "underscores");
    if (*rest == ':' && !template_tag_is_valid(rest + 1))
        return fail_field(error, "template",
                          "a tag is 1 to 128 letters, digits, dots, dashes and underscores, and "
                          "starts with no dot or dash");
    if (*rest == '@' && !digest_is_valid(rest + 1))
        return fail_field(error, "template",
                          "a digest is `sha256:` and 12 to 64 lower-case hex digits");

    *ret = (TemplateReference){0};
    g_strlcpy(ret->name, name, sizeof ret->name);
    if (*rest == '@')
        g_strlcpy(ret->digest, rest + 1, sizeof ret->digest);
    else
        g_strlcpy(ret->tag, *rest ? rest + 1 : "latest", sizeof ret->tag);
    return true;
}
