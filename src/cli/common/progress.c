#include "cli/common/progress.h"

#include "cli/common/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define PERIOD MILLISECONDS(200)
#define CLEAR_LINE "\r\033[K"

static Deadline started, next_line;

static char *size_text(int64_t size)
{
    return g_format_size_full((guint64)size, G_FORMAT_SIZE_IEC_UNITS);
}

static void print_line(const Copy *copy, const char *verb, const char *end)
{
    double seconds = (double)MAX(deadline_in(0) - started, 1) / (double)SECONDS(1);
    g_autofree char *done = size_text(copy->done);
    g_autofree char *rate = size_text((int64_t)((double)copy->done / seconds));
    (void)fprintf(stderr, CLEAR_LINE "%s %s, %s/s%s", verb, done, rate, end);
}

static void show(const Copy *copy)
{
    if (deadline_poll_ms(next_line) > 0)
        return;
    next_line = deadline_in(PERIOD);
    char share[32] = "";
    if (copy->done <= copy->total && copy->total > 0)
        g_snprintf(share, sizeof share, " (%" PRId64 "%%)", copy->done * 100 / copy->total);
    print_line(copy, "copying:", share);
}

void progress_start(Copy *copy, bool is_quiet)
{
    copy->note = output_note;
    copy->on_progress = !is_quiet && isatty(STDERR_FILENO) ? show : NULL;
    started = deadline_in(0);
    next_line = deadline_in(PERIOD);
}

void progress_end(const Copy *copy, bool has_succeeded)
{
    if (copy->on_progress && has_succeeded)
        print_line(copy, "copied", "\n");
    else if (copy->on_progress)
        (void)fputs(CLEAR_LINE, stderr);
}
