/* Where secrets meet a stranger's bytes: a guest's requests as the gateway adds secrets to them and
 * drops the guest's own, the tokens in their responses, and the replies of the provider of a
 * bucket's keys. The input stands in for every server, so nothing connects anywhere. */
#include "fuzz.h"

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/tool.h"
#include "cluster/bucket.h"
#include "cluster/role_keys.h"
#include "cluster/settings.h"
#include "gateway/secret/form.h"
#include "gateway/secret/inject.h"
#include "gateway/secret/own.h"
#include "model/network/request_verdict.h"

#include <curl/curl.h>
#include <stdlib.h>

/* ---- The gateway. */

#define SECRET "s3c&r;e=t +%41"
#define SECRET_MARK "s3c"
#define PROVIDER_URL "http://provider.invalid"

#define RULE(id, host, path, place)                                                                \
    "{'rule_id': '" id "', 'destination': {'exact_host': '" host "', 'path_prefix': '" path "'},"  \
    "'credential_header_bindings': [{'credential_name': 'key', " place "}]}"

static const char *const credential_rules[] = {
    RULE("a", "a.test", "/", "'header_name': 'Authorization', 'value_format': 'bearer'"),
    RULE("b", "b.test", "/v1", "'query_parameter': 'the.key'"),
    RULE("c", "b.test", "/v2", "'header_name': 'X-Goog-Api-Key', 'value_format': 'basic'"),
    RULE("d", "c.test", "/auth", "'form_field': 'client_secret'"),
};

static const NetworkRules *rules_with_secrets(void)
{
    static NetworkRules rules;
    if (rules.policy)
        return &rules;
    json_t *list = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(credential_rules); i++) {
        g_autofree char *text = g_strdelimit(g_strdup(credential_rules[i]), "'", '"');
        json_array_append_new(list, json_parse(text, strlen(text), NULL));
    }
    auto_json json_t *json = json_pack("{s:{s:s}, s:o}", "egress", "default_action", "allow",
                                       "network_credential_rules", list);
    rules.site = network_site_from_json(NULL, NULL);
    g_assert_nonnull(rules.policy = network_policy_from_json(json, NULL, NULL));
    return &rules;
}

static uint64_t input_number;

/* The gateway keeps tokens by their digests. So each input starts without those of the last. */
FUZZ_REPLACE(g_compute_checksum_for_string);
char *replaced_g_compute_checksum_for_string(G_GNUC_UNUSED GChecksumType type, const char *text,
                                             G_GNUC_UNUSED gssize length)
{
    return g_strdup_printf("%" PRIu64 " %s", input_number, text);
}

FUZZ_REPLACE(lease_get);
Progress replaced_lease_get(G_GNUC_UNUSED LeaseQuery *query, G_GNUC_UNUSED Task *task,
                            G_GNUC_UNUSED const LeaseWish *wish, Lease **ret_lease,
                            G_GNUC_UNUSED GError **error)
{
    static Lease lease = {"id", SECRET};
    *ret_lease = &lease;
    return PROGRESS_DONE;
}

FUZZ_REPLACE(lease_unref);
void replaced_lease_unref(G_GNUC_UNUSED Lease *lease)
{
}

FUZZ_REPLACE(flow_event);
AuditEvent replaced_flow_event(G_GNUC_UNUSED const Flow *flow,
                               G_GNUC_UNUSED const Upstream *upstream, AuditKind kind)
{
    return (AuditEvent){kind};
}

FUZZ_REPLACE(audit_record);
void replaced_audit_record(const AuditEvent *event)
{
    g_assert_null(strstr(event->path, SECRET_MARK));
}

FUZZ_REPLACE(audit_record_passing);
Progress replaced_audit_record_passing(const AuditEvent *event, G_GNUC_UNUSED Task *task)
{
    replaced_audit_record(event);
    return PROGRESS_DONE;
}

/* A server finds the secret in the field `own`, once; and nothing there if `own` is not set. */
static void check_fields(const char *text, size_t size, const char *own, bool is_set)
{
    g_autoptr(GArray) fields = parameters_parse(text, size);
    int count = 0;
    for (guint i = 0; i < fields->len; i++) {
        const Parameter *field = &g_array_index(fields, Parameter, i);
        bool is_own = g_str_equal(field->name, own);
        g_assert_true(is_own == g_str_equal(field->value, SECRET) || (!is_own && !is_set));
        count += is_own;
    }
    g_assert_cmpint(count, ==, is_set);
}

