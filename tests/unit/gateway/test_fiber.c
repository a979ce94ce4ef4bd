#include "unit.h"

#include "base/cleanup.h"
#include "base/stream.h"
#include "gateway/net/fiber.h"

#include <poll.h>
#include <sys/socket.h>

/* More than there are loops, so that each loop has several. */
#define CROWD 8
#define PATIENCE deadline_in(SECONDS(60))

/* cmocka's assertions work only on the test's own thread, so a fiber leaves its outcome here. */
typedef struct {
    void (*run)(void *data);
    Stream *own, *peer;
    GThread *thread;
    bool is_well;
} Actor;

static void *act(void *data)
{
    fiber_run(((Actor *)data)->run, data);
    return NULL;
}

static void actor_start(Actor *actor, void (*run)(void *data))
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    *actor = (Actor){run, stream_new(ends[0]), stream_new(ends[1])};
    actor->thread = g_thread_new("actor", act, actor);
}

static void actor_finish(Actor *actor)
{
    g_thread_join(actor->thread);
    stream_free(actor->own);
    stream_free(actor->peer);
    assert_true(actor->is_well);
}

static bool tell(Stream *stream)
{
    return stream_write(stream, "x", 1, PATIENCE, NULL);
}

static bool hear(Stream *stream)
{
    return stream_read_exact(stream, &(char){0}, 1, PATIENCE, NULL);
}

/* All must have begun before any may end, which fails if one holds up its loop. */
static void gather(void (*run)(void *data))
{
    Actor actors[CROWD];
    for (size_t i = 0; i < CROWD; i++) {
        actor_start(&actors[i], run);
        assert_true(hear(actors[i].peer));
    }
    for (size_t i = CROWD; i-- > 0;) {
        assert_true(tell(actors[i].peer));
        actor_finish(&actors[i]);
    }
}

static void announce_and_wait(void *data)
{
    Actor *actor = data;
    actor->is_well = tell(actor->own) && hear(actor->own) && g_thread_self() != actor->thread;
}

UNIT_TEST(fibers_wait_side_by_side)
{
    gather(announce_and_wait);
}

static bool block(void *data, GError **error)
{
    const Actor *actor = data;
    tell(actor->own);
    return recv(stream_fd(actor->own), &(char){0}, 1, 0) != 1 || fail(error, ERROR_CLOSED, "told");
}

static void block_aside(void *data)
{
    g_autoptr(GError) error = NULL;
    ((Actor *)data)->is_well =
        !fiber_run_aside(block, data, &error) && error_is(error, ERROR_CLOSED);
}

UNIT_TEST(work_aside_holds_up_nobody)
{
    gather(block_aside);
}

static void spin(void *data)
{
    Actor *actor = data;
    actor->is_well = tell(actor->own);
    while (deadline_wait_fd(0, stream_fd(actor->own), POLLIN) == 0)
        continue;
}

UNIT_TEST(a_busy_fiber_gives_way)
{
    gather(spin);
}

static void time_out(void *data)
{
    Actor *actor = data;
    int fd = stream_fd(actor->own);
    Deadline deadline = deadline_in(MILLISECONDS(20));
    struct pollfd twice[] = {{fd, POLLOUT}, {-1, POLLIN}, {fd, POLLIN}};
    actor->is_well = deadline_wait_fd(deadline, fd, POLLIN) == 0 &&
                     deadline_poll_ms(deadline) == 0 && deadline_poll(twice, 3, PATIENCE) == 1 &&
                     twice[0].revents == POLLOUT && tell(actor->own) && hear(actor->own);
}

UNIT_TEST(waits_end_as_those_of_poll_do)
{
    gather(time_out);
}

static bool replace_socket(void *data, G_GNUC_UNUSED GError **error)
{
    Actor *actor = data;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        return false;
    auto_fd int end = ends[0];
    stream_free(actor->peer);
    actor->peer = stream_new(ends[1]);
    return dup2(end, stream_fd(actor->own)) >= 0;
}

static bool is_quiet(int fd, short events)
{
    return deadline_wait_fd(deadline_in(MILLISECONDS(20)), fd, events) == 0;
}

/* The first socket stays open under another number, and has hung up. */
static void reuse_descriptor(void *data)
{
    Actor *actor = data;
    int fd = stream_fd(actor->own);
    auto_fd int first = dup(fd);
    actor->is_well = is_quiet(fd, POLLIN) && fiber_run_aside(replace_socket, actor, NULL) &&
                     is_quiet(fd, POLLIN) && tell(actor->peer) && is_quiet(fd, POLLRDHUP) &&
                     deadline_wait_fd(PATIENCE, fd, POLLIN) == POLLIN;
}

UNIT_TEST(only_the_event_that_is_waited_for_ends_a_wait)
{
    Actor actor;
    actor_start(&actor, reuse_descriptor);
    actor_finish(&actor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fibers_wait_side_by_side),
        cmocka_unit_test(work_aside_holds_up_nobody),
        cmocka_unit_test(a_busy_fiber_gives_way),
        cmocka_unit_test(waits_end_as_those_of_poll_do),
        cmocka_unit_test(only_the_event_that_is_waited_for_ends_a_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
