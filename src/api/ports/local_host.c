#include "api/ports/local_host.h"

#include <string.h>

/* True if the header's URL had the origin `from`. */
static bool replace_origin(HttpHead *head, const char *name, const char *from, const char *to)
{
    const char *url = http_header_get(head, name);
    size_t length = strlen(from);
    if (!url || g_ascii_strncasecmp(url, from, length) != 0 || !strchr("/?#", url[length]))
        return false;
    g_autofree char *moved = g_strconcat(to, url + length, NULL);
    http_header_set(head, name, moved);
    return true;
}

void local_host_translate_request(LocalHost *ret, HttpHead *request, bool is_secure, uint16_t port)
{
    g_autofree char *preview = g_strdup(http_header_get(request, "Host"));
    g_autofree char *local = g_strdup_printf("localhost:%u", port);
    *ret = (LocalHost){g_strconcat(is_secure ? "https://" : "http://", preview, NULL),
                       g_strconcat("http://", local, NULL)};
    http_header_set(request, "Host", local);
    replace_origin(request, "Referer", ret->preview, ret->local);
    /* Next.js and Rails compare Origin with X-Forwarded-Host, where there is one. */
    if (replace_origin(request, "Origin", ret->preview, ret->local))
        http_header_remove(request, "X-Forwarded-Host");
    else
        http_header_set(request, "X-Forwarded-Host", preview);
}

void local_host_translate_response(const LocalHost *host, HttpHead *response)
{
    if (!host->local)
        return;
    /* A server that heeds X-Forwarded-Proto names itself with https. */
    g_autofree char *secure = g_strconcat("https", host->local + strlen("http"), NULL);
    if (!replace_origin(response, "Location", host->local, host->preview))
        replace_origin(response, "Location", secure, host->preview);
    replace_origin(response, "Access-Control-Allow-Origin", host->local, host->preview);
}

void local_host_done(LocalHost *host)
{
    g_free(host->preview);
    g_free(host->local);
}