/* `served` has the strings that servers have sent in JSON, as its keys. */
static void check_authorization(const HttpHead *request, const json_t *served)
{
    for (size_t i = 0; i < request->header_count; i++) {
        const char *value = request->headers[i].value;
        if (!request_header_is(request->headers[i].name, "Authorization") ||
            g_str_equal(value, "Bearer " SECRET))
            continue;
        const char *bare = value + strcspn(value, " ");
        g_assert_true(json_object_get(served, value) ||
                      json_object_get(served, bare + strspn(bare, " \t")));
    }
}

static void check_request(const char *host, const RequestVerdict *verdict,
                          const HttpMessage *request, const json_t *served)
{
    const HttpHead *head = request->head;
    g_autoptr(GString) text = g_string_new(NULL);
    g_assert_true(http_head_format(head, text, NULL));
    if (!verdict->credential_rules)
        g_assert_null(strstr(text->str, SECRET_MARK));
    if (!verdict->drops_credentials)
        return;
    check_authorization(head, served);
    const char *query = strchrnul(head->target, '?');
    query += *query == '?';
    check_fields(query, strlen(query), "access_token", false);
    if (g_str_equal(host, "b.test"))
        check_fields(query, strlen(query), "the_key", verdict->credential_rules >> 1 & 1);
    if ((verdict->credential_rules >> 3 & 1) && form_is_announced(head)) {
        check_fields(http_message_bytes(request), http_message_size(request), "client_secret",
                     true);
        g_assert_cmpint(head->body_size, ==, http_message_size(request));
    }
}

static void respond(TokenWatch *watch, FuzzInput *input, json_t *served)
{
    g_autofree char *head = fuzz_take_text(input);
    g_autofree char *body = fuzz_take_text(input);
    g_auto(HttpMessage) response = {.head = http_response_parse(head, strlen(head), NULL)};
    for (FuzzInput rest = {body, strlen(body), input->piece}; !response.has_ended;) {
        FuzzInput piece = fuzz_take_piece(&rest, SIZE_MAX);
        size_t offset = http_message_size(&response);
        g_string_append_len(http_message_buffer(&response), piece.data, (gssize)piece.size);
        response.has_ended = rest.size == 0;
        token_watch_see(watch, &response, offset);
    }
    auto_json json_t *json = json_loads(body, 0, NULL);
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        json_object_set(served, json_string_value(json_object_iter_value(at)), json_true());
}

/* False if it does not get as far as a server. */
static bool exchange(FuzzInput *input, json_t *served)
{
    g_autofree char *text = fuzz_take_text(input);
    g_autofree char *body = fuzz_take_text(input);
    g_auto(HttpMessage) request = {.head = http_request_parse(text, strlen(text), NULL),
                                   .has_ended = true};
    HttpHead *head = request.head;
    const char *host = head ? http_header_get(head, "Host") : NULL;
    if (!host || !g_strv_contains(ARGV("a.test", "b.test", "c.test", "d.test"), host))
        return false;
    size_t size = g_string_append(http_message_buffer(&request), body)->len;
    const NetworkRules *rules = rules_with_secrets();
    Flow flow = {.route = {host, .port = 443}};
    flow.verdict = verdict_for_route(rules, &flow.route);
    EgressRequest seen = {head->method,       head->target,      head->headers,
                          head->header_count, .is_tls = true,    .has_body = size > 0,
                          .body = body,       .body_size = size, .is_body_whole = true};
    RequestVerdict verdict = verdict_for_request(rules, &flow.route, &flow.verdict, &seen);
    if (verdict.outcome != REQUEST_ALLOWED)
        return false;
    g_autofree char *path = g_strndup(head->target, strcspn(head->target, "?"));
    if (verdict.drops_credentials)
        own_credentials_drop(head, rules->policy, host, verdict.credential_rules);
    g_autoptr(Mask) mask = mask_new();
    Injection injection = {rules->policy, verdict.credential_rules, &request, mask};
    injection_reads_form(&injection, host);
    g_assert_cmpint(inject_credentials(&injection, &(Upstream){&flow}, NULL), ==, PROGRESS_DONE);
    g_assert_true(g_str_has_prefix(head->target, path) && strchr("?", head->target[strlen(path)]));
    check_request(host, &verdict, &request, served);
    respond(&injection.tokens, input, served);
    injection_clear(&injection);
    return true;
}

