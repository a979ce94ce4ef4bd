#include "model/network/override.h"

#include <string.h>

#define FORM "application/x-www-form-urlencoded"

static const char *const method_headers[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                             "X-Method-Override", NULL};
static const char *const path_headers[] = {"X-Original-URL", "X-Rewrite-URL", NULL};
static const char *const method_parameters[] = {"_method", "x-http-method-override", "$httpmethod",
                                                NULL};

static bool is_one_of(const char *name, const char *const *known)
{
    for (; *known; known++)
        if (request_header_is(name, *known))
            return true;
    return false;
}

bool method_is_valid(const char *name)
{
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-");
    return length > 0 && length <= METHOD_MAX_LENGTH && !name[length];
}

static void add_method(RequestMethods *methods, const char *text)
{
    g_autofree char *name = g_strstrip(g_ascii_strup(text, -1));
    for (size_t i = 0; i < methods->count; i++)
        if (g_str_equal(methods->names[i], name))
            return;
    if (methods->count == REQUEST_MAX_METHODS || !method_is_valid(name))
        methods->is_unclear = true;
    else
        g_strlcpy(methods->names[methods->count++], name, sizeof methods->names[0]);
}

static void add_parameters(RequestMethods *methods, const GArray *parameters)
{
    for (guint i = 0; parameters && i < parameters->len; i++) {
        const Parameter *parameter = &g_array_index(parameters, Parameter, i);
        if (is_one_of(parameter->name, method_parameters))
            add_method(methods, parameter->value);
    }
}

void request_methods_init(RequestMethods *methods, const EgressRequest *request)
{
    bool is_websocket = request->is_upgrade && g_str_equal(request->method, "GET");
    g_strlcpy(methods->names[0], is_websocket ? METHOD_WEBSOCKET : request->method,
              sizeof methods->names[0]);
    methods->count = 1;
    methods->is_unclear = !method_is_valid(request->method);
    methods->has_unread_form = false;
    if (request->is_upgrade)
        add_method(methods, METHOD_WEBSOCKET);
    for (size_t i = 0; i < request->header_count; i++)
        if (is_one_of(request->headers[i].name, method_headers))
            add_method(methods, request->headers[i].value);
    g_autoptr(GArray) parameters = request_parameters(request);
    add_parameters(methods, parameters);
}

/* Rack takes a body with no type for a form. */
bool request_has_form(const EgressRequest *request)
{
    if (!request->has_body || !g_str_equal(request->method, "POST"))
        return false;
    const char *type = request_header(request, "Content-Type");
    return !type || !type[0] || strcasestr(type, FORM) || strcasestr(type, "multipart/");
}

/* `rest` follows the word `name`. An encoded name (`name*=`) could be any. */
static bool names_override(const char *rest)
{
    rest += strspn(rest, " \t");
    if (*rest != '=')
        return g_str_has_prefix(rest, "*=");
    g_autoptr(GString) field = g_string_new(NULL);
    for (rest++; *rest && !strchr(";\r\n", *rest) && field->len < 64; rest++)
        if (!strchr("\"'\\", *rest))
            g_string_append_c(field, *rest);
    g_string_append_c(g_string_truncate(field, strlen(g_strchomp(field->str))), '=');
    g_autoptr(GArray) parameters = parameters_parse(field->str, field->len);
    return parameters->len > 0 &&
           is_one_of(g_array_index(parameters, Parameter, 0).name, method_parameters);
}

/* It ignores the parts' borders, over which parsers disagree. */
static bool has_override_part(const char *body, size_t size)
{
    g_autoptr(GString) text = g_string_new_len(body, (gssize)size);
    for (size_t i = 1; i < size; i++)
        if (strchr("; \t:", text->str[i - 1]) &&
            g_ascii_strncasecmp(text->str + i, "name", strlen("name")) == 0 &&
            names_override(text->str + i + strlen("name")))
            return true;
    return false;
}

void request_methods_add_form(RequestMethods *methods, const EgressRequest *request)
{
    if (!request->is_body_whole || request_header(request, "Content-Encoding")) {
        methods->has_unread_form = true;
        add_method(methods, "PUT");
        add_method(methods, "PATCH");
        add_method(methods, "DELETE");
        return;
    }
    if (!request_has_type(request, "multipart/form-data")) {
        g_autoptr(GArray) parameters = parameters_parse(request->body, request->body_size);
        add_parameters(methods, parameters);
    }
    if (!request_has_type(request, FORM) && has_override_part(request->body, request->body_size))
        methods->is_unclear = true;
}

bool request_overrides_path(const EgressRequest *request)
{
    for (size_t i = 0; i < request->header_count; i++)
        if (is_one_of(request->headers[i].name, path_headers))
            return true;
    return false;
}
