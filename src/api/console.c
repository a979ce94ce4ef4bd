/* The web console's files and /llms.txt. They are the same for everyone, so they need no key. */
#include "api/call.h"
#include "base/embedded.h"

extern const EmbeddedFile console_files[];

/* With no trusted-types policy allowed, no string can become markup or script. */
#define CONTENT_SECURITY_POLICY                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

static const struct {
    const char *suffix, *type;
} media_types[] = {
    {".html", "text/html; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

static const char *media_type_of(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(media_types); i++)
        if (g_str_has_suffix(name, media_types[i].suffix))
            return media_types[i].type;
    return "text/plain; charset=utf-8";
}

static bool send_file(ApiCall *call, const char *name, GError **error)
{
    const EmbeddedFile *file = console_files;
    while (file->name && !g_str_equal(file->name, name))
        file++;
    if (!file->name)
        return fail(error, ERROR_NOT_FOUND, "no such file");
    HttpHead *response = call->http->response;
    http_header_set(response, "Content-Security-Policy", CONTENT_SECURITY_POLICY);
    http_header_set(response, "X-Content-Type-Options", "nosniff");
    http_header_set(response, "Referrer-Policy", "no-referrer");
    http_header_set(response, "Cross-Origin-Opener-Policy", "same-origin");
    http_header_set(response, "Cache-Control", "no-cache");
    http_respond(call->http, 200, media_type_of(name), file->data, file->size);
    return true;
}

static bool get_page(ApiCall *call, GError **error)
{
    return send_file(call, "index.html", error);
}

static bool get_asset(ApiCall *call, GError **error)
{
    return send_file(call, api_parameter(call, "name"), error);
}

static bool get_guide(ApiCall *call, GError **error)
{
    return send_file(call, "llms.txt", error);
}

const Route console_routes[] = {
    {"GET", "/console", get_page},
    {"GET", "/console/", get_page},
    {"GET", "/console/{name}", get_asset},
    {"GET", "/llms.txt", get_guide},
    {0},
};
