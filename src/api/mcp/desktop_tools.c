#include "api/mcp/tools.h"
#include "control/service/desktop.h"

bool tool_screenshot(ToolCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = tool_sandbox(call, error);
    g_autoptr(GBytes) image = sandbox ? desktop_screenshot(sandbox->id, error) : NULL;
    if (image && g_bytes_get_size(image) > (size_t)TOOL_IMAGE_MAX)
        return fail(error, ERROR_TOO_LARGE,
                    "the screenshot is too large; save a JPEG with scrot, and use read_file");
    if (image)
        tool_show_image(call, image, "image/png");
    return image != NULL;
}

bool tool_desktop_input(ToolCall *call, GError **error)
{
    g_autoptr(GArray) actions = desktop_actions_read(call->arguments, error);
    g_autoptr(Sandbox) sandbox = actions ? tool_sandbox(call, error) : NULL;
    if (!sandbox || !desktop_act(sandbox->id, actions, error))
        return false;
    tool_say(call, "Done. A screenshot shows the effect.");
    return true;
}
