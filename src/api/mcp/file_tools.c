#include "api/mcp/tools.h"
#include "base/base64.h"
#include "base/log.h"
#include "control/files/transfer.h"

#include <string.h>
#include <sys/stat.h>

#define DEPTH_MAX 32

void tool_file_done(ToolFile *target)
{
    sandbox_free(target->sandbox);
    g_free(target->path);
}

char *tool_path(const Sandbox *sandbox, const char *path)
{
    bool is_relative = path[0] != '/' && path[0] != '~';
    return is_relative && sandbox->workdir ? g_build_filename(sandbox->workdir, path, NULL)
                                           : g_strdup(path);
}

bool tool_find_file(ToolCall *call, JsonNeed need, ToolFile *ret, GError **error)
{
    const char *path = ".";
    if (!json_read_string(call->arguments, "path", need, &path, error) ||
        !json_read_string(call->arguments, "user", JSON_OPTIONAL, &ret->place.user, error))
        return false;
    ret->sandbox = tool_sandbox(call, error);
    if (!ret->sandbox)
        return false;
    ret->place.sandbox_id = ret->sandbox->id;
    ret->place.path = ret->path = tool_path(ret->sandbox, path);
    return true;
}

static const char *image_type(const char *bytes, size_t size)
{
    static const struct {
        size_t at;
        const char *mark, *type;
    } kinds[] = {
        {0, "\x89PNG\r\n\x1a\n", "image/png"},
        {0, "\xff\xd8\xff", "image/jpeg"},
        {0, "GIF87a", "image/gif"},
        {0, "GIF89a", "image/gif"},
        {8, "WEBPVP8", "image/webp"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        size_t length = strlen(kinds[i].mark);
        if (size >= kinds[i].at + length && memcmp(bytes + kinds[i].at, kinds[i].mark, length) == 0)
            return kinds[i].type;
    }
    return NULL;
}

static bool show_image(ToolCall *call, const FilePlace *place, const char *type, GError **error)
{
    g_autoptr(FileReader) reader = file_reader_open(place, 0, TOOL_IMAGE_MAX, error);
    if (reader && reader->info->size > TOOL_IMAGE_MAX)
        return fail(error, ERROR_TOO_LARGE,
                    "the image has %" PRId64 " bytes; scale it down to at most %" PRId64,
                    reader->info->size, TOOL_IMAGE_MAX);
    g_autoptr(GBytes) bytes = reader ? file_reader_gather(reader, error) : NULL;
    if (!bytes)
        return false;
    tool_show_image(call, bytes, type);
    return true;
}

bool tool_read_file(ToolCall *call, GError **error)
{
    g_auto(ToolFile) target = {0};
    int64_t offset = 0;
    if (!json_read_int(call->arguments, "offset", JSON_OPTIONAL, 0, INT64_MAX / 2, &offset,
                       error) ||
        !tool_find_file(call, JSON_REQUIRED, &target, error))
        return false;
    g_autoptr(FileReader) reader =
        file_reader_open(&target.place, offset, TOOL_TEXT_MAX + 1, error);
    g_autoptr(GBytes) part = reader ? file_reader_gather(reader, error) : NULL;
    if (!part)
        return false;
    size_t size = 0;
    const char *bytes = g_bytes_get_data(part, &size);
    if (size == 0) {
        tool_say(call, offset ? "[The file ends before this offset.]" : "[The file is empty.]");
        return true;
    }
    if (offset == 0 && image_type(bytes, size))
        return show_image(call, &target.place, image_type(bytes, size), error);
    if (memchr(bytes, '\0', size))
        return fail(error, ERROR_INVALID,
                    "this is a binary file of %" PRId64 " bytes; look at it with run_command",
                    reader->info->size);
    size_t shown = size > TOOL_TEXT_MAX ? text_whole_size(bytes, TOOL_TEXT_MAX) : size;
    tool_show(call, bytes, shown);
    if (shown < size)
        tool_say(call,
                 "[There is more, to %" PRId64
                 " bytes in all. To go on, call read_file with offset "
                 "%" PRId64 ".]",
                 reader->info->size, offset + (int64_t)shown);
    return true;
}

char *tool_put_file(const ToolFile *target, unsigned flags, const void *bytes, size_t size,
                    GError **error)
{
    g_autoptr(FileWriter) writer = file_writer_open(&target->place, FILE_PARENTS, error);
    return writer && file_writer_put(writer, &(FilePut){target->path, flags}, error) &&
                   file_writer_write(writer, bytes, size, error)
               ? file_writer_finish(writer, error)
               : NULL;
}

bool tool_write_file(ToolCall *call, GError **error)
{
    const char *content = NULL;
    bool is_encoded = false;
    bool appends = false;
    if (!json_read_string(call->arguments, "content", JSON_REQUIRED, &content, error) ||
        !json_read_bool(call->arguments, "base64", JSON_OPTIONAL, &is_encoded, error) ||
        !json_read_bool(call->arguments, "append", JSON_OPTIONAL, &appends, error))
        return false;
    g_autoptr(GBytes) bytes =
        is_encoded ? base64_decode(content, error) : g_bytes_new_static(content, strlen(content));
    g_auto(ToolFile) target = {0};
    if (!bytes || !tool_find_file(call, JSON_REQUIRED, &target, error))
        return false;
    g_autofree char *path =
        tool_put_file(&target, appends ? PUT_APPEND : 0, g_bytes_get_data(bytes, NULL),
                      g_bytes_get_size(bytes), error);
    if (path)
        tool_say(call, "Wrote %zu bytes to %.4096s", g_bytes_get_size(bytes), path);
    return path != NULL;
}

/* Escaped, so that a name cannot pose as more lines. */
static char *describe(const FileInfo *info)
{
    g_autofree char *path = log_escape(info->path);
    g_autofree char *target = info->link_target ? log_escape(info->link_target) : NULL;
    if (target)
        return g_strdup_printf("%s -> %s\n", path, target);
    return S_ISDIR(info->mode) ? g_strdup_printf("%s/\n", path)
                               : g_strdup_printf("%s\t%" PRId64 "\n", path, info->size);
}

bool tool_list_files(ToolCall *call, GError **error)
{
    g_auto(ToolFile) target = {0};
    int64_t depth = 1;
    if (!json_read_int(call->arguments, "depth", JSON_OPTIONAL, 1, DEPTH_MAX, &depth, error) ||
        !tool_find_file(call, JSON_OPTIONAL, &target, error))
        return false;
    FilePage page = {.limit = FILE_PAGE_MAX};
    g_autoptr(GPtrArray) infos = files_list_page(&target.place, (uint32_t)depth, &page, error);
    if (!infos)
        return false;
    g_autoptr(GString) text = g_string_new(NULL);
    size_t count = 0;
    for (; count < infos->len; count++) {
        g_autofree char *line = describe(infos->pdata[count]);
        if (text->len + strlen(line) > TOOL_TEXT_MAX)
            break;
        g_string_append(text, line);
    }
    if (count > 0)
        tool_show(call, text->str, text->len);
    if (page.has_more || count < infos->len)
        tool_say(call,
                 "[Cut after %zu entries. For the rest, list a directory further down, or use "
                 "`find` with run_command.]",
                 count);
    else if (count == 0)
        tool_say(call, "[The directory is empty.]");
    return true;
}
