#include "cluster/role_keys.h"

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "cluster/bucket.h"
#include "cluster/settings.h"

#include <curl/curl.h>
#include <string.h>

#define CALL_SECONDS 5L
#define REPLY_MAX (64 << 10)
#define PAUSE_MIN SECONDS(1)
#define RETRY_PAUSE_MAX SECONDS(30)
#define ROLES_PATH "/latest/meta-data/iam/security-credentials/"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURL, curl_easy_cleanup)

typedef struct {
    const char *method, *path;
    const char *header; /* or NULL */
    const char *form;   /* or NULL */
} Question;

static size_t collect(char *bytes, G_GNUC_UNUSED size_t one, size_t size, void *reply)
{
    return g_string_append_len(reply, bytes, (gssize)size)->len <= REPLY_MAX ? size : 0;
}

/* Returns the reply, stripped. */
static char *ask(const Question *question, GError **error)
{
    g_autofree char *base = g_strdup(cluster_settings.s3_credentials_url);
    if (*question->path && g_str_has_suffix(base, "/"))
        base[strlen(base) - 1] = '\0';
    g_autofree char *url = g_strconcat(base, question->path, NULL);
    g_autoptr(GString) reply = g_string_new(NULL);
    g_autoptr(CURL) curl = curl_easy_init();
    struct curl_slist *headers =
        question->header ? curl_slist_append(NULL, question->header) : NULL;
    /* A provider on plain HTTP is the host's own, and no proxy may see its keys. */
    if (g_str_has_prefix(url, "http:"))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (question->form)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, question->form);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, question->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, CALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    if (code == CURLE_OK && status == 200)
        return g_strstrip(g_strdup(reply->str));
    g_autofree char *fault = xml_find_element(reply->str, reply->len, "Code");
    if (code == CURLE_OK)
        error_set(error, ERROR_UNAVAILABLE, "%s answered %ld %.64s", url, status, fault ?: "");
    else
        error_set(error, ERROR_UNAVAILABLE, "%s: %s", url, curl_easy_strerror(code));
    return NULL;
}

/* Whether it can go into a header as it is. */
static bool is_one_line(const char *text)
{
    return text && g_regex_match_simple("^[ -~]+\\z", text, G_REGEX_RAW, 0);
}

static char *make_header(const char *name, const char *value, GError **error)
{
    if (is_one_line(value))
        return g_strconcat(name, ": ", value, NULL);
    error_set(error, ERROR_PROTOCOL, "the token for `%s` is not one line of text", name);
    return NULL;
}

/* Anew each time, since its maker replaces it. */
static char *read_token(GError **error)
{
    char *text = file_read(cluster_settings.s3_token_file, REPLY_MAX, NULL, error);
    return text ? g_strstrip(text) : NULL;
}

/* Each provider gives {AccessKeyId, SecretAccessKey, Token, Expiration}. */

static json_t *ask_for_json(const char *path, const char *header, GError **error)
{
    g_autofree char *reply = ask(&(Question){"GET", path, header}, error);
    /* A parser's message would quote the keys. */
    return reply ? json_loads(reply, 0, NULL) ?: json_object() : NULL;
}

/* IMDSv2. */
static json_t *ask_instance(GError **error)
{
    g_autofree char *token =
        ask(&(Question){"PUT", "/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds: 60", ""},
            error);
    g_autofree char *header = token ? make_header("X-aws-ec2-metadata-token", token, error) : NULL;
    g_autofree char *role = header ? ask(&(Question){"GET", ROLES_PATH, header}, error) : NULL;
    if (!role)
        return NULL;
    g_autofree char *name = g_uri_escape_string(g_strdelimit(role, "\n", '\0'), "+=,@", FALSE);
    g_autofree char *path = g_strconcat(ROLES_PATH, name, NULL);
    return ask_for_json(path, header, error);
}

