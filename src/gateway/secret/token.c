#include "gateway/secret/token.h"

#include "base/json.h"
#include "gateway/secret/form.h"
#include "model/network/request.h"

#include <string.h>

/* Past these, the oldest are forgotten, and their client has to ask again. */
#define MAX_TOKENS 1024
#define MAX_REALMS 64
#define MAX_REPLY_SIZE 65536

/* The challenge of `host` has named that token endpoint. */
typedef struct {
    char *host, *realm_host, *realm_path;
} Realm;

typedef struct {
    char *digest;
    GStrv valid_for;
    json_t *sources;
} Token;

const Codec token_source_codec =
    CODEC(TokenSource, FIELD(TokenSource, rule_id), FIELD(TokenSource, host),
          FIELD(TokenSource, kind), FIELD(TokenSource, text), FIELD(TokenSource, credential_id));

static GQueue realms;
static GQueue tokens;    /* the newest first */
static GTree *by_digest; /* the same */

static char *digest_of(const char *text)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
}

static Token *find_token(const char *text)
{
    g_autofree char *digest = tokens.length > 0 ? digest_of(text) : NULL;
    return digest ? g_tree_lookup(by_digest, digest) : NULL;
}

static bool is_issued(const char *host, const char *text)
{
    const Token *token = find_token(text);
    return token && g_strv_contains((const char *const *)token->valid_for, host);
}

static const char *without_scheme(const char *value)
{
    bool has_scheme = g_ascii_strncasecmp(value, "Bearer ", 7) == 0 ||
                      g_ascii_strncasecmp(value, "token ", 6) == 0;
    const char *gap = has_scheme ? strchr(value, ' ') : value;
    return gap + strspn(gap, " \t");
}

bool token_is_borne(const char *host, const HttpHead *request, const char *header_name)
{
    return tokens.length > 0 && http_header_count(request, header_name) == 1 &&
           is_issued(host, without_scheme(http_header_get(request, header_name)));
}

json_t *token_sources_of(const HttpHead *request)
{
    json_t *sources = NULL;
    for (size_t i = 0; tokens.length > 0 && i < request->header_count; i++) {
        const Token *token = find_token(without_scheme(request->headers[i].value));
        if (token && !sources)
            sources = json_array();
        for (size_t k = 0; token && k < json_array_size(token->sources); k++)
            json_array_add_once(sources, json_incref(json_array_get(token->sources, k)));
    }
    return sources;
}

static void forget_token(Token *token)
{
    g_queue_remove(&tokens, token);
    g_tree_remove(by_digest, token->digest);
    g_free(token->digest);
    g_strfreev(token->valid_for);
    json_decref(token->sources);
    g_free(token);
}

/* One that is issued again stands for the secrets of its latest exchange. */
static void keep_token(const char *text, const TokenWatch *watch)
{
    Token *earlier = find_token(text);
    if (earlier || tokens.length == MAX_TOKENS)
        forget_token(earlier ? earlier : g_queue_peek_tail(&tokens));
    Token *token = g_new(Token, 1);
    *token = (Token){digest_of(text), g_strdupv(watch->valid_for), json_incref(watch->sources)};
    if (!by_digest)
        by_digest = g_tree_new((GCompareFunc)strcmp);
    g_tree_insert(by_digest, token->digest, token);
    g_queue_push_head(&tokens, token);
}

static bool is_at_realm(const Realm *realm, const char *host, const HttpHead *request)
{
    size_t size = strcspn(request->target, "?");
    return g_str_equal(realm->realm_host, host) && strlen(realm->realm_path) == size &&
           memcmp(realm->realm_path, request->target, size) == 0;
}

static int compare_realms(const void *one, const void *other)
{
    const Realm *first = one, *second = other;
    return !g_str_equal(first->host, second->host) ||
           !g_str_equal(first->realm_host, second->realm_host) ||
           !g_str_equal(first->realm_path, second->realm_path);
}

static void realm_free(Realm *realm)
{
    g_free(realm->host);
    g_free(realm->realm_host);
    g_free(realm->realm_path);
    g_free(realm);
}

