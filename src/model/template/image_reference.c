#include "model/template/image_reference.h"

#include "model/template/plan.h"

#include <string.h>

#define NAME_BYTES_MAX 255
#define LIBRARY "library/"
#define HOST_FORM "^([a-z0-9][a-z0-9.-]*|\\[[0-9a-f:]+\\])(:[0-9]{1,5})?\\z"
#define COMPONENT "[a-z0-9]++(?:(?:\\.|__?|-++)[a-z0-9]++)*+"
#define REPOSITORY_FORM "^" COMPONENT "(?:/" COMPONENT ")*+\\z"

/* Ends `text` at `separator`, if that is not NULL, and returns what follows. */
static const char *cut(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return separator + 1;
}

static bool starts_with_host(const char *name)
{
    size_t length = strcspn(name, "/");
    return name[length] && (strcspn(name, ".:") < length || g_str_has_prefix(name, "localhost/"));
}

bool image_reference_parse(const char *text, ImageReference *ret, GError **error)
{
    g_autofree char *copy = g_strdup(text + (g_str_has_prefix(text, "docker://") ? 9 : 0));
    const char *digest = cut(strchr(copy, '@'));
    char *last_slash = strrchr(copy, '/');
    const char *tag = cut(strchr(last_slash ? last_slash : copy, ':'));
    bool fits = strlen(copy) <= NAME_BYTES_MAX && g_str_is_ascii(copy);
    const char *repository = starts_with_host(copy) ? cut(strchr(copy, '/')) : copy;
    g_autofree char *host = g_ascii_strdown(repository == copy ? DOCKER_HUB : copy, -1);
    if (!fits || !g_regex_match_simple(HOST_FORM, host, 0, 0) ||
        !g_regex_match_simple(REPOSITORY_FORM, repository, 0, 0) ||
        (tag && !template_tag_is_valid(tag)) || (digest && !content_digest_is_valid(digest)))
        return fail(error, ERROR_INVALID,
                    "`%.300s` is not an image reference: [host[:port]/]repository[:tag][@digest], "
                    "with the repository in lower case",
                    text);

    bool is_hub = g_str_equal(host, DOCKER_HUB) || g_str_equal(host, "index." DOCKER_HUB);
    g_strlcpy(ret->registry, is_hub ? DOCKER_HUB : host, sizeof ret->registry);
    g_snprintf(ret->repository, sizeof ret->repository, "%s%s",
               is_hub && !strchr(repository, '/') ? LIBRARY : "", repository);
    tag = tag ? tag : "latest";
    g_strlcpy(ret->version, digest ? digest : tag, sizeof ret->version);
    return true;
}

char *image_registry_name(const char *text)
{
    const char *host = strstr(text, "://") ? strstr(text, "://") + 3 : text;
    g_autofree char *name = g_ascii_strdown(host, (gssize)strcspn(host, "/"));
    return g_strdup(g_str_equal(name, "index." DOCKER_HUB) ? DOCKER_HUB : name);
}

bool image_reference_to_template(const ImageReference *image, TemplateReference *ret,
                                 GError **error)
{
    g_autoptr(GString) name = g_string_new(image->repository);
    if (!g_str_equal(image->registry, DOCKER_HUB) || starts_with_host(name->str))
        g_string_prepend(g_string_prepend_c(name, '/'), image->registry);
    else if (g_str_has_prefix(name->str, LIBRARY) && !strchr(name->str + strlen(LIBRARY), '/'))
        g_string_erase(name, 0, strlen(LIBRARY));
    g_string_replace(name, ":", ".-", 0);
    g_string_replace(name, "/", "..", 0);
    g_autofree char *tag = g_strdelimit(g_strdup(image->version), ":", '-');
    g_string_append_printf(name, ":%s", tag);
    return template_reference_parse(name->str, ret, error);
}

char *image_name_of_template(const TemplateReference *template)
{
    g_autoptr(GString) name = g_string_new(template->name);
    g_string_replace(name, "..", "/", 0);
    g_string_replace(name, ".-", ":", 0);
    g_autofree char *digest = g_strdelimit(g_strdup(template->tag), "-", ':');
    if (content_digest_is_valid(digest))
        g_string_append_printf(name, "@%s", digest);
    else
        g_string_append_printf(name, ":%s", template->tag);
    ImageReference image;
    return image_reference_parse(name->str, &image, NULL) ? g_strdup(name->str) : NULL;
}