static json_t *ask_container(GError **error)
{
    if (!cluster_settings.s3_token_file)
        return ask_for_json("", NULL, error);
    g_autofree char *token = read_token(error);
    g_autofree char *header = token ? make_header("Authorization", token, error) : NULL;
    return header ? ask_for_json("", header, error) : NULL;
}

static json_t *ask_sts(GError **error)
{
    static const char *const members[][2] = {{"AccessKeyId", "AccessKeyId"},
                                             {"SecretAccessKey", "SecretAccessKey"},
                                             {"Token", "SessionToken"},
                                             {"Expiration", "Expiration"}};
    g_autofree char *token = read_token(error);
    if (!token)
        return NULL;
    g_autofree char *escaped_token = g_uri_escape_string(token, NULL, FALSE);
    g_autofree char *role = g_uri_escape_string(cluster_settings.s3_role_arn, NULL, FALSE);
    g_autofree char *form = g_strconcat("Action=AssumeRoleWithWebIdentity&Version=2011-06-15"
                                        "&RoleSessionName=space&RoleArn=",
                                        role, "&WebIdentityToken=", escaped_token, NULL);
    g_autofree char *reply = ask(&(Question){"POST", "/", .form = form}, error);
    json_t *keys = reply ? json_object() : NULL;
    for (size_t i = 0; keys && i < G_N_ELEMENTS(members); i++) {
        g_autofree char *value = xml_find_element(reply, strlen(reply), members[i][1]);
        json_object_set_new(keys, members[i][0], json_text(value ? g_strstrip(value) : ""));
    }
    return keys;
}

typedef json_t *(*Provider)(GError **error);

/* NULL for an unknown name. */
static Provider chosen_provider(void)
{
    const char *name = cluster_settings.s3_credentials;
    if (g_strcmp0(name, "instance") == 0)
        return ask_instance;
    if (g_strcmp0(name, "container") == 0)
        return ask_container;
    return g_strcmp0(name, "web-identity") == 0 ? ask_sts : NULL;
}

/* *ret_life is how long the new keys last. */
static bool renew(int64_t *ret_life, GError **error)
{
    static const char *const members[][2] = {{"AccessKeyId", "access_key"},
                                             {"SecretAccessKey", "secret_key"},
                                             {"Token", "session_token"}};
    auto_json json_t *keys = chosen_provider()(error);
    if (!keys)
        return false;
    auto_json json_t *settings = bucket_settings();
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++) {
        if (!is_one_line(json_get_string(keys, members[i][0])))
            return fail(error, ERROR_PROTOCOL, "the provider gave no valid %s", members[i][0]);
        json_object_set(settings, members[i][1], json_object_get(keys, members[i][0]));
    }
    g_autoptr(GDateTime) end =
        g_date_time_new_from_iso8601(json_get_string(keys, "Expiration") ?: "", NULL);
    if (!end)
        return fail(error, ERROR_PROTOCOL, "the provider gave no valid Expiration");
    bucket_configure(settings);
    *ret_life = SECONDS(g_date_time_to_unix(end)) - clock_now();
    return true;
}

/* Returns when to do it next. The keys that it has stay in use after a failure. */
static int64_t renew_or_complain(void)
{
    static int64_t retry_pause;
    int64_t life = 0;
    g_autoptr(GError) error = NULL;
    renew(&life, &error);
    if (!error) {
        retry_pause = 0;
        return MAX(life / 2, PAUSE_MIN);
    }
    log_warning("cannot renew the bucket's keys: %s", error->message);
    retry_pause = CLAMP(2 * retry_pause, PAUSE_MIN, RETRY_PAUSE_MAX);
    return retry_pause;
}

static int64_t first_pause;

static void *renew_forever(G_GNUC_UNUSED void *data)
{
    for (int64_t pause = first_pause;; pause = renew_or_complain())
        g_usleep((gulong)pause);
    return NULL;
}

bool role_keys_start(GError **error)
{
    if (!chosen_provider())
        return true;
    first_pause = renew_or_complain();
    return thread_start("role-keys", renew_forever, NULL, error);
}
