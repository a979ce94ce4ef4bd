/* The host's side of the agent's protocol, against a guest that says what each test tells it to. */
#include "unit.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "control/guest/process.h"

#include <sys/socket.h>

struct Guest {
    Stream *stream;
    int far_end;
};

static FrameWriter replies;

Guest *guest_open(G_GNUC_UNUSED const char *sandbox_id, G_GNUC_UNUSED GuestUse use, GError **error)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){1 << 20}, sizeof(int)), 0);
    assert_true(file_write_all(ends[1], replies.data, replies.size, error));
    shutdown(ends[1], SHUT_WR);
    frame_writer_done(&replies);
    return g_memdup2(&(Guest){stream_new(ends[0]), ends[1]}, sizeof(Guest));
}

void guest_close(Guest *guest)
{
    stream_free(guest->stream);
    fd_clear(&guest->far_end);
    g_free(guest);
}

int64_t guest_epoch(G_GNUC_UNUSED const Guest *guest)
{
    return 1;
}

Stream *guest_stream(const Guest *guest)
{
    return guest->stream;
}

bool guest_explain(G_GNUC_UNUSED const Guest *guest, G_GNUC_UNUSED GError **error)
{
    return false;
}

static void put_started(const char *id, uint64_t offset)
{
    frame_begin(&replies, REPLY_STARTED);
    frame_put_string(&replies, id);
    frame_put_u32(&replies, 1);
    frame_put_u32(&replies, 0);
    frame_put_u64(&replies, offset);
}

static void put_output(uint32_t channel, uint64_t offset, size_t size)
{
    frame_begin(&replies, REPLY_OUTPUT);
    frame_put_u32(&replies, channel);
    frame_put_u64(&replies, 1);
    frame_put_u64(&replies, offset);
    frame_put_rest(&replies, "abc", size);
}

static void put_exit(ProcessEnding ending, int code)
{
    frame_begin(&replies, REPLY_EXITED);
    process_exit_put(&replies, &(ProcessExit){ending, code});
}

/* Reads the stream to its end; NULL if that is an exit. */
static GError *follow(void)
{
    GError *error = NULL;
    g_autoptr(ProcessStream) stream = process_attach("", (ProcessSelector){"p"}, 0, 0, &error);
    ProcessEvent event = {PROCESS_OUTPUT};
    while (!error && event.type != PROCESS_EXITED)
        process_next(stream, &(AgentWait){DEADLINE_NEVER}, &event, &error);
    return error;
}

static void expect_failure(ErrorCode code)
{
    g_autoptr(GError) error = follow();
    assert_true(error_is(error, code));
}

UNIT_TEST(a_stream_must_be_gapless_and_end_in_an_exit)
{
    put_started("p", 5);
    put_output(OUTPUT_STDERR, 5, 3);
    put_exit(ENDING_EXITED, 255);
    assert_null(follow());

    put_started("p", 0);
    put_output(OUTPUT_STDOUT, 0, 3);
    expect_failure(ERROR_UNAVAILABLE);

    static const size_t outputs[][3] = {{OUTPUT_STDOUT, 1, 3}, {OUTPUT_STDOUT, 0, 0}, {9, 0, 3}};
    for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
        put_started("p", 0);
        put_output((uint32_t)outputs[i][0], outputs[i][1], outputs[i][2]);
        expect_failure(ERROR_PROTOCOL);
    }
}

UNIT_TEST(values_out_of_range_are_refused)
{
    put_started("\xff", 0);
    expect_failure(ERROR_PROTOCOL);
    put_started("p", UINT64_MAX);
    expect_failure(ERROR_PROTOCOL);

    static const ProcessExit exits[] = {
        {ENDING_NONE}, {ENDING_TIMED_OUT + 1}, {ENDING_EXITED, 256}};
    for (size_t i = 0; i < G_N_ELEMENTS(exits); i++) {
        put_started("p", 0);
        put_exit(exits[i].ending, exits[i].code);
        expect_failure(ERROR_PROTOCOL);
    }
}

UNIT_TEST(a_refusal_is_made_safe_to_show)
{
    frame_begin(&replies, REPLY_ERROR);
    frame_put_u32(&replies, ENOENT);
    frame_put_string(&replies, "gone\033[2J\xff");
    g_autoptr(GError) error = follow();
    assert_true(error_is(error, ERROR_NOT_FOUND));
    assert_string_equal(error_detail(error, "errno"), "ENOENT");
    assert_true(g_str_has_prefix(error->message, "gone"));
    assert_true(g_utf8_validate(error->message, -1, NULL));
    assert_null(strchr(error->message, '\033'));
}

UNIT_TEST(an_endless_list_is_cut_off)
{
    for (int i = 0; i < 2 * PROCESS_RECORDS_MAX + 2; i++) {
        frame_begin(&replies, REPLY_PROCESS);
        frame_put_u32(&replies, 1);
        frame_put_u64(&replies, 0);
        process_exit_put(&replies, &(ProcessExit){0});
        spawn_spec_put(&replies, &(SpawnSpec){"p", .arguments = (const char *[]){"", NULL}});
    }
    g_autoptr(GError) error = NULL;
    assert_null(process_list("", true, &error));
    assert_true(error_is(error, ERROR_PROTOCOL));
}

UNIT_TEST(activity_is_never_in_the_future)
{
    frame_begin(&replies, REPLY_OK);
    frame_put_u32(&replies, 0);
    frame_put_u64(&replies, UINT64_MAX);
    int64_t time = 0;
    assert_true(process_last_activity("", &time, NULL));
    assert_in_range(time, 1, clock_now());
}

UNIT_TEST(bytes_that_follow_a_dial_are_kept)
{
    frame_begin(&replies, REPLY_OK);
    frame_begin(&replies, 0x21216968); /* as raw bytes: four zeros and "hi!!" */
    g_autoptr(Guest) guest = agent_dial_port("", 80, NULL);
    char greeting[8];
    assert_true(stream_read_exact(guest_stream(guest), greeting, sizeof greeting, 0, NULL));
    assert_memory_equal(greeting, "\0\0\0\0hi!!", sizeof greeting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_must_be_gapless_and_end_in_an_exit),
        cmocka_unit_test(values_out_of_range_are_refused),
        cmocka_unit_test(a_refusal_is_made_safe_to_show),
        cmocka_unit_test(an_endless_list_is_cut_off),
        cmocka_unit_test(activity_is_never_in_the_future),
        cmocka_unit_test(bytes_that_follow_a_dial_are_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
