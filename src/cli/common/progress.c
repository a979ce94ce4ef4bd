#include "cli/common/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define PERIOD MILLISECONDS(200)
#define CLEAR_LINE "\r\033[K"

Progress progress_start(bool is_quiet)
{
    return (Progress){!is_quiet && isatty(STDERR_FILENO), .started = deadline_in(0),
                      .next_line = deadline_in(PERIOD)};
}

static char *size_text(int64_t size)
{
    return g_format_size_full((guint64)size, G_FORMAT_SIZE_IEC_UNITS);
}

static void print_line(const Progress *progress, const char *verb, const char *end)
{
    double seconds = (double)MAX(deadline_in(0) - progress->started, 1) / (double)SECONDS(1);
    g_autofree char *done = size_text(progress->done);
    g_autofree char *rate = size_text((int64_t)((double)progress->done / seconds));
    (void)fprintf(stderr, CLEAR_LINE "%s %s, %s/s%s", verb, done, rate, end);
}

void progress_add(Progress *progress, int64_t size)
{
    progress->done += size;
    if (!progress->is_wanted || deadline_poll_ms(progress->next_line) > 0)
        return;
    progress->next_line = deadline_in(PERIOD);
    char share[32] = "";
    if (progress->done <= progress->total && progress->total > 0)
        g_snprintf(share, sizeof share, " (%" PRId64 "%%)", progress->done * 100 / progress->total);
    print_line(progress, "copying:", share);
}

void progress_end(const Progress *progress, bool has_succeeded)
{
    if (progress->is_wanted && has_succeeded)
        print_line(progress, "copied", "\n");
    else if (progress->is_wanted)
        (void)fputs(CLEAR_LINE, stderr);
}
