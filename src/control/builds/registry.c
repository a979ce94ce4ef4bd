#include "control/builds/registry.h"

#include "base/clock.h"
#include "base/tool.h"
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

#define RETRIES_MAX 5      /* in a row that bring no byte */
#define RETRIES_IN_ALL 100 /* of one request */
#define FIRST_PAUSE MILLISECONDS(500)
#define PAUSE_MINUTES_MAX 4 /* a worker waits 5 for the next piece of a layer */

/* A registry, or a mirror of it. */
typedef struct {
    char *origin;     /* scheme, host and port; NULL if there is no such source */
    char *repository; /* NULL to ask only whether the login is good */
    bool is_private;
    char *login;         /* as a header's value, or NULL */
    char *authorization; /* what it last asked for, or NULL */
    bool has_answered;
} Source;

struct Registry {
    ImageReference image;
    Source mirror, upstream;
    RegistryPause pause;
    void *data;
};

/* One thing to fetch, over all attempts. Its body goes to one of `text` and `sink`. */
typedef struct {
    Registry *registry;
    GString *text;
    BlobSink *sink;
    const char *collection, *version;
    int64_t sunk_size;
    bool is_abandoned; /* for a cause on our side */
    /* Of the last attempt. */
    bool is_passing;
    int64_t retry_after;
} Receiver;

static char *basic_login(const char *pair)
{
    g_autofree char *base64 = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Basic ", base64, NULL);
}

static Source upstream_of(const ImageReference *image, const json_t *logins)
{
    Source source = {.repository = g_strdup(image->repository)};
    bool is_plain = false;
    for (char **entry = build_settings.private_registries; entry && *entry; entry++) {
        const char *scheme_end = strstr(*entry, "://");
        if (g_ascii_strcasecmp(scheme_end ? scheme_end + 3 : *entry, image->registry) == 0) {
            source.is_private = true;
            is_plain = g_str_has_prefix(*entry, PLAIN_PREFIX);
        }
    }
    source.origin = g_strconcat(
        is_plain ? PLAIN_PREFIX : "https://",
        g_str_equal(image->registry, DOCKER_HUB) ? HUB_ENDPOINT : image->registry, NULL);
    const json_t *login = json_object_get(logins, image->registry);
    if (login) {
        g_autofree char *pair = g_strconcat(json_get_string(login, "username"), ":",
                                            json_get_string(login, "password"), NULL);
        source.login = basic_login(pair);
    }
    return source;
}

/* Of [REGISTRY=]URL. */
static GUri *parse_mirror(const char *entry, char **ret_registry)
{
    size_t length = strcspn(entry, "=/");
    bool has_name = entry[length] == '=';
    g_autofree char *name = has_name ? g_strndup(entry, length) : g_strdup(DOCKER_HUB);
    *ret_registry = image_registry_name(name);
    g_autoptr(GUri) uri =
        g_uri_parse(entry + (has_name ? length + 1 : 0), G_URI_FLAGS_ENCODED_PATH, NULL);
    bool is_web = uri && g_strv_contains(ARGV("http", "https"), g_uri_get_scheme(uri));
    return is_web && g_uri_get_host(uri) && *g_uri_get_host(uri) && !g_uri_get_query(uri)
               ? g_steal_pointer(&uri)
               : NULL;
}

bool registry_check_settings(GError **error)
{
    for (char **entry = build_settings.mirrors; entry && *entry; entry++) {
        g_autofree char *registry = NULL;
        g_autoptr(GUri) uri = parse_mirror(*entry, &registry);
        if (!uri)
            return fail(error, ERROR_INVALID,
                        "`registry-mirror` takes a URL, such as https://mirror.example.com or "
                        "ghcr.io=https://mirror.example.com/ghcr");
    }
    return true;
}

/* A client's login is for the registry alone; a mirror has only that of its URL. */
static Source mirror_of(const ImageReference *image)
{
    for (char **entry = build_settings.mirrors; entry && *entry; entry++) {
        g_autofree char *registry = NULL;
        g_autoptr(GUri) uri = parse_mirror(*entry, &registry);
        if (!uri || !g_str_equal(registry, image->registry))
            continue;
        const char *path = g_uri_get_path(uri);
        return (Source){
            .origin = g_uri_join(G_URI_FLAGS_NONE, g_uri_get_scheme(uri), NULL, g_uri_get_host(uri),
                                 g_uri_get_port(uri), "", NULL, NULL),
            .repository = g_build_path("/", path + strspn(path, "/"), image->repository, NULL),
            .is_private = true,
            .login = g_uri_get_userinfo(uri) ? basic_login(g_uri_get_userinfo(uri)) : NULL,
        };
    }
    return (Source){0};
}

