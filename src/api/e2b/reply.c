#include "api/e2b/reply.h"

#include "api/errors.h"
#include "base/log.h"
#include "base/public_error.h"

#define TIMEOUT_SECONDS_MAX ((int64_t)365 * 24 * 3600)
#define RETENTION_SECONDS_MIN 3600
#define RETENTION_SECONDS_MAX (100 * TIMEOUT_SECONDS_MAX)
#define PAGE_SIZE_DEFAULT 100
#define PAGE_SIZE_MAX 1000

static int status_of(const GError *error)
{
    if (g_strcmp0(error_detail(error, "errno"), "ENOSPC") == 0)
        return 507;
    if (g_strcmp0(error_detail(error, "errno"), "EUSERS") == 0)
        return 401;
    const char *reason = error_detail(error, "reason");
    if (reason && g_str_has_prefix(reason, "template_"))
        return 404;
    int status = api_error_status(error);
    return status == 412 || status == 422 ? 400 : status;
}

json_t *e2b_error_to_json(const GError *error)
{
    return json_pack("{s:i, s:o}", "code", status_of(error), "message",
                     error_public_message(error));
}

void e2b_respond_error(HttpExchange *exchange, const GError *error)
{
    if (error_is(error, ERROR_INTERNAL))
        log_error("e2b: %s", error->message);
    if (exchange->has_responded)
        return;
    if (error_is(error, ERROR_QUOTA))
        http_header_set(exchange->response, "Should-Retry", "false");
    auto_json json_t *body = e2b_error_to_json(error);
    http_respond_json(exchange, status_of(error), body);
}

bool e2b_fail_if_full(const char *things, GError **error)
{
    if (error_is(*error, ERROR_QUOTA) || error_is(*error, ERROR_CAPACITY)) {
        (*error)->code = ERROR_QUOTA;
        error_prefix(error, "you have reached the maximum number of concurrent %s", things);
    }
    return false;
}

bool e2b_refuse_fields(const json_t *object, const char *const *fields, GError **error)
{
    for (; *fields; fields++) {
        const json_t *value = json_object_get(object, *fields);
        if (!(json_is_array(value) && json_array_size(value) == 0) &&
            !api_refuse_fields(object, (const char *const[]){*fields, NULL}, error))
            return false;
    }
    return true;
}

bool e2b_read_timeout(const ApiCall *call, int64_t *ret, GError **error)
{
    int64_t seconds = *ret / SECONDS(1);
    if (!json_read_int(call->body, "timeout", *ret ? JSON_OPTIONAL : JSON_REQUIRED, 0,
                       TIMEOUT_SECONDS_MAX, &seconds, error))
        return false;
    *ret = SECONDS(seconds);
    return true;
}

bool e2b_read_retention(const ApiCall *call, int64_t *ret, GError **error)
{
    int64_t seconds = 0;
    if (!json_read_int(call->body, "pausedRetentionSeconds", JSON_OPTIONAL, RETENTION_SECONDS_MIN,
                       RETENTION_SECONDS_MAX, &seconds, error))
        return false;
    *ret = SECONDS(seconds);
    return true;
}

bool e2b_read_shape(const ApiCall *call, Shape *ret, GError **error)
{
    return json_read_int(call->body, "cpuCount", JSON_OPTIONAL, 1, INT32_MAX, &ret->vcpu, error) &&
           json_read_int(call->body, "memoryMB", JSON_OPTIONAL, 1, INT32_MAX, &ret->memory_mib,
                         error) &&
           fields_check_shape(*ret, error);
}

bool e2b_query_int(const ApiCall *call, const char *name, int64_t min, int64_t max, int64_t *ret,
                   GError **error)
{
    g_autofree char *text = NULL;
    return http_request_query(call->http->request, name, &text, error) &&
           (!text || g_ascii_string_to_signed(text, 10, min, max, ret, NULL) ||
            fail_field(error, name, "`%s` must be a number from %" PRId64 " to %" PRId64, name, min,
                       max));
}

bool e2b_await(Operation *operation, GError **error)
{
    g_autoptr(Operation) owned = operation;
    return owned && operation_wait_success(owned->id, deadline_in(E2B_OPERATION_TIMEOUT), error);
}

void e2b_page_done(E2bPage *page)
{
    g_free(page->token);
}

bool e2b_page_read(const ApiCall *call, E2bPage *ret, GError **error)
{
    ret->limit = PAGE_SIZE_DEFAULT;
    if (!e2b_query_int(call, "limit", 1, PAGE_SIZE_MAX, &ret->limit, error) ||
        !http_request_query(call->http->request, "nextToken", &ret->token, error))
        return false;
    if (ret->token && !*ret->token)
        g_clear_pointer(&ret->token, g_free);
    return !ret->token || g_str_is_ascii(ret->token) ||
           fail_field(error, "nextToken", "`nextToken` is not one of ours");
}

bool e2b_page_respond(ApiCall *call, const E2bPage *page, json_t *rows,
                      json_t *(*show)(const json_t *row))
{
    auto_json json_t *owned = rows;
    if (!owned)
        return false;
    size_t count = MIN(json_array_size(rows), (size_t)page->limit);
    json_t *items = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(items, show(json_array_get(rows, i)));
    if (count < json_array_size(rows))
        http_header_set(call->http->response, "X-Next-Token",
                        json_get_string(json_array_get(rows, count - 1), "id"));
    return api_respond(call, 200, items);
}
