#include "unit.h"

#include "wire/process.h"

#include <stdlib.h>
#include <string.h>

static FrameWriter sample(void)
{
    FrameWriter writer = {0};
    frame_begin(&writer, 7);
    spawn_spec_put(&writer, &(SpawnSpec){.id = "id",
                                         .timeout_ms = UINT64_MAX,
                                         .cwd = "/tmp",
                                         .arguments = (const char *[]){"sh", "", NULL},
                                         .variables = (const char *[]){"A=1", NULL}});
    return writer;
}

static void feed(FrameBuffer *buffer, uint8_t byte)
{
    size_t size = 0;
    *(uint8_t *)frame_buffer_space(buffer, &size) = byte;
    assert_true(size > 0);
    buffer->end++;
}

UNIT_TEST(a_frame_arrives_byte_by_byte)
{
    FrameWriter writer = sample();
    FrameBuffer buffer = {0};
    Frame frame = {0};
    for (size_t i = 0; i < writer.size; i++) {
        assert_int_equal(frame_buffer_next(&buffer, &frame), FRAME_INCOMPLETE);
        feed(&buffer, writer.data[i]);
    }
    assert_int_equal(frame_buffer_next(&buffer, &frame), FRAME_READY);
    SpawnSpec spec = spawn_spec_get(&frame);
    assert_false(frame.is_bad);
    assert_int_equal(frame.type, 7);
    assert_int_equal(spec.timeout_ms, UINT64_MAX);
    assert_string_equal(spec.user, "");
    assert_string_equal(spec.cwd, "/tmp");
    assert_string_equal(spec.arguments[1], "");
    assert_null(spec.arguments[2]);
    assert_string_equal(spec.variables[0], "A=1");
    spawn_spec_done(&spec);
    frame_buffer_done(&buffer);
    frame_writer_done(&writer);
}

/* Old agents read these bytes, so they must never change. */
UNIT_TEST(the_layout_is_fixed)
{
    FrameWriter writer = {0};
    frame_begin(&writer, 0x203);
    process_selector_put(&writer, (ProcessSelector){"ab", 5});
    assert_int_equal(writer.size, 19);
    assert_memory_equal(writer.data, "\13\0\0\0\3\2\0\0\2\0\0\0ab\0\5\0\0\0", 19);
    frame_writer_done(&writer);
}

UNIT_TEST(every_cut_is_noticed)
{
    FrameWriter writer = sample();
    for (size_t size = 1; size < writer.size - FRAME_HEADER_SIZE; size++) {
        uint8_t *exact = memcpy(malloc(size), writer.data + FRAME_HEADER_SIZE, size);
        Frame frame = {.unread = exact, .unread_size = size};
        SpawnSpec spec = spawn_spec_get(&frame);
        assert_true(frame.is_bad);
        spawn_spec_done(&spec);
        free(exact);
    }
    frame_writer_done(&writer);
}

UNIT_TEST(bad_strings_and_counts_are_refused)
{
    const char *strings[] = {"\3\0\0\0a\0c\0", "\3\0\0\0abcd", "\377\377\377\377abc\0"};
    for (size_t i = 0; i < 3; i++) {
        Frame frame = {.unread = (const uint8_t *)strings[i], .unread_size = 8};
        assert_string_equal(frame_get_string(&frame), "");
        assert_true(frame.is_bad);
    }
    Frame frame = {.unread = (const uint8_t *)"\377\377\377\377", .unread_size = 4};
    assert_null(frame_get_strings(&frame, 10));
    assert_true(frame.is_bad);
}

UNIT_TEST(an_oversized_frame_is_neither_written_nor_awaited)
{
    static const uint8_t payload[FRAME_PAYLOAD_MAX];
    FrameWriter writer = {0};
    frame_begin(&writer, 1);
    frame_put_rest(&writer, payload, sizeof payload);
    assert_false(writer.is_bad);
    frame_put_rest(&writer, payload, 1);
    assert_true(writer.is_bad);
    frame_writer_done(&writer);

    FrameBuffer buffer = {0};
    for (size_t i = 0; i < FRAME_HEADER_SIZE; i++)
        feed(&buffer, (uint8_t)"\1\0\20\0\1\0\0\0"[i]);
    assert_int_equal(frame_buffer_next(&buffer, &(Frame){0}), FRAME_OVERSIZED);
    frame_buffer_done(&buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_arrives_byte_by_byte),
        cmocka_unit_test(the_layout_is_fixed),
        cmocka_unit_test(every_cut_is_noticed),
        cmocka_unit_test(bad_strings_and_counts_are_refused),
        cmocka_unit_test(an_oversized_frame_is_neither_written_nor_awaited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
