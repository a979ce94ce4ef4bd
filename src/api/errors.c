#include "api/errors.h"

#include "base/json.h"
#include "base/public_error.h"

/* Overrides travel among the error's details, under keys that clients are not shown. */
#define OVERRIDE "http."

typedef struct {
    int status;
    const char *code;
} Form;

static const struct {
    Form management;
    Form data; /* where it differs */
    bool is_retryable;
} forms[] = {
    [ERROR_INTERNAL] = {{500, "internal"}, .is_retryable = true},
    [ERROR_INVALID] = {{400, "invalid_request"}},
    [ERROR_SHAPE] = {{422, "invalid_request"}},
    [ERROR_TOO_LARGE] = {{413, "invalid_request"}},
    [ERROR_UNAUTHORIZED] = {{401, "unauthorized"}},
    [ERROR_FORBIDDEN] = {{403, "forbidden"}},
    [ERROR_NOT_FOUND] = {{404, "not_found"}},
    [ERROR_CONFLICT] = {{409, "conflict"}},
    [ERROR_IDEMPOTENCY_CONFLICT] = {{409, "idempotency_conflict"}, {409, "conflict"}},
    [ERROR_PRECONDITION] = {{412, "failed_precondition"}, {409, "conflict"}},
    [ERROR_QUOTA] = {{429, "quota_exceeded"}, {429, "rate_limited"}},
    [ERROR_RATE_LIMITED] = {{429, "rate_limited"}, .is_retryable = true},
    [ERROR_CAPACITY] = {{503, "capacity_unavailable"}, {503, "service_unavailable"}, true},
    [ERROR_UNAVAILABLE] = {{503, "service_unavailable"}, .is_retryable = true},
    [ERROR_TIMEOUT] = {{503, "service_unavailable"}, {504, "upstream_error"}, true},
    [ERROR_CLOSED] = {{503, "service_unavailable"}, {502, "upstream_error"}, true},
    [ERROR_PROTOCOL] = {{500, "internal"}, {502, "upstream_error"}},
};

static Form form_of(const GError *error, ApiPlane plane)
{
    ErrorCode code = error_code(error);
    Form form =
        plane == PLANE_DATA && forms[code].data.code ? forms[code].data : forms[code].management;
    const char *status = error_detail(error, OVERRIDE "status");
    const char *name = error_detail(error, OVERRIDE "code");
    return (Form){status ? (int)g_ascii_strtoll(status, NULL, 10) : form.status,
                  name ? name : form.code};
}

int api_error_status(const GError *error)
{
    return form_of(error, PLANE_MANAGEMENT).status;
}

const char *api_error_code(const GError *error, ApiPlane plane)
{
    return form_of(error, plane).code;
}

static bool is_retryable(const GError *error)
{
    const char *word = error_detail(error, OVERRIDE "retryable");
    return word ? g_str_equal(word, "true") : forms[error_code(error)].is_retryable;
}

json_t *api_error_to_json(const GError *error, ApiPlane plane)
{
    auto_json json_t *details = json_array();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (error_details(error), key, value)
        if (!g_str_has_prefix(key, OVERRIDE))
            json_array_append_new(details, json_pack("{s:s, s:O}", "key", key, "value", value));
    return json_pack("{s:s, s:o, s:b, s:O*}", "code", api_error_code(error, plane), "message",
                     error_public_message(error), "retryable", is_retryable(error), "details",
                     plane == PLANE_MANAGEMENT || json_array_size(details) > 0 ? details : NULL);
}

void api_error_respond(HttpExchange *exchange, const GError *error, ApiPlane plane,
                       const char *request_id)
{
    int status = form_of(error, plane).status;
    if ((status == 429 || status == 503) && is_retryable(error))
        http_header_set(exchange->response, "Retry-After", "1");

    auto_json json_t *body = api_error_to_json(error, plane);
    if (plane == PLANE_DATA)
        body = json_pack("{s:o}", "error", body);
    else
        json_object_set_new(body, "request_id", json_text(request_id));
    http_respond_json(exchange, status, body);
}

void api_error_set_status(GError **error, int status)
{
    g_autofree char *text = g_strdup_printf("%d", status);
    error_add_detail(error, OVERRIDE "status", text);
}

void api_error_set_code(GError **error, const char *code)
{
    error_add_detail(error, OVERRIDE "code", code);
}

void api_error_set_retryable(GError **error, bool is_retryable)
{
    error_add_detail(error, OVERRIDE "retryable", is_retryable ? "true" : "false");
}
