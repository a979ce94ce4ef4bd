#include "cli/template/logins.h"

#include "cli/common/usage.h"
#include "client/template/logins.h"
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

static bool add_given(json_t *logins, json_t *registries, GError **error)
{
    if (!username || !reads_password)
        return fail(error, ERROR_INVALID, "--username and --password-stdin go together");
    if (!chosen_registry && json_object_size(registries) != 1)
        return fail(error, ERROR_INVALID, "say with --registry which registry the password is for");
    static char password[PASSWORD_BYTES_MAX + 1]; /* a second request finds stdin at its end */
    size_t size = fread(password, 1, PASSWORD_BYTES_MAX, stdin);
    while (size > 0 && (password[size - 1] == '\n' || password[size - 1] == '\r'))
        password[--size] = '\0';
    g_autofree char *registry = image_registry_name(
        chosen_registry ? chosen_registry : json_object_iter_key(json_object_iter(registries)));
    json_object_set_new(logins, registry, login_new(registry, username, password));
    return true;
}

json_t *logins_for(const GPtrArray *images, GError **error)
{
    auto_json json_t *registries = logins_registries_of(images);
    if (chosen_registry) {
        g_autofree char *name = image_registry_name(chosen_registry);
        json_object_set(registries, name, json_true());
    }
    auto_json json_t *logins = json_object();
    logins_add_saved(logins, registries);
    if ((username || reads_password) && !add_given(logins, registries, error))
        return NULL;
    return logins_to_list(logins);
}
