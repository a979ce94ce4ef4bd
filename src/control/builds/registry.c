#include "control/builds/registry.h"

#include "control/builds/download.h"
#include "control/builds/settings.h"
#include "model/template/image_reference.h"
#include "model/template/plan.h"

#include <string.h>

#define HUB_ENDPOINT "registry-1.docker.io"
#define PLAIN_PREFIX "http://"
#define TOKEN_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-._~+/=:"
#define MANIFEST_TYPES                                                                             \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "        \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

struct Registry {
    ImageReference image;
    bool is_private, is_plain;
    char *login;         /* as a header's value, or NULL */
    char *authorization; /* what the registry last asked for, or NULL */
    RegistryCheck check;
    void *data;
};

/* Where a body goes: one of `text` and `sink`. */
typedef struct {
    Registry *registry;
    GString *text;
    BlobSink *sink;
    const char *digest;
} Receiver;

static void apply_settings(Registry *registry)
{
    for (char **entry = build_settings.private_registries; entry && *entry; entry++) {
        const char *scheme_end = strstr(*entry, "://");
        if (g_ascii_strcasecmp(scheme_end ? scheme_end + 3 : *entry, registry->image.registry) ==
            0) {
            registry->is_private = true;
            registry->is_plain = g_str_has_prefix(*entry, PLAIN_PREFIX);
        }
    }
}

Registry *registry_new(const char *reference, const json_t *logins, RegistryCheck check, void *data,
                       GError **error)
{
    Registry registry = {.check = check, .data = data};
    if (!image_reference_parse(reference, &registry.image, error))
        return NULL;
    apply_settings(&registry);
    const json_t *login = json_object_get(logins, registry.image.registry);
    if (login) {
        g_autofree char *pair = g_strconcat(json_get_string(login, "username"), ":",
                                            json_get_string(login, "password"), NULL);
        g_autofree char *base64 = g_base64_encode((guchar *)pair, strlen(pair));
        registry.login = g_strconcat("Basic ", base64, NULL);
    }
    return g_memdup2(&registry, sizeof registry);
}

void registry_free(Registry *registry)
{
    if (!registry)
        return;
    g_free(registry->login);
    g_free(registry->authorization);
    g_free(registry);
}

static bool receive(const void *bytes, size_t size, void *data, GError **error)
{
    const Receiver *receiver = data;
    if (!receiver->registry->check(receiver->registry->data, error))
        return false;
    if (receiver->sink)
        return blob_write(receiver->sink, bytes, size, error);
    return g_string_append_len(receiver->text, bytes, (gssize)size)->len <=
               IMAGE_DOCUMENT_BYTES_MAX ||
           fail(error, ERROR_INVALID, "the registry's answer is over %d bytes",
                IMAGE_DOCUMENT_BYTES_MAX);
}

static Download request_for(const char *url, const char *authorization, Receiver *receiver)
{
    return (Download){.url = url,
                      .authorization = authorization,
                      .may_be_private = receiver->registry->is_private,
                      .may_be_plain = receiver->registry->is_plain,
                      .take = receive,
                      .data = receiver};
}

static bool check_status(const Registry *registry, long status, GError **error)
{
    if (status == 401 || status == 403)
        return fail(error, ERROR_FORBIDDEN, "%s",
                    registry->login ? "the registry refuses the credentials, or has no such image"
                                    : "the registry wants credentials, or has no such image");
    if (status == 404)
        return fail(error, ERROR_NOT_FOUND, "the registry has no such image");
    if (status == 429)
        return fail(error, ERROR_RATE_LIMITED, "the registry's limit on pulls has been reached");
    return status == 200 || fail(error, ERROR_UNAVAILABLE, "the registry answered %ld", status);
}

static char *challenge_parameter(const char *challenge, const char *name)
{
    g_autofree char *start = g_strconcat(name, "=\"", NULL);
    const char *value = strcasestr(challenge, start);
    return value ? g_strndup(value + strlen(start), strcspn(value + strlen(start), "\"")) : NULL;
}

