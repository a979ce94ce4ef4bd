#include "model/template/image_reference.h"

#include "model/template/plan.h"
#include "model/template_reference.h"

#include <string.h>

#define NAME_BYTES_MAX 255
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
               is_hub && !strchr(repository, '/') ? "library/" : "", repository);
    tag = tag ? tag : "latest";
    g_strlcpy(ret->version, digest ? digest : tag, sizeof ret->version);
    return true;
}