/* Exchanges: a request's head and body, and a response's, all parted by form feeds. */
static void fuzz_exchanges(FuzzInput input)
{
    if (memmem(input.data, input.size, SECRET_MARK, strlen(SECRET_MARK)) ||
        input.size > FORM_MAX_SIZE / 2)
        return;
    input_number++;
    auto_json json_t *served = json_object();
    while (input.size > 0 && exchange(&input, served))
        continue;
}

/* ---- The provider of a bucket's keys. */

static struct {
    FuzzInput replies;
    curl_write_callback write;
    void *write_data;
    long status;
} provider;

static void assert_one_line(const char *text)
{
    g_assert_true(text && *text);
    for (; *text; text++)
        g_assert_true(g_ascii_isprint(*text));
}

FUZZ_REPLACE(curl_easy_setopt);
CURLcode replaced_curl_easy_setopt(G_GNUC_UNUSED CURL *curl, CURLoption option, ...)
{
    va_list arguments;
    va_start(arguments, option);
    if (option == CURLOPT_WRITEFUNCTION) {
        provider.write = va_arg(arguments, curl_write_callback);
    } else if (option == CURLOPT_WRITEDATA) {
        provider.write_data = va_arg(arguments, void *);
    } else if (option == CURLOPT_HTTPHEADER) {
        for (struct curl_slist *at = va_arg(arguments, struct curl_slist *); at; at = at->next)
            assert_one_line(at->data);
    } else if (option == CURLOPT_URL) {
        const char *url = va_arg(arguments, const char *);
        assert_one_line(url);
        g_assert_true(g_str_has_prefix(url, PROVIDER_URL) && !strpbrk(url, "?# ") &&
                      strchr("/", url[strlen(PROVIDER_URL)]));
    }
    va_end(arguments);
    return CURLE_OK;
}

FUZZ_REPLACE(curl_easy_perform);
CURLcode replaced_curl_easy_perform(G_GNUC_UNUSED CURL *curl)
{
    g_autofree char *status = fuzz_take_text(&provider.replies);
    g_autofree char *body = fuzz_take_text(&provider.replies);
    provider.status = strtol(status, NULL, 10);
    provider.write(body, 1, strlen(body), provider.write_data);
    return provider.status ? CURLE_OK : CURLE_COULDNT_CONNECT;
}

FUZZ_REPLACE(curl_easy_getinfo);
CURLcode replaced_curl_easy_getinfo(G_GNUC_UNUSED CURL *curl, CURLINFO info, ...)
{
    va_list arguments;
    va_start(arguments, info);
    *va_arg(arguments, long *) = provider.status;
    va_end(arguments);
    return CURLE_OK;
}

FUZZ_REPLACE(file_read);
char *replaced_file_read(G_GNUC_UNUSED const char *path, G_GNUC_UNUSED size_t max_size,
                         G_GNUC_UNUSED size_t *ret_size, G_GNUC_UNUSED GError **error)
{
    return fuzz_take_text(&provider.replies);
}

FUZZ_REPLACE(bucket_settings);
json_t *replaced_bucket_settings(void)
{
    return json_object();
}

/* The keys go into headers. */
FUZZ_REPLACE(bucket_configure);
void replaced_bucket_configure(const json_t *settings)
{
    for (const char *const *key = ARGV("access_key", "secret_key", "session_token"); *key; key++)
        assert_one_line(json_get_string(settings, *key));
}

FUZZ_REPLACE(log_write);
void replaced_log_write(G_GNUC_UNUSED LogLevel level, G_GNUC_UNUSED const char *format, ...)
{
}

FUZZ_REPLACE(thread_start);
bool replaced_thread_start(G_GNUC_UNUSED const char *name, G_GNUC_UNUSED GThreadFunc run,
                           G_GNUC_UNUSED void *data, G_GNUC_UNUSED GError **error)
{
    return true;
}

/* The kind of provider, the token's file if that kind reads one, and a status and a body for each
 * request, all parted by form feeds. */
static void fuzz_role_keys(FuzzInput input)
{
    g_autofree char *kind = fuzz_take_text(&input);
    provider.replies = input;
    cluster_settings = (ClusterSettings){.s3_credentials = kind,
                                         .s3_credentials_url = PROVIDER_URL,
                                         .s3_role_arn = "arn:role",
                                         .s3_token_file = "token"};
    g_assert_true(role_keys_start(NULL));
    cluster_settings.s3_credentials = NULL;
}

const FuzzMode fuzz_modes[] = {{'x', fuzz_exchanges}, {'k', fuzz_role_keys}, {0}};
