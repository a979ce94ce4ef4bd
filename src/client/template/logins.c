#include "client/template/logins.h"

#include "base/file.h"
#include "base/tool.h"
#include "model/template/image_reference.h"

#include <string.h>

#define HUB_LOGIN_ADDRESS "https://index.docker.io/v1/"

json_t *login_new(const char *registry, const char *username, const char *password)
{
    return json_pack("{s:o, s:o, s:o}", "registry", json_text(registry), "username",
                     json_text(username), "password", json_text(password));
}

json_t *login_from_docker(const char *registry, const json_t *auth)
{
    size_t size = 0;
    g_autofree guchar *bytes = g_base64_decode(json_get_string(auth, "auth") ?: "", &size);
    g_autofree char *text = g_strndup(size ? (const char *)bytes : "", size);
    g_auto(GStrv) pair = g_strsplit(text, ":", 2);
    bool has_pair = g_strv_length(pair) == 2;
    const char *username = has_pair ? pair[0] : json_get_string(auth, "username");
    const char *password = has_pair ? pair[1] : json_get_string(auth, "password");
    if (!password || !*password)
        password = json_get_string(auth, "identitytoken");
    return password && *password ? login_new(registry, username ?: "", password) : NULL;
}

json_t *logins_registries_of(const GPtrArray *images)
{
    json_t *registries = json_object();
    ImageReference reference;
    for (size_t i = 0; i < images->len; i++)
        if (image_reference_parse(images->pdata[i], &reference, NULL))
            json_object_set(registries, reference.registry, json_true());
    return registries;
}

void logins_add_auths(json_t *logins, const json_t *registries, json_t *auths)
{
    const char *key = NULL;
    json_t *auth = NULL;
    json_object_foreach (auths, key, auth) {
        g_autofree char *registry = image_registry_name(key);
        if (json_object_get(registries, registry))
            json_object_set_new(logins, registry, login_from_docker(registry, auth));
    }
}

/* NULL if the helper has none for the registry, as for most public images, or cannot run. */
static json_t *ask_helper(const char *helper, const char *registry)
{
    g_autofree char *program = g_strconcat("docker-credential-", helper, NULL);
    const char *address = g_str_equal(registry, DOCKER_HUB) ? HUB_LOGIN_ADDRESS : registry;
    g_autofree char *text = NULL;
    if (strchr(helper, '/') ||
        !tool_run(ARGV("sh", "-c", "printf %s \"$1\" | \"$0\" get", program, address), NULL, &text,
                  NULL))
        return NULL;
    auto_json json_t *reply = json_parse(text, strlen(text), NULL);
    const char *username = json_get_string(reply, "Username");
    const char *secret = json_get_string(reply, "Secret");
    return username && secret && *secret ? login_new(registry, username, secret) : NULL;
}

static void add_from_file(json_t *logins, json_t *registries, const char *folder, const char *file)
{
    g_autofree char *path = folder ? path_join(folder, file) : NULL;
    auto_json json_t *config = path ? file_read_json(path, NULL) : NULL;
    logins_add_auths(logins, registries, json_object_get(config, "auths"));
    for (void *at = json_object_iter(registries); at; at = json_object_iter_next(registries, at)) {
        const char *registry = json_object_iter_key(at);
        const char *helper = json_get_string(json_object_get(config, "credHelpers"), registry);
        helper = helper ?: json_get_string(config, "credsStore");
        if (helper && *helper)
            json_object_set_new(logins, registry, ask_helper(helper, registry));
    }
}

void logins_add_saved(json_t *logins, json_t *registries)
{
    const char *docker_folder = g_getenv("DOCKER_CONFIG");
    add_from_file(logins, registries, g_getenv("XDG_RUNTIME_DIR"), "containers/auth.json");
    add_from_file(logins, registries, docker_folder ?: g_get_home_dir(),
                  docker_folder ? "config.json" : ".docker/config.json");
}

json_t *logins_to_list(json_t *logins)
{
    json_t *list = json_array();
    for (void *at = json_object_iter(logins); at; at = json_object_iter_next(logins, at))
        json_array_append(list, json_object_iter_value(at));
    return list;
}
