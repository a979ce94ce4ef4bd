#include "cluster/settings.h"

#include "base/clock.h"
#include "base/socket.h"

#include <string.h>

#define TOKEN_LENGTH_MIN 32

ClusterSettings cluster_settings = {.listen = "0.0.0.0:7400",
                                    .lease_seconds = 30,
                                    .cache_seconds = 86400,
                                    .s3_region = "us-east-1"};

const Setting cluster_setting_table[] = {
    {"role", SETTING_STRING, &cluster_settings.role,
     "In a cluster: api or worker (default: both, on one host)"},
    {"cluster-listen", SETTING_STRING, &cluster_settings.listen,
     "With a role: the address and port for mutual TLS"},
    {"join-token", SETTING_STRING, &cluster_settings.join_token,
     "With a role: the secret that lets a worker join", .is_secret = true},
    {"join", SETTING_LIST, &cluster_settings.join, "For a worker: the HOST:PORT of an api"},
    {"advertise", SETTING_STRING, &cluster_settings.advertise,
     "For a worker: the HOST:PORT that apis reach it at (default: where it calls from)"},
    {"drain-seconds", SETTING_INT, &cluster_settings.drain_seconds,
     "For a worker: for how long it may move its sandboxes away when it is told to stop", 0, 86400},
    {"lease-seconds", SETTING_INT, &cluster_settings.lease_seconds,
     "For an api: for how long a worker that is cut off keeps its guests running", 3, 3600},
    {"cache-seconds", SETTING_INT, &cluster_settings.cache_seconds,
     "For an api: for how long a worker keeps what is in the bucket and is not used", 1, INT32_MAX},
    {"s3-url", SETTING_STRING, &cluster_settings.s3_url,
     "For an api: the bucket, as https://HOST/BUCKET[/PREFIX]"},
    {"s3-region", SETTING_STRING, &cluster_settings.s3_region, "The bucket's region"},
    {"s3-access-key", SETTING_STRING, &cluster_settings.s3_access_key, "The bucket's key id"},
    {"s3-secret-key", SETTING_STRING, &cluster_settings.s3_secret_key, "The bucket's secret key",
     .is_secret = true},
    {"s3-credentials", SETTING_STRING, &cluster_settings.s3_credentials,
     "In place of those two, keys that expire: instance, container or web-identity"},
    {"s3-credentials-url", SETTING_STRING, &cluster_settings.s3_credentials_url,
     "The metadata service or the STS that gives them"},
    {"s3-role-arn", SETTING_STRING, &cluster_settings.s3_role_arn, "For web-identity: the role"},
    {"s3-token-file", SETTING_STRING, &cluster_settings.s3_token_file,
     "For web-identity or container: the token that is traded for keys"},
    {0},
};

bool cluster_role_is(const char *role)
{
    return g_strcmp0(cluster_settings.role, role) == 0;
}

static bool check_role_keys(const ClusterSettings *settings, GError **error)
{
    const char *const kinds[] = {"instance", "container", "web-identity", NULL};
    const char *setting = "s3-credentials";
    if (!g_strv_contains(kinds, settings->s3_credentials))
        return fail_setting(error, setting,
                            "--s3-credentials must be instance, container or web-identity");
    if (settings->s3_access_key || settings->s3_secret_key)
        return fail_setting(
            error, setting,
            "--s3-credentials takes the place of --s3-access-key and --s3-secret-key");
    if (!g_regex_match_simple("^https?://[^/?#@\\s]+(/\\S*)?\\z",
                              settings->s3_credentials_url ?: "", 0, 0))
        return fail_setting(
            error, setting,
            "--s3-credentials needs --s3-credentials-url, the provider's http:// or https:// URL");
    return !g_str_equal(settings->s3_credentials, "web-identity") ||
           (settings->s3_role_arn && settings->s3_token_file) ||
           fail_setting(error, setting, "a web identity needs --s3-role-arn and --s3-token-file");
}

static bool check_bucket(const ClusterSettings *settings, GError **error)
{
    if (!settings->s3_url ||
        !(settings->s3_credentials || (settings->s3_access_key && settings->s3_secret_key)))
        return fail_setting(error, "role",
                            "an api needs --s3-url, with --s3-access-key and --s3-secret-key or "
                            "with --s3-credentials");
    if (settings->s3_credentials && !check_role_keys(settings, error))
        return false;
    return g_regex_match_simple("^https?://[^/?#@\\s]+(/[\\w.-]+)+/?$", settings->s3_url, 0, 0) ||
           fail_setting(error, "s3-url", "--s3-url must look like https://HOST/BUCKET[/PREFIX]");
}

static bool check_address(const char *setting, const char *address, GError **error)
{
    g_autofree char *host = socket_address_split(address, &(int){0});
    return host || fail_setting(error, setting, "`%s` is not a HOST:PORT", address);
}

bool cluster_settings_check(GError **error)
{
    const ClusterSettings *settings = &cluster_settings;
    bool joins = settings->join && *settings->join;
    if (!settings->role)
        return !(joins || settings->s3_url) ||
               fail_setting(error, joins ? "join" : "s3-url", "--join and --s3-url need a --role");
    if (!cluster_role_is("api") && !cluster_role_is("worker"))
        return fail_setting(error, "role", "--role must be api or worker, not `%s`",
                            settings->role);
    if (!settings->join_token || strlen(settings->join_token) < TOKEN_LENGTH_MIN)
        return fail_setting(
            error, settings->join_token ? "join-token" : "role",
            "a role needs a --join-token of at least %d characters, such as the output of "
            "`openssl rand -hex 32`",
            TOKEN_LENGTH_MIN);
    if (cluster_role_is("api"))
        return check_bucket(settings, error);
    for (char **address = settings->join; joins && *address; address++)
        if (!check_address("join", *address, error))
            return false;
    if (settings->advertise && !check_address("advertise", settings->advertise, error))
        return false;
    return joins || fail_setting(error, "role", "a worker needs --join, the address of an api");
}

int64_t cluster_lease(void)
{
    return SECONDS(cluster_settings.lease_seconds);
}

int64_t cluster_cache_time(bool is_short_of_disk)
{
    return SECONDS(cluster_settings.cache_seconds) / (is_short_of_disk ? 100 : 1);
}
