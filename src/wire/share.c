#include "wire/share.h"

#include <string.h>

void share_put_target(FrameWriter *writer, const ShareTarget *target)
{
    const uint64_t numbers[] = {target->node, target->parent, target->identity.inode,
                                target->identity.birth};
    frame_put_rest(writer, numbers, sizeof numbers);
    frame_put_string(writer, target->path);
}

ShareTarget share_get_target(Frame *frame)
{
    ShareTarget target;
    target.node = frame_get_u64(frame);
    target.parent = frame_get_u64(frame);
    target.identity.inode = frame_get_u64(frame);
    target.identity.birth = frame_get_u64(frame);
    target.path = frame_get_string(frame);
    return target;
}

void share_put_stat(FrameWriter *writer, const ShareStat *status)
{
    frame_put_rest(writer, status, sizeof *status);
}

ShareStat share_get_stat(Frame *frame)
{
    ShareStat status = {0};
    frame->is_bad |= frame->unread_size < sizeof status;
    if (frame->is_bad)
        return status;
    memcpy(&status, frame->unread, sizeof status);
    frame->unread += sizeof status;
    frame->unread_size -= sizeof status;
    return status;
}

void mount_request_put(FrameWriter *writer, const MountRequest *request)
{
    frame_put_string(writer, request->path);
    frame_put_string(writer, request->source);
    frame_put_u32(writer, request->flags);
    frame_put_string(writer, request->user);
    frame_put_strings(writer, request->volume_paths);
}
