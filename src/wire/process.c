#include "wire/process.h"

#include <stdlib.h>

#define SHORT_ARGUMENTS_MAX 4096
#define SHORT_VARIABLES_MAX 1024
#define LAST_TIME UINT64_C(253402300799000000) /* the end of the year 9999 */

void spawn_spec_put(FrameWriter *writer, const SpawnSpec *spec)
{
    frame_put_string(writer, spec->id);
    frame_put_u32(writer, spec->flags);
    frame_put_u64(writer, spec->timeout_ms);
    frame_put_u32(writer, spec->columns);
    frame_put_u32(writer, spec->rows);
    frame_put_string(writer, spec->user);
    frame_put_string(writer, spec->cwd);
    frame_put_string(writer, spec->tag);
    frame_put_strings(writer, spec->arguments);
    frame_put_strings(writer, spec->variables);
}

SpawnSpec spawn_spec_get(Frame *frame)
{
    SpawnSpec spec;
    spec.id = frame_get_string(frame);
    spec.flags = frame_get_u32(frame);
    spec.timeout_ms = frame_get_u64(frame);
    spec.columns = frame_get_u32(frame);
    spec.rows = frame_get_u32(frame);
    spec.user = frame_get_string(frame);
    spec.cwd = frame_get_string(frame);
    spec.tag = frame_get_string(frame);
    spec.arguments = frame_get_strings(frame, PROCESS_ARGUMENTS_MAX);
    spec.variables = frame_get_strings(frame, PROCESS_VARIABLES_MAX);
    frame->is_bad = frame->is_bad || !spec.id[0] || !spec.arguments[0];
    return spec;
}

void spawn_spec_done(SpawnSpec *spec)
{
    free((void *)spec->arguments);
    free((void *)spec->variables);
    *spec = (SpawnSpec){0};
}

bool spawn_spec_is_short(const SpawnSpec *spec)
{
    return strings_count(spec->arguments) <= SHORT_ARGUMENTS_MAX &&
           strings_count(spec->variables) <= SHORT_VARIABLES_MAX;
}

void spawn_context_put(FrameWriter *writer, const SpawnContext *context)
{
    frame_put_u32(writer, context->flags);
    frame_put_u32(writer, context->inherited_count);
    frame_put_strings(writer, context->shadowed);
}

SpawnContext spawn_context_get(Frame *frame, const SpawnSpec *spec)
{
    SpawnContext context = {0};
    if (frame->unread_size == 0)
        return context;
    context.flags = frame_get_u32(frame);
    context.inherited_count = frame_get_u32(frame);
    context.shadowed = frame_get_strings(frame, PROCESS_VARIABLES_MAX);
    frame->is_bad |= context.inherited_count > strings_count(spec->variables);
    return context;
}

void spawn_context_done(SpawnContext *context)
{
    free((void *)context->shadowed);
}

void process_selector_put(FrameWriter *writer, ProcessSelector selector)
{
    frame_put_string(writer, selector.id);
    frame_put_u32(writer, selector.pid);
}

ProcessSelector process_selector_get(Frame *frame)
{
    const char *id = frame_get_string(frame);
    return (ProcessSelector){id, frame_get_u32(frame)};
}

void process_exit_put(FrameWriter *writer, const ProcessExit *exit)
{
    frame_put_u32(writer, exit->ending);
    frame_put_u32(writer, (uint32_t)exit->code);
    frame_put_u32(writer, (uint32_t)exit->signal);
    frame_put_u32(writer, exit->was_oom_killed);
    frame_put_u64(writer, (uint64_t)exit->ended_at);
}

ProcessExit process_exit_get(Frame *frame)
{
    ProcessExit exit;
    exit.ending = (ProcessEnding)frame_get_at_most(frame, ENDING_TIMED_OUT);
    exit.code = (int)frame_get_at_most(frame, 255);
    exit.signal = (int)frame_get_at_most(frame, 64);
    exit.was_oom_killed = frame_get_at_most(frame, 1);
    exit.ended_at = process_time_get(frame);
    return exit;
}

int64_t process_time_get(Frame *frame)
{
    uint64_t time = frame_get_u64(frame);
    return (int64_t)(time < LAST_TIME ? time : LAST_TIME);
}
