/* The tools. tools.json describes them to the model, and says which arguments each may have. */
#pragma once

#include "control/files/files.h"
#include "control/workspace/workspace.h"
#include "http/server.h"

/* Clients refuse or cut a result of much more than 10 000 tokens. */
#define TOOL_TEXT_MAX ((size_t)30 << 10)
/* In base64 this is the 5 MB that models take. */
#define TOOL_IMAGE_MAX ((int64_t)3750000)
#define TOOL_WAIT_MAX 600 /* seconds */

typedef struct {
    const HttpExchange *http;
    Workspace workspace;
    const char *tag; /* stands for the request, on the processes that it starts */
    const json_t *arguments;
    json_t *content; /* the result so far */
    bool is_error;
} ToolCall;

typedef bool (*ToolFunc)(ToolCall *call, GError **error);

/* The result of tools/list. */
json_t *tools_list(void);
/* The result of tools/call. It fails only if there is no such tool: all else is for the model. */
json_t *tools_call(ToolCall *call, const char *name, GError **error);

/* The sandbox that the argument `sandbox` names, or else the main one. */
Sandbox *tool_sandbox(ToolCall *call, GError **error);
/* A relative path starts where commands do. */
char *tool_path(const Sandbox *sandbox, const char *path);
/* Both add a piece of text to the result. Bytes that are not UTF-8 are replaced. */
void tool_say(ToolCall *call, const char *format, ...) G_GNUC_PRINTF(2, 3);
void tool_show(ToolCall *call, const char *bytes, size_t size);
void tool_show_image(ToolCall *call, GBytes *bytes, const char *type);
/* At most `size`, and less if that would end inside a character. */
size_t text_whole_size(const char *bytes, size_t size);

/* The file that the arguments `path`, `user` and `sandbox` name. */
typedef struct {
    Sandbox *sandbox;
    char *path;
    FilePlace place;
} ToolFile;

bool tool_find_file(ToolCall *call, JsonNeed need, ToolFile *ret, GError **error);
void tool_file_done(ToolFile *target);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ToolFile, tool_file_done)
/* `flags` are PUT_ ones. Returns the absolute path. */
char *tool_put_file(const ToolFile *target, unsigned flags, const void *bytes, size_t size,
                    GError **error);

bool tool_run_command(ToolCall *call, GError **error);
bool tool_read_output(ToolCall *call, GError **error);
bool tool_read_file(ToolCall *call, GError **error);
bool tool_write_file(ToolCall *call, GError **error);
bool tool_edit_file(ToolCall *call, GError **error);
bool tool_search_files(ToolCall *call, GError **error);
bool tool_list_files(ToolCall *call, GError **error);
bool tool_add_service(ToolCall *call, GError **error);
bool tool_list_services(ToolCall *call, GError **error);
bool tool_restart_service(ToolCall *call, GError **error);
bool tool_remove_service(ToolCall *call, GError **error);
bool tool_screenshot(ToolCall *call, GError **error);
bool tool_desktop_input(ToolCall *call, GError **error);
bool tool_request_access(ToolCall *call, GError **error);
/* Says what the sandbox has been denied since that time, if anything, and what would allow it. */
void tool_explain_denials(ToolCall *call, const Sandbox *sandbox, int64_t since);
/* Kills the commands that the request with this tag has started. */
void tools_cancel(Workspace workspace, const char *tag);
