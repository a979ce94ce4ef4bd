#include "worker/template/editor/reply.h"

#include "worker/template/editor/editor.h"

#include <stdio.h>
#include <unistd.h>

static char subject[200];

void reply_set_subject(const char *path)
{
    g_strlcpy(subject, path, sizeof subject);
}

static _Noreturn void reply(char outcome, const json_t *body)
{
    _exit(dprintf(EDITOR_SOCKET_FD, "%c%s", outcome, json_format(body)) < 0);
}

void reply_with_result(const json_t *result)
{
    reply(EDITOR_SUCCEEDED, result);
}

void reply_with_error(const char *format, ...)
{
    char cause[400];
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const char *message = *subject ? g_strjoin(": ", subject, cause, NULL) : cause;
    reply(EDITOR_FAILED, json_pack("{s:o}", "error", json_text(message)));
}
