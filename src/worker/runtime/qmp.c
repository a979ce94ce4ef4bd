#include "worker/runtime/qmp.h"

#include "worker/runtime/runtime.h"

#include <string.h>

#define LINE_MAX_SIZE 8192
#define MESSAGES_MAX 1000

static json_t *read_message(Stream *control, Deadline deadline, GError **error)
{
    char line[LINE_MAX_SIZE];
    for (size_t size = 0; size < sizeof line;) {
        ssize_t count = stream_read(control, line + size, sizeof line - size, deadline, error);
        if (count == 0)
            error_set(error, ERROR_INTERNAL, "the VMM has ended");
        if (count <= 0)
            return NULL;
        size += (size_t)count;
        const char *end = memchr(line, '\n', size);
        if (end) {
            size_t length = (size_t)(end + 1 - line);
            stream_unread(control, end + 1, size - length);
            return json_parse(line, length, error);
        }
    }
    error_set(error, ERROR_PROTOCOL, "a message is over %d bytes", LINE_MAX_SIZE);
    return NULL;
}

static bool exchange(Stream *control, const char *request, const char *event, GError **error)
{
    Deadline deadline = deadline_in(VM_CONTROL_TIMEOUT);
    if (!stream_write(control, request, strlen(request), deadline, error))
        return false;
    bool has_returned = false;
    for (int i = 0; i < MESSAGES_MAX; i++) {
        auto_json json_t *message = read_message(control, deadline, error);
        if (!message)
            return false;
        const char *refusal = json_get_string(json_object_get(message, "error"), "desc");
        if (refusal)
            return fail(error, ERROR_INTERNAL, "%.500s", refusal);
        has_returned = has_returned || json_object_get(message, "return");
        if (g_strcmp0(json_get_string(message, "event"), event) == 0)
            event = NULL;
        if (has_returned && !event)
            return true;
    }
    return fail(error, ERROR_PROTOCOL, "no answer among %d messages", MESSAGES_MAX);
}

bool qmp_execute_until(Vm *vm, const char *command, json_t *arguments, const char *event,
                       GError **error)
{
    auto_json json_t *request =
        json_pack("{s:s, s:o*}", "execute", command, "arguments", arguments);
    g_autofree char *text = json_format(request);
    Stream *control = vm_control(vm, error);
    if (control && exchange(control, text, event, error))
        return true;
    vm_drop_control(vm);
    return fail_prefix(error, "QEMU, %s", command);
}

bool qmp_execute(Vm *vm, const char *command, json_t *arguments, GError **error)
{
    return qmp_execute_until(vm, command, arguments, NULL, error);
}