Registry *registry_new(const char *reference, const json_t *logins, RegistryPause pause, void *data,
                       GError **error)
{
    Registry registry = {.pause = pause, .data = data};
    if (!image_reference_parse(reference, &registry.image, error))
        return NULL;
    registry.mirror = mirror_of(&registry.image);
    registry.upstream = upstream_of(&registry.image, logins);
    return g_memdup2(&registry, sizeof registry);
}

static Source source_copy(const Source *source)
{
    return (Source){
        g_strdup(source->origin), g_strdup(source->repository),    source->is_private,
        g_strdup(source->login),  g_strdup(source->authorization), source->has_answered};
}

Registry *registry_copy(const Registry *registry)
{
    Registry *copy = g_memdup2(registry, sizeof *registry);
    copy->mirror = source_copy(&registry->mirror);
    copy->upstream = source_copy(&registry->upstream);
    return copy;
}

static void source_clear(Source *source)
{
    g_free(source->origin);
    g_free(source->repository);
    g_free(source->login);
    g_free(source->authorization);
    *source = (Source){0};
}

void registry_free(Registry *registry)
{
    if (!registry)
        return;
    source_clear(&registry->mirror);
    source_clear(&registry->upstream);
    g_free(registry);
}

static bool receive(const void *bytes, size_t size, void *data, GError **error)
{
    Receiver *receiver = data;
    const Registry *registry = receiver->registry;
    receiver->is_abandoned = !registry->pause(0, NULL, registry->data, error) ||
                             (receiver->sink && !blob_write(receiver->sink, bytes, size, error));
    if (receiver->is_abandoned)
        return false;
    if (receiver->sink) {
        receiver->sunk_size += (int64_t)size;
        return true;
    }
    return g_string_append_len(receiver->text, bytes, (gssize)size)->len <=
               IMAGE_DOCUMENT_BYTES_MAX ||
           fail(error, ERROR_INVALID, "the registry's answer is over %d bytes",
                IMAGE_DOCUMENT_BYTES_MAX);
}

/* Fills in the rest of `request`. */
static bool send_request(Source *source, Download *request, Receiver *receiver, GError **error)
{
    request->may_be_private = source->is_private;
    request->may_be_plain = g_str_has_prefix(source->origin, PLAIN_PREFIX);
    request->offset = receiver->sunk_size;
    request->take = receive;
    request->data = receiver;
    if (receiver->text)
        g_string_truncate(receiver->text, 0);
    bool is_answered = download(request, error);
    long status = request->status;
    source->has_answered |= is_answered;
    receiver->retry_after = request->retry_after;
    /* A registry that has never answered is more likely misspelled than briefly down. */
    receiver->is_passing = is_answered
                               ? status == 429 || status == 500 || (status >= 502 && status <= 504)
                               : request->is_passing && (source->has_answered || status);
    return is_answered;
}

