#include "cli/template/logins.h"

#include "base/file.h"
#include "cli/common/usage.h"
#include "model/template/image_reference.h"

#include <stdio.h>
#include <string.h>

#define PASSWORD_BYTES_MAX 65536

static char *username, *chosen_registry;
static gboolean reads_password;

const GOptionEntry login_options[] = {
    OPTION_TEXT("username", 0, &username, "NAME",
                "Log in to the registry (default: as `docker login` did)"),
    OPTION_FLAG("password-stdin", 0, &reads_password,
                "Read that user's password or token from stdin"),
    OPTION_TEXT("registry", 0, &chosen_registry, "HOST",
                "Which registry, if the build uses several"),
    {0},
};

/* From any way of writing a registry, such as https://index.docker.io/v1/. */
static char *registry_name(const char *text)
{
    const char *host = strstr(text, "://") ? strstr(text, "://") + 3 : text;
    g_autofree char *name = g_ascii_strdown(host, (gssize)strcspn(host, "/"));
    return g_strdup(g_str_equal(name, "index." DOCKER_HUB) ? DOCKER_HUB : name);
}

static void set_login(json_t *logins, const char *registry, const char *user, const char *password)
{
    json_object_set_new(logins, registry,
                        json_pack("{s:s, s:o, s:o}", "registry", registry, "username",
                                  json_text(user), "password", json_text(password)));
}

static void add_saved(json_t *logins, const json_t *registries, const char *folder,
                      const char *file)
{
    g_autofree char *path = folder ? path_join(folder, file) : NULL;
    auto_json json_t *config = path ? file_read_json(path, NULL) : NULL;
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach (json_object_get(config, "auths"), key, entry) {
        g_autofree char *registry = registry_name(key);
        const char *base64 = json_get_string(entry, "auth");
        if (!base64 || !json_object_get(registries, registry))
            continue;
        size_t size = 0;
        g_autofree guchar *bytes = g_base64_decode(base64, &size);
        g_autofree char *text = g_strndup((const char *)bytes, size);
        g_auto(GStrv) pair = g_strsplit(text, ":", 2);
        if (g_strv_length(pair) == 2)
            set_login(logins, registry, pair[0], pair[1]);
    }
}

static bool add_given(json_t *logins, json_t *registries, GError **error)
{
    if (!username || !reads_password)
        return fail(error, ERROR_INVALID, "--username and --password-stdin go together");
    if (!chosen_registry && json_object_size(registries) != 1)
        return fail(error, ERROR_INVALID, "say with --registry which registry the password is for");
    g_autofree char *password = g_malloc0(PASSWORD_BYTES_MAX + 1);
    size_t size = fread(password, 1, PASSWORD_BYTES_MAX, stdin);
    while (size > 0 && (password[size - 1] == '\n' || password[size - 1] == '\r'))
        password[--size] = '\0';
    g_autofree char *registry = registry_name(
        chosen_registry ? chosen_registry : json_object_iter_key(json_object_iter(registries)));
    set_login(logins, registry, username, password);
    return true;
}

json_t *logins_for(const GPtrArray *images, GError **error)
{
    auto_json json_t *registries = json_object();
    ImageReference reference;
    for (size_t i = 0; i < images->len; i++)
        if (image_reference_parse(images->pdata[i], &reference, NULL))
            json_object_set(registries, reference.registry, json_true());
    if (chosen_registry) {
        g_autofree char *name = registry_name(chosen_registry);
        json_object_set(registries, name, json_true());
    }
    auto_json json_t *logins = json_object();
    const char *docker_folder = g_getenv("DOCKER_CONFIG");
    add_saved(logins, registries, g_getenv("XDG_RUNTIME_DIR"), "containers/auth.json");
    add_saved(logins, registries, docker_folder ? docker_folder : g_get_home_dir(),
              docker_folder ? "config.json" : ".docker/config.json");
    if ((username || reads_password) && !add_given(logins, registries, error))
        return NULL;
    json_t *list = json_array();
    for (void *at = json_object_iter(logins); at; at = json_object_iter_next(logins, at))
        json_array_append(list, json_object_iter_value(at));
    return list;
}
