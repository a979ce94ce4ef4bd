#include "client/endpoint.h"

#include "base/config.h"
#include "base/file.h"
#include "http/head.h"

#include <errno.h>
#include <unistd.h>

#define DEFAULT_STATE_DIR "/var/lib/space"
#define MAX_FILE_SIZE 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const char *variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

static char *trim(const char *text)
{
    size_t skipped = g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    return g_strstrip(g_strdup(text + skipped));
}

static char *state_file(const char *name)
{
    const char *directory = config_peek("state-dir");
    return path_join(directory ? directory : DEFAULT_STATE_DIR, name);
}

static char *read_state_file(const char *name, GError **error)
{
    g_autofree char *path = state_file(name);
    if (access(path, R_OK) == 0) {
        g_autofree char *text = file_read(path, MAX_FILE_SIZE, NULL, error);
        return text ? trim(text) : NULL;
    }
    if (errno == EACCES)
        error_set(error, ERROR_FORBIDDEN,
                  "no permission to read %s: use sudo, join the group `space`, or set "
                  "SPACE_API_URL and SPACE_API_TOKEN",
                  path);
    else
        error_set(error, ERROR_NOT_FOUND,
                  "no daemon has run here (%s is missing): start one with `sudo space serve`, or "
                  "set SPACE_API_URL and SPACE_API_TOKEN",
                  path);
    return NULL;
}

static char *find_url(const char *given, GError **error)
{
    g_autofree char *url = given ? trim(given) : read_state_file("url", error);
    if (!url)
        return NULL;
    const char *scheme = g_uri_peek_scheme(url);
    if ((g_strcmp0(scheme, "http") != 0 && g_strcmp0(scheme, "https") != 0) ||
        !g_uri_is_valid(url, G_URI_FLAGS_NONE, NULL)) {
        error_set(error, ERROR_INVALID,
                  "the server's address \"%s\" is not a URL such as http://127.0.0.1:8080", url);
        return NULL;
    }
    while (g_str_has_suffix(url, "/"))
        url[strlen(url) - 1] = '\0';
    return g_steal_pointer(&url);
}

static bool is_local(const char *url)
{
    g_autofree char *local_url = find_url(NULL, NULL);
    return g_strcmp0(url, local_url) == 0;
}

char *endpoint_pinned_certificate(const char *url)
{
    return g_str_has_prefix(url, "https:") && is_local(url) ? state_file("tls.crt") : NULL;
}

/* The local daemon's key goes to no other server. */
static char *find_local_token(const char *url, GError **error)
{
    if (is_local(url)) {
        char *shared = geteuid() == 0 ? NULL : read_state_file("group.token", NULL);
        return shared ? shared : read_state_file("admin.token", error);
    }
    error_set(error, ERROR_UNAUTHORIZED, "set SPACE_API_TOKEN to an API key for %s", url);
    return NULL;
}

bool endpoint_find(char **ret_url, char **ret_token, GError **error)
{
    g_autofree char *url = find_url(variable("SPACE_API_URL"), error);
    if (!url)
        return false;
    const char *given = variable("SPACE_API_TOKEN");
    g_autofree char *token = given ? trim(given) : find_local_token(url, error);
    if (!token)
        return false;
    if (!http_is_header_value(token))
        return fail(error, ERROR_INVALID, "the API key holds a control character");
    *ret_url = g_steal_pointer(&url);
    *ret_token = g_steal_pointer(&token);
    return true;
}
