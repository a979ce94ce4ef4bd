#include "control/volume/folder.h"

#include "control/guest/agent.h"
#include "model/mount.h"
#include "wire/share.h"

#include <string.h>

#define SOURCE_MAX 128

Guest *folder_mount(const Sandbox *sandbox, const FolderRequest *request, GError **error)
{
    if (!mount_check_path("path", request->path, error) ||
        (strlen(request->source) > SOURCE_MAX &&
         !fail_field(error, "source", "`source` is at most %d bytes", SOURCE_MAX)))
        return NULL;
    g_autoptr(Guest) awake =
        request->wakes ? guest_open(sandbox->id, GUEST_USE_ACCESS, error) : NULL;
    g_autoptr(AgentCall) call =
        awake || !request->wakes ? agent_open(sandbox->id, GUEST_USE_PROBE, error) : NULL;
    if (!call)
        return NULL;
    /* Apart from the names of volumes, so that a client cannot stand in for one. */
    g_autofree char *source = g_strconcat("folder:", request->source, NULL);
    uint32_t flags = request->is_read_only ? MOUNT_FOLDER | MOUNT_READ_ONLY : MOUNT_FOLDER;
    mount_request_put(agent_begin(call, REQUEST_MOUNT),
                      &(MountRequest){request->path, source, flags, sandbox->default_user});
    return agent_take_connection(call, error);
}
