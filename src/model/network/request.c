#include "model/network/request.h"

#include <string.h>

bool request_header_is(const char *name, const char *known)
{
    for (; *known; name++, known++)
        if (g_ascii_tolower(*name) != g_ascii_tolower(*known) && !(*name == '_' && *known == '-'))
            return false;
    return !*name;
}

const char *request_header(const EgressRequest *request, const char *name)
{
    const char *value = NULL;
    for (size_t i = 0; i < request->header_count; i++)
        if (request_header_is(request->headers[i].name, name))
            value = value ? "" : request->headers[i].value;
    return value;
}

bool request_has_type(const EgressRequest *request, const char *type)
{
    const char *value = request_header(request, "Content-Type");
    size_t size = strlen(type);
    return value && g_ascii_strncasecmp(value, type, size) == 0 && strchr("; ", value[size]) &&
           !strchr(value, ',');
}

bool request_has_read(const EgressRequest *request, size_t size)
{
    return !request->has_body || request->is_body_whole || request->body_size >= size;
}

/* As servers do it, which keep a bad escape. A NUL becomes a control character that hides nothing
 * after it. */
static char *decode(const char *text, size_t size)
{
    GString *out = g_string_sized_new(size);
    for (size_t i = 0; i < size; i++) {
        int byte = text[i] == '+' ? ' ' : text[i];
        if (byte == '%' && size - i > 2 && g_ascii_isxdigit(text[i + 1]) &&
            g_ascii_isxdigit(text[i + 2])) {
            byte = g_ascii_xdigit_value(text[i + 1]) * 16 + g_ascii_xdigit_value(text[i + 2]);
            i += 2;
        }
        g_string_append_c(out, byte ? (char)byte : '\1');
    }
    return g_string_free(out, FALSE);
}

static char *decode_name(const char *text, size_t size)
{
    g_autofree char *name = g_strchug(decode(text, size));
    const char *start = name + strspn(name, "[]");
    return g_strdelimit(g_ascii_strdown(start, (gssize)strcspn(start, "[]\1")), ". ", '_');
}

static void parameter_clear(void *data)
{
    Parameter *parameter = data;
    g_free(parameter->name);
    g_free(parameter->value);
}

GArray *parameters_parse(const char *text, size_t size)
{
    GArray *parameters = g_array_new(FALSE, FALSE, sizeof(Parameter));
    g_array_set_clear_func(parameters, parameter_clear);
    for (size_t start = 0, end = 0; start < size; start = ++end) {
        while (end < size && text[end] != '&' && text[end] != ';')
            end++;
        const char *equals = memchr(text + start, '=', end - start);
        if (!equals)
            continue;
        size_t middle = (size_t)(equals - text);
        Parameter parameter = {decode_name(text + start, middle - start),
                               decode(equals + 1, end - middle - 1)};
        g_array_append_val(parameters, parameter);
    }
    return parameters;
}

GArray *request_parameters(const EgressRequest *request)
{
    const char *mark = strchr(request->target, '?');
    return mark ? parameters_parse(mark + 1, strlen(mark + 1)) : NULL;
}