static bool check_status(const Source *source, long status, GError **error)
{
    if (status == 401 || status == 403)
        return fail(error, ERROR_FORBIDDEN, "%s",
                    source->login ? "the registry refuses the credentials, or has no such image"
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

static char *token_url(const Source *source, const char *challenge)
{
    g_autofree char *realm = challenge_parameter(challenge, "realm");
    g_autofree char *service = challenge_parameter(challenge, "service");
    g_autofree char *escaped = g_uri_escape_string(service ? service : "", NULL, false);
    g_autofree char *scope = source->repository
                                 ? g_strdup_printf("scope=repository:%s:pull&", source->repository)
                                 : NULL;
    return realm ? g_strdup_printf("%s%c%sservice=%s", realm, strchr(realm, '?') ? '&' : '?',
                                   scope ?: "", escaped)
                 : NULL;
}

static char *fetch_token(Source *source, const char *url, Receiver *wanted, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Receiver receiver = {wanted->registry, text};
    Download request = {url, .authorization = source->login};
    bool is_answered = send_request(source, &request, &receiver, error);
    wanted->is_abandoned = receiver.is_abandoned;
    wanted->is_passing = receiver.is_passing;
    wanted->retry_after = receiver.retry_after;
    if (!is_answered || !check_status(source, request.status, error))
        return NULL;
    auto_json json_t *reply = json_parse_untrusted(text->str, text->len, NULL);
    const char *token = json_get_string(reply, "token");
    token = token ? token : json_get_string(reply, "access_token");
    if (token && *token && !token[strspn(token, TOKEN_CHARACTERS)])
        return g_strconcat("Bearer ", token, NULL);
    error_set(error, ERROR_PROTOCOL, "the registry's token service gave no token");
    return NULL;
}

static bool authorize(Source *source, const char *challenge, Receiver *receiver, GError **error)
{
    bool wants_token = g_ascii_strncasecmp(challenge, "Bearer ", 7) == 0;
    g_autofree char *url = wants_token ? token_url(source, challenge) : NULL;
    g_free(source->authorization);
    source->authorization =
        url ? fetch_token(source, url, receiver, error) : g_strdup(source->login);
    return source->authorization || (!url && check_status(source, 401, error));
}

static bool attempt(Source *source, Receiver *receiver, GError **error)
{
    g_autofree char *path =
        g_strjoin("/", source->repository, receiver->collection, receiver->version, NULL);
    g_autofree char *url = g_strconcat(source->origin, "/v2/", path, NULL);
    const char *accept = g_strcmp0(receiver->collection, "manifests") == 0 ? MANIFEST_TYPES : NULL;
    for (bool is_second = false;; is_second = true) {
        Download request = {url, accept, source->authorization};
        if (!send_request(source, &request, receiver, error))
            return false;
        if (request.status != 401 || is_second || !*request.challenge)
            return check_status(source, request.status, error);
        if (!authorize(source, request.challenge, receiver, error))
            return false;
    }
}

static bool pause_before_retry(const Receiver *receiver, int failures, const GError *cause,
                               GError **error)
{
    int64_t duration = MAX(receiver->retry_after, FIRST_PAUSE << failures);
    if (duration > MINUTES(PAUSE_MINUTES_MAX))
        return fail(error, error_code(cause), "%s; it asks for a wait of %" PRId64 " minutes",
                    cause->message, duration / MINUTES(1));
    g_autofree char *note = g_strdup_printf("%s; trying again in %.1f s", cause->message,
                                            (double)duration / SECONDS(1));
    return receiver->registry->pause(duration, note, receiver->registry->data, error);
}

static bool get(Receiver *receiver, GError **error)
{
    Registry *registry = receiver->registry;
    for (int count = 0, failures = 0;; count++) {
        Source *source = registry->mirror.origin ? &registry->mirror : &registry->upstream;
        int64_t before = receiver->sunk_size;
        g_autoptr(GError) cause = NULL;
        if (attempt(source, receiver, &cause))
            return true;
        bool has_advanced = receiver->sunk_size > before;
        failures = has_advanced ? 0 : failures;
        bool may_retry = receiver->is_passing && failures < RETRIES_MAX && count < RETRIES_IN_ALL;
        if (source == &registry->mirror && !receiver->is_abandoned &&
            !(may_retry && has_advanced)) {
            source_clear(source);
            g_autofree char *note = g_strconcat("passing over the mirror: ", cause->message, NULL);
            if (!registry->pause(0, note, registry->data, error))
                return false;
        } else if (!may_retry) {
            g_propagate_error(error, g_steal_pointer(&cause));
            return false;
        } else if (!pause_before_retry(receiver, failures++, cause, error)) {
            return false;
        }
    }
}

static bool check_deadline(G_GNUC_UNUSED int64_t duration, G_GNUC_UNUSED const char *note,
                           void *deadline, GError **error)
{
    return deadline_poll_ms(*(Deadline *)deadline) != 0 ||
           fail(error, ERROR_TIMEOUT, "the registry took over a minute");
}

bool registry_check_login(const char *name, const json_t *logins, bool *ret_is_valid,
                          GError **error)
{
    g_autofree char *reference = g_strconcat(name, "/any", NULL);
    Deadline deadline = deadline_in(MINUTES(1));
    g_autoptr(Registry) registry = registry_new(reference, logins, check_deadline, &deadline, NULL);
    if (!registry || !g_str_equal(registry->image.registry, name))
        return fail(error, ERROR_INVALID, "`%.300s` is not a registry's HOST[:PORT]", name);
    g_clear_pointer(&registry->upstream.repository, g_free);
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GError) cause = NULL;
    *ret_is_valid = attempt(&registry->upstream, &(Receiver){registry, text}, &cause);
    return *ret_is_valid || (error_is(cause, ERROR_FORBIDDEN) && registry->upstream.has_answered) ||
           fail(error, ERROR_PRECONDITION, "cannot ask %s: %s", name, cause->message);
}

/* `version` is a tag, or a digest that the bytes must have. */
static json_t *get_document(Registry *registry, const char *collection, const char *version,
                            GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    if (!get(&(Receiver){registry, text, NULL, collection, version}, error))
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
    return get(receiver, error);
}

json_t *registry_pull_layer(Registry *registry, const CacheUser *user, const char *digest,
                            GError **error)
{
    return blob_store_passing(user, digest, stream_layer,
                              &(Receiver){registry, .collection = "blobs", digest}, error);
}
