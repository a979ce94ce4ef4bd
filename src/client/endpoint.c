#include "client/endpoint.h"

#include "base/config.h"
#include "base/file.h"
#include "base/json.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_STATE_DIR "/var/lib/space"
#define MAX_FILE_SIZE 4096
#define LOGIN_FORMAT 1
#define ALTERNATIVE "run `space login URL`, or set SPACE_API_URL and SPACE_API_TOKEN"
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
                  "no permission to read %s: use sudo, join the group `space`, " ALTERNATIVE, path);
    else
        error_set(error, ERROR_NOT_FOUND,
                  "no daemon has run here (%s is missing): start one with `sudo space "
                  "serve`, " ALTERNATIVE,
                  path);
    return NULL;
}

char *endpoint_parse_url(const char *text, GError **error)
{
    g_autofree char *url = trim(text);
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

bool endpoint_is_loopback(const char *host)
{
    return g_regex_match_simple("^(localhost|127(\\.\\d+){3}|::1)$", host,
                                G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static char *find_local_url(GError **error)
{
    g_autofree char *text = read_state_file("url", error);
    return text ? endpoint_parse_url(text, error) : NULL;
}

static bool is_local(const char *url)
{
    g_autofree char *local_url = find_local_url(NULL);
    return g_strcmp0(url, local_url) == 0;
}

char *endpoint_pinned_certificate(const char *url)
{
    return g_str_has_prefix(url, "https:") && is_local(url) ? state_file("tls.crt") : NULL;
}

static char *find_local_token(const char *url, GError **error)
{
    if (is_local(url)) {
        char *shared = geteuid() == 0 ? NULL : read_state_file("group.token", NULL);
        return shared ? shared : read_state_file("admin.token", error);
    }
    error_set(error, ERROR_UNAUTHORIZED, "set SPACE_API_TOKEN to an API key for %s", url);
    return NULL;
}

char *endpoint_login_path(void)
{
    return path_join(g_get_user_config_dir(), "space", "login.json");
}

const char *endpoint_login_override(void)
{
    static const char *const names[] = {"SPACE_API_URL", "SPACE_STATE_DIR", "SPACE_CONFIG"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (variable(names[i]))
            return names[i];
    return NULL;
}

bool endpoint_keep_login(const char *url, const char *token, GError **error)
{
    g_autofree char *path = endpoint_login_path();
    g_autofree char *folder = g_path_get_dirname(path);
    auto_json json_t *login = json_pack("{s:i, s:o, s:o}", "format", LOGIN_FORMAT, "url",
                                        json_text(url), "token", json_text(token));
    g_autofree char *text = json_format(login);
    return directory_make(folder, 0700, error) &&
           file_replace(path, text, strlen(text), 0600, error);
}

bool endpoint_forget_login(GError **error)
{
    g_autofree char *path = endpoint_login_path();
    return unlink(path) == 0 || errno == ENOENT || fail_errno(error, "cannot remove %s", path);
}

typedef struct {
    char *url, *token; /* NULL if the user has not logged in */
} Login;

static void login_done(Login *login)
{
    g_free(login->url);
    g_free(login->token);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Login, login_done)

static bool read_login(Login *login, GError **error)
{
    g_autofree char *path = endpoint_login_path();
    struct stat status;
    if (stat(path, &status) < 0)
        return true;
    if (status.st_mode & (S_IRWXG | S_IRWXO))
        return fail(error, ERROR_FORBIDDEN,
                    "others have access to %s, which holds your API key: chmod 600 it", path);
    g_autofree char *bytes = file_read(path, MAX_FILE_SIZE, NULL, error);
    if (!bytes)
        return false;
    g_autofree char *text = trim(bytes);
    auto_json json_t *document = json_parse(text, strlen(text), NULL);
    const char *url = json_get_string(document, "url");
    login->url = url ? endpoint_parse_url(url, NULL) : NULL;
    login->token = g_strdup(json_get_string(document, "token"));
    return (json_get_int(document, "format") == LOGIN_FORMAT && login->url && login->token) ||
           fail(error, ERROR_INVALID, "%s is not a login: run `space login` or `space logout`",
                path);
}

static char *find_url(GError **error)
{
    if (variable("SPACE_API_URL"))
        return endpoint_parse_url(variable("SPACE_API_URL"), error);
    g_auto(Login) login = {0};
    if (!endpoint_login_override() && !read_login(&login, error))
        return NULL;
    return login.url ? g_steal_pointer(&login.url) : find_local_url(error);
}

/* A key from a file goes only to the server that it was kept for. */
static char *find_token(const char *url, GError **error)
{
    if (variable("SPACE_API_TOKEN"))
        return trim(variable("SPACE_API_TOKEN"));
    g_auto(Login) login = {0};
    if ((variable("SPACE_API_URL") || !endpoint_login_override()) && !read_login(&login, error))
        return NULL;
    return g_strcmp0(login.url, url) == 0 ? g_steal_pointer(&login.token)
                                          : find_local_token(url, error);
}

bool endpoint_find(char **ret_url, char **ret_token, GError **error)
{
    g_autofree char *url = find_url(error);
    g_autofree char *token = url ? find_token(url, error) : NULL;
    if (!token)
        return false;
    *ret_url = g_steal_pointer(&url);
    *ret_token = g_steal_pointer(&token);
    return true;
}