static char *token_url(const Registry *registry, const char *challenge)
{
    g_autofree char *realm = challenge_parameter(challenge, "realm");
    g_autofree char *service = challenge_parameter(challenge, "service");
    g_autofree char *escaped = g_uri_escape_string(service ? service : "", NULL, false);
    return realm ? g_strdup_printf("%s%cscope=repository:%s:pull&service=%s", realm,
                                   strchr(realm, '?') ? '&' : '?', registry->image.repository,
                                   escaped)
                 : NULL;
}

static char *fetch_token(Registry *registry, const char *url, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Receiver receiver = {registry, text};
    Download request = request_for(url, registry->login, &receiver);
    if (!download(&request, error) || !check_status(registry, request.status, error))
        return NULL;
    auto_json json_t *reply = json_parse_untrusted(text->str, text->len, NULL);
    const char *token = json_get_string(reply, "token");
    token = token ? token : json_get_string(reply, "access_token");
    if (token && *token && !token[strspn(token, TOKEN_CHARACTERS)])
        return g_strconcat("Bearer ", token, NULL);
    error_set(error, ERROR_PROTOCOL, "the registry's token service gave no token");
    return NULL;
}

static bool authorize(Registry *registry, const char *challenge, GError **error)
{
    bool wants_token = g_ascii_strncasecmp(challenge, "Bearer ", 7) == 0;
    g_autofree char *url = wants_token ? token_url(registry, challenge) : NULL;
    g_free(registry->authorization);
    registry->authorization = url ? fetch_token(registry, url, error) : g_strdup(registry->login);
    return registry->authorization || (!url && check_status(registry, 401, error));
}

static bool get(const char *collection, Receiver *receiver, GError **error)
{
    Registry *registry = receiver->registry;
    const char *host = registry->image.registry;
    g_autofree char *url =
        g_strdup_printf("%s://%s/v2/%s/%s/%s", registry->is_plain ? "http" : "https",
                        g_str_equal(host, DOCKER_HUB) ? HUB_ENDPOINT : host,
                        registry->image.repository, collection, receiver->digest);
    for (bool is_retry = false;; is_retry = true) {
        Download request = request_for(url, registry->authorization, receiver);
        request.accept = g_str_equal(collection, "manifests") ? MANIFEST_TYPES : NULL;
        if (!download(&request, error))
            return false;
        if (request.status != 401 || is_retry || !*request.challenge)
            return check_status(registry, request.status, error);
        if (!authorize(registry, request.challenge, error))
            return false;
    }
}

/* `version` is a tag, or a digest that the bytes must have. */
static json_t *get_document(Registry *registry, const char *collection, const char *version,
                            GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    if (!get(collection, &(Receiver){registry, text, .digest = version}, error))
        return NULL;
    g_autofree char *digest = content_digest_of(text->str, text->len);
    if (!content_digest_is_valid(version) || g_str_equal(digest, version))
        return json_parse_untrusted(text->str, text->len, error);
    error_set(error, ERROR_PROTOCOL, "the bytes of %s have another digest, %s", version, digest);
    return NULL;
}

static json_t *get_manifest(const char *version, void *registry, GError **error)
{
    return get_document(registry, "manifests", version, error);
}

json_t *registry_read_image(Registry *registry, ImageManifest *ret, GError **error)
{
    auto_json json_t *document = get_manifest(registry->image.version, registry, error);
    return document && image_manifest_resolve(document, get_manifest, registry, ret, error)
               ? get_document(registry, "blobs", ret->config_digest, error)
               : NULL;
}

static bool stream_layer(BlobSink *sink, void *data, GError **error)
{
    Receiver *receiver = data;
    receiver->sink = sink;
    return get("blobs", receiver, error);
}

json_t *registry_pull_layer(Registry *registry, const CacheUser *user, const char *digest,
                            GError **error)
{
    return blob_store(user, digest, stream_layer, &(Receiver){registry, .digest = digest}, error);
}
