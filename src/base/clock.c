#include "base/clock.h"

#include <errno.h>
#include <glib.h>
#include <poll.h>
#include <time.h>

int64_t clock_now(void)
{
    return g_get_real_time();
}

char *clock_format(int64_t time)
{
    time_t seconds = time / SECONDS(1);
    struct tm parts = {0};
    char text[32] = "";
    gmtime_r(&seconds, &parts);
    (void)strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    return g_strdup_printf("%s.%06dZ", text, (int)(time % SECONDS(1)));
}

Deadline deadline_in(int64_t duration)
{
    int64_t now = g_get_monotonic_time();
    return duration >= DEADLINE_NEVER - now ? DEADLINE_NEVER : now + duration;
}

int deadline_poll_ms(Deadline deadline)
{
    if (deadline == DEADLINE_NEVER)
        return -1;
    int64_t left = deadline - g_get_monotonic_time();
    return left <= 0 ? 0 : (int)MIN((left + 999) / 1000, INT_MAX);
}

int deadline_poll(struct pollfd *watched, size_t count, Deadline deadline)
{
    for (;;) {
        int ready = poll(watched, count, deadline_poll_ms(deadline));
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready;
        if (deadline_poll_ms(deadline) == 0)
            return 0;
    }
}

int deadline_wait_fd(Deadline deadline, int fd, short events)
{
    struct pollfd watched = {.fd = fd, .events = events};
    int ready = deadline_poll(&watched, 1, deadline);
    return ready > 0 ? watched.revents : ready;
}
