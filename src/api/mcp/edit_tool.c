#include "api/mcp/tools.h"
#include "base/cleanup.h"
#include "control/files/transfer.h"

#include <string.h>

#define EDIT_SIZE_MAX MIB(8)

/* Models send several edits of one file at once, and each must see the one before. So the edits of
 * a sandbox take turns. */
static GMutex turns_lock;
static GCond turn_ended;
static GList *edited_sandboxes;

static void begin_turn(const char *sandbox_id)
{
    SCOPE_LOCK(&turns_lock);
    while (g_list_find_custom(edited_sandboxes, sandbox_id, (GCompareFunc)strcmp))
        g_cond_wait(&turn_ended, &turns_lock);
    edited_sandboxes = g_list_prepend(edited_sandboxes, (char *)sandbox_id);
}

static void end_turn(const char *sandbox_id)
{
    SCOPE_LOCK(&turns_lock);
    edited_sandboxes = g_list_remove(edited_sandboxes, sandbox_id);
    g_cond_broadcast(&turn_ended);
}

typedef struct {
    const char *old_text, *new_text;
    bool replaces_all;
} Replacement;

static char *read_text(const FilePlace *place, GError **error)
{
    g_autoptr(FileReader) reader = file_reader_open(place, 0, EDIT_SIZE_MAX + 1, error);
    g_autoptr(GBytes) bytes = reader ? file_reader_gather(reader, error) : NULL;
    if (!bytes)
        return NULL;
    size_t size = 0;
    const char *data = g_bytes_get_data(bytes, &size) ?: "";
    if (size <= (size_t)EDIT_SIZE_MAX && !memchr(data, '\0', size))
        return g_strndup(data, size);
    error_set(error, ERROR_INVALID, "the file is binary or over 8 MiB; change it with run_command");
    return NULL;
}

/* A model writes LF, whatever the file has. */
static char *in_line_ends_of(const char *file, const char *text)
{
    const char *first = strchr(file, '\n');
    if (!first || first == file || first[-1] != '\r' || strchr(text, '\r'))
        return g_strdup(text);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    return g_strjoinv("\r\n", lines);
}

static GString *replace(const char *file, const Replacement *replacement, size_t *ret_count,
                        GError **error)
{
    const char *given = replacement->old_text;
    g_autofree char *converted = in_line_ends_of(file, given);
    bool converts = strstr(file, converted) != NULL;
    const char *old_text = converts ? converted : given;
    g_autofree char *new_text =
        converts ? in_line_ends_of(file, replacement->new_text) : g_strdup(replacement->new_text);
    const char *first = strstr(file, old_text);
    if (!first || (!replacement->replaces_all && strstr(first + 1, old_text))) {
        error_set(error, ERROR_INVALID, "%s",
                  first ? "old_string is in the file more than once; add lines around it, or set "
                          "replace_all"
                        : "old_string is not in the file; it must match exactly, white space too");
        return NULL;
    }
    g_autoptr(GString) result = g_string_new(NULL);
    size_t old_size = strlen(old_text);
    const char *end = file + strlen(file);
    for (const char *at = first; at && result->len <= (size_t)EDIT_SIZE_MAX; (*ret_count)++) {
        g_string_append(g_string_append_len(result, file, at - file), new_text);
        file = at + old_size;
        at = memmem(file, (size_t)(end - file), old_text, old_size);
    }
    if (g_string_append(result, file)->len <= (size_t)EDIT_SIZE_MAX)
        return g_steal_pointer(&result);
    error_set(error, ERROR_TOO_LARGE, "the file would be over 8 MiB");
    return NULL;
}

static bool edit(ToolCall *call, const ToolFile *target, const Replacement *replacement,
                 GError **error)
{
    size_t count = 0;
    g_autofree char *file = read_text(&target->place, error);
    g_autoptr(GString) result = file ? replace(file, replacement, &count, error) : NULL;
    g_autofree char *path =
        result ? tool_put_file(target, 0, result->str, result->len, error) : NULL;
    if (path)
        tool_say(call, "Made %zu replacement%s in %.4096s", count, count == 1 ? "" : "s", path);
    return path != NULL;
}

bool tool_edit_file(ToolCall *call, GError **error)
{
    const json_t *arguments = call->arguments;
    Replacement replacement = {0};
    if (!json_read_string(arguments, "old_string", JSON_REQUIRED, &replacement.old_text, error) ||
        !json_read_string(arguments, "new_string", JSON_REQUIRED, &replacement.new_text, error) ||
        !json_read_bool(arguments, "replace_all", JSON_OPTIONAL, &replacement.replaces_all, error))
        return false;
    if (!replacement.old_text[0])
        return fail(error, ERROR_INVALID, "old_string is empty; to make a file, use write_file");
    g_auto(ToolFile) target = {0};
    if (!tool_find_file(call, JSON_REQUIRED, &target, error))
        return false;
    begin_turn(target.sandbox->id);
    bool is_done = edit(call, &target, &replacement, error);
    end_turn(target.sandbox->id);
    return is_done;
}