static void note_challenge(const char *host, const char *challenge)
{
    const char *start = strcasestr(challenge, "realm=\"");
    if (!start || g_ascii_strncasecmp(challenge, "Bearer ", 7) != 0)
        return;
    start = strchr(start, '"') + 1;
    g_autofree char *url = g_strndup(start, strcspn(start, "\""));
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    if (!uri || !g_uri_get_host(uri))
        return;
    Realm *realm = g_new(Realm, 1);
    *realm = (Realm){g_strdup(host), g_ascii_strdown(g_uri_get_host(uri), -1),
                     g_strdup(g_uri_get_path(uri))};
    if (g_queue_find_custom(&realms, realm, compare_realms))
        realm_free(realm);
    else
        g_queue_push_head(&realms, realm);
    if (realms.length > MAX_REALMS)
        realm_free(g_queue_pop_tail(&realms));
}

bool token_is_asked_for(const char *host, const HttpHead *request)
{
    for (const GList *link = realms.head; link; link = link->next)
        if (is_at_realm(link->data, host, request))
            return true;
    if (!g_str_equal(request->method, "POST"))
        return false;
    g_autofree char *path = g_strndup(request->target, strcspn(request->target, "?"));
    g_autofree char *segment = g_path_get_basename(path);
    return strcasestr(segment, "token");
}

static bool is_harmless(const char *host, const Parameter *field, const char *const *own_fields)
{
    static const char *const names[] = {
        "access_type", "account",       "account_id", "audience", "client_assertion_type",
        "client_id",   "grant_type",    "resource",   "scope",    "service",
        "username",    "offline_token", NULL};
    for (; *own_fields; own_fields++)
        if (form_name_is(field->name, *own_fields))
            return true;
    return !field->value[0] || g_strv_contains(names, field->name) || is_issued(host, field->value);
}

static bool are_harmless(const char *host, const char *text, size_t size,
                         const char *const *own_fields)
{
    g_autoptr(GArray) fields = parameters_parse(text, size);
    for (guint i = 0; i < fields->len; i++)
        if (!is_harmless(host, &g_array_index(fields, Parameter, i), own_fields))
            return false;
    return true;
}

static bool has_other_credential(const char *host, const HttpMessage *request, const OwnFields *own)
{
    size_t size = http_message_size(request);
    const char *query = strchr(request->head->target, '?');
    return !request->has_ended || (size > 0 && !form_is_announced(request->head)) ||
           !are_harmless(host, http_message_bytes(request), size, own->in_form) ||
           (query && !are_harmless(host, query + 1, strlen(query + 1), own->in_query));
}

void token_watch_start(TokenWatch *watch, const char *host, const HttpMessage *request,
                       const OwnFields *own, json_t *sources)
{
    watch->host = g_strdup(host);
    if (!token_is_asked_for(host, request->head) || has_other_credential(host, request, own))
        return;
    g_autoptr(GStrvBuilder) hosts = g_strv_builder_new();
    g_strv_builder_add(hosts, host);
    for (const GList *link = realms.head; link; link = link->next) {
        const Realm *realm = link->data;
        if (is_at_realm(realm, host, request->head) && !g_str_equal(realm->host, host))
            g_strv_builder_add(hosts, realm->host);
    }
    watch->valid_for = g_strv_builder_end(hosts);
    watch->sources = json_incref(sources);
    watch->body = g_string_new(NULL);
}

static void note_tokens(const TokenWatch *watch)
{
    static const char *const members[] = {"token", "access_token", "accessToken", "id_token",
                                          "refresh_token"};
    auto_json json_t *reply = json_loadb(watch->body->str, watch->body->len, 0, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++) {
        const char *token = json_get_string(reply, members[i]);
        if (token && token[0])
            keep_token(token, watch);
    }
}

void token_watch_see(TokenWatch *watch, const HttpMessage *response, size_t offset)
{
    const HttpHead *head = response->head;
    if (!watch->host || !head)
        return;
    for (size_t i = 0; head->status == 401 && i < head->header_count; i++)
        if (g_ascii_strcasecmp(head->headers[i].name, "WWW-Authenticate") == 0)
            note_challenge(watch->host, head->headers[i].value);
    size_t size = http_message_size(response) - offset;
    bool may_issue =
        watch->body && head->status / 100 == 2 && watch->body->len + size <= MAX_REPLY_SIZE;
    if (may_issue)
        g_string_append_len(watch->body, http_message_bytes(response) + offset, (gssize)size);
    if (may_issue && response->has_ended)
        note_tokens(watch);
    if (!may_issue || response->has_ended)
        token_watch_clear(watch);
}

void token_watch_clear(TokenWatch *watch)
{
    g_free(watch->host);
    g_strfreev(watch->valid_for);
    json_decref(watch->sources);
    if (watch->body)
        g_string_free(watch->body, TRUE);
    *watch = (TokenWatch){0};
}
