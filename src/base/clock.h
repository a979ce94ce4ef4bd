/* Times are int64_t microseconds: since the epoch for what is stored or shown, and on the
 * monotonic clock for a Deadline. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define MILLISECONDS(count) ((int64_t)(count) * 1000)
#define SECONDS(count) ((int64_t)(count) * 1000000)
#define MINUTES(count) (SECONDS(count) * 60)
#define HOURS(count) (MINUTES(count) * 60)

typedef int64_t Deadline;
#define DEADLINE_NEVER INT64_MAX

int64_t clock_now(void);
/* RFC 3339 in UTC, with six decimals. */
char *clock_format(int64_t time);

Deadline deadline_in(int64_t duration);
/* What is left of it, as poll() wants it: 0 once it has passed, -1 for never. */
int deadline_poll_ms(Deadline deadline);
/* Returns poll()'s revents, 0 at the deadline, or -1 with errno. */
int deadline_wait_fd(Deadline deadline, int fd, short events);

struct pollfd;
/* As poll(), but it returns 0 only at the deadline. */
int deadline_poll(struct pollfd *watched, size_t count, Deadline deadline);
