#include "agent/process/table.h"

#include "agent/system.h"

#include <pthread.h>
#include <string.h>

#define RECORD_SIZE_MAX ((size_t)384 << 10)
#define BRIEF_WORDS 16
#define BRIEF_WORD_SIZE 1024

/* What goes first when room is short. */
typedef enum {
    WORTH_READ,   /* it ended, and somebody saw that */
    WORTH_UNREAD, /* it ended unwatched */
    WORTH_IN_USE,
} Worth;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(ProcessList, Process) processes = TAILQ_HEAD_INITIALIZER(processes);
static size_t record_count, record_memory;
static uint32_t running_count, command_count;
static uint64_t last_number;
static int64_t last_command_end;

void table_lock(void)
{
    pthread_mutex_lock(&lock);
}

void table_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void table_wait(int64_t deadline_ms)
{
    struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
    if (deadline_ms)
        pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline);
    else
        pthread_cond_wait(&changed, &lock);
}

void table_notify(void)
{
    pthread_cond_broadcast(&changed);
}

/* A record must fit in a frame, so it keeps just the start of a very long command. */
static void put_record(FrameWriter *record, const SpawnSpec *spec)
{
    frame_begin(record, REQUEST_SPAWN);
    spawn_spec_put(record, spec);
    if (!record->is_bad && record->size <= RECORD_SIZE_MAX && spawn_spec_is_short(spec))
        return;

    char words[BRIEF_WORDS][BRIEF_WORD_SIZE];
    const char *arguments[BRIEF_WORDS + 2] = {0};
    size_t count = 0;
    for (; count < BRIEF_WORDS && spec->arguments[count]; count++) {
        snprintf(words[count], sizeof words[count], "%s", spec->arguments[count]);
        arguments[count] = words[count];
    }
    arguments[count] = "...";
    SpawnSpec brief = *spec;
    brief.arguments = arguments;
    brief.variables = NULL;
    frame_writer_done(record);
    frame_begin(record, REQUEST_SPAWN);
    spawn_spec_put(record, &brief);
}

Process *table_add(const SpawnSpec *spec)
{
    if (running_count >= PROCESS_RUNNING_MAX) {
        errno = EAGAIN;
        return NULL;
    }
    FrameWriter copy = {0};
    put_record(&copy, spec);
    Process *process = copy.is_bad ? NULL : malloc(sizeof *process);
    if (!process) {
        frame_writer_done(&copy);
        errno = ENOMEM;
        return NULL;
    }
    Frame fields = {.unread = copy.data + FRAME_HEADER_SIZE,
                    .unread_size = copy.size - FRAME_HEADER_SIZE};
    *process = (Process){.number = ++last_number,
                         .spec = copy,
                         .id = frame_get_string(&fields),
                         .flags = spec->flags,
                         .is_starting = true,
                         .child = CHILD_NONE,
                         .doorbell = -1};
    output_init(&process->output);
    TAILQ_INSERT_TAIL(&processes, process, link);
    record_count++;
    record_memory += sizeof *process + copy.capacity;
    running_count++;
    command_count += !(process->flags & SPAWN_SERVICE);
    return process;
}

void table_mark_started(Process *process)
{
    process->is_starting = false;
    table_notify();
}

void table_mark_ended(Process *process, ProcessExit exit)
{
    process->exit = exit;
    running_count--;
    if (!(process->flags & SPAWN_SERVICE)) {
        command_count--;
        last_command_end = exit.ended_at;
    }
}

void table_mark_revived(Process *process)
{
    process->exit = (ProcessExit){0};
    process->was_exit_read = false;
    running_count++;
}

void table_remove(Process *process)
{
    if (process->is_starting) {
        table_mark_ended(process, (ProcessExit){.ended_at = last_command_end});
        table_mark_started(process);
    }
    TAILQ_REMOVE(&processes, process, link);
    record_count--;
    record_memory -= sizeof *process + process->spec.capacity;
    while (output_drop_oldest(&process->output))
        continue;
    frame_writer_done(&process->spec);
    free(process);
}

static Worth worth_of(const Process *process)
{
    if (!process_has_ended(process) || process->doorbell >= 0)
        return WORTH_IN_USE;
    return process->was_exit_read ? WORTH_READ : WORTH_UNREAD;
}

static bool lacks_memory(void)
{
    return record_memory + output_memory() > PROCESS_MEMORY_MAX;
}

static void drop_output(Worth worth)
{
    for (Process *process = TAILQ_FIRST(&processes); process && lacks_memory();
         process = TAILQ_NEXT(process, link))
        while (worth_of(process) == worth && lacks_memory() && output_drop_oldest(&process->output))
            continue;
}

/* Records are small, so they outlast their output, unless they take much of the room themselves. */
static void drop_records(Worth worth)
{
    Process *next = TAILQ_FIRST(&processes);
    while (next && (record_count > PROCESS_RECORDS_MAX || record_memory > PROCESS_MEMORY_MAX / 4)) {
        Process *process = next;
        next = TAILQ_NEXT(process, link);
        if (worth_of(process) == worth)
            table_remove(process);
    }
}

void table_trim(void)
{
    drop_records(WORTH_READ);
    drop_records(WORTH_UNREAD);
    for (Worth worth = WORTH_READ; worth <= WORTH_IN_USE; worth++)
        drop_output(worth);
}

static Process *find(ProcessSelector selector)
{
    Process *process = TAILQ_LAST(&processes, ProcessList);
    for (; process; process = TAILQ_PREV(process, ProcessList, link))
        if (selector.id[0] ? strcmp(process->id, selector.id) == 0
                           : process->child.pid == (pid_t)selector.pid)
            break;
    return process;
}

Process *table_find(ProcessSelector selector)
{
    Process *process;
    while ((process = find(selector)) && process->is_starting)
        table_wait(0);
    return process;
}

Process *table_next(uint64_t *position)
{
    Process *process = TAILQ_FIRST(&processes);
    while (process && (process->number <= *position || process->is_starting))
        process = TAILQ_NEXT(process, link);
    if (process)
        *position = process->number;
    return process;
}

void table_activity(uint32_t *ret_running, int64_t *ret_last_end)
{
    *ret_running = command_count;
    *ret_last_end = last_command_end;
}
