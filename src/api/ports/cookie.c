#include "api/ports/cookie.h"

#include "api/ports/ingress.h"

#define NAME "space_preview"
/* Browsers let only this very host set a cookie with this prefix, and only over https. */
#define SECURE_NAME "__Host-" NAME
#define MAX_VALUES 8

void cookie_give(HttpExchange *exchange, const char *value)
{
    bool is_secure = ingress_is_secure(exchange);
    g_autofree char *cookie = g_strdup_printf(
        "%s=%s; Path=/; Max-Age=%d; HttpOnly; SameSite=Lax%s", is_secure ? SECURE_NAME : NAME,
        value, (int)(PORT_COOKIE_LIFETIME / SECONDS(1)), is_secure ? "; Secure" : "");
    http_header_add(exchange->response, "Set-Cookie", cookie);
}

/* The value if `pair` is name=value; else NULL. */
static const char *value_of(const char *pair, const char *name)
{
    if (g_ascii_strncasecmp(pair, name, strlen(name)) != 0)
        return NULL;
    const char *rest = pair + strlen(name);
    rest += strspn(rest, " \t");
    return *rest == '=' ? rest + 1 : NULL;
}

static const char *our_value(const char *pair)
{
    const char *value = value_of(pair, NAME);
    return value ? value : value_of(pair, SECURE_NAME);
}

static void append_part(GString *list, const char *part)
{
    g_string_append(list, list->len > 0 ? "; " : "");
    g_string_append(list, part);
}

char **cookie_take(HttpHead *request)
{
    GPtrArray *values = g_ptr_array_new();
    g_autoptr(GString) others = g_string_new(NULL);
    for (size_t i = 0; i < request->header_count; i++) {
        if (g_ascii_strcasecmp(request->headers[i].name, "Cookie") != 0)
            continue;
        g_auto(GStrv) pairs = g_strsplit(request->headers[i].value, ";", -1);
        for (char **pair = pairs; *pair; pair++) {
            const char *value = our_value(g_strstrip(*pair));
            if (!value && **pair)
                append_part(others, *pair);
            else if (value && values->len < MAX_VALUES)
                g_ptr_array_add(values, g_strdup(value));
        }
    }
    http_header_remove(request, "Cookie");
    if (others->len > 0)
        http_header_add(request, "Cookie", others->str);
    g_ptr_array_add(values, NULL);
    return (char **)g_ptr_array_free(values, false);
}

static void add_confined(HttpHead *response, const char *cookie)
{
    g_auto(GStrv) parts = g_strsplit(cookie, ";", -1);
    if (!parts[0] || !*g_strstrip(parts[0]) || our_value(parts[0]))
        return;
    g_autoptr(GString) kept = g_string_new(parts[0]);
    for (char **attribute = parts + 1; *attribute; attribute++)
        if (!value_of(g_strstrip(*attribute), "Domain"))
            append_part(kept, *attribute);
    http_header_add(response, "Set-Cookie", kept->str);
}

void cookie_confine(HttpHead *response)
{
    g_autoptr(GPtrArray) cookies = g_ptr_array_new();
    for (size_t i = 0; i < response->header_count; i++)
        if (g_ascii_strcasecmp(response->headers[i].name, "Set-Cookie") == 0)
            g_ptr_array_add(cookies, (char *)response->headers[i].value);
    http_header_remove(response, "Set-Cookie");
    for (size_t i = 0; i < cookies->len; i++)
        add_confined(response, cookies->pdata[i]);
}
