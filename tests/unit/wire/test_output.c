#include "unit.h"

#include "agent/process/output.h"

#include <string.h>

static void clear(Output *output)
{
    output->pinned = UINT64_MAX;
    while (output_drop_oldest(output))
        continue;
    assert_int_equal(output_memory(), 0);
}

static void expect_first(Output *output, uint64_t offset, OutputChannel channel, uint64_t number,
                         const char *text)
{
    FrameWriter writer = {0};
    output_put_frames(output, offset, &writer);
    Frame frame = {0};
    assert_int_equal(frame_buffer_next(&(FrameBuffer){writer.data, .end = writer.size}, &frame),
                     FRAME_READY);
    assert_int_equal(frame_get_u32(&frame), channel);
    assert_int_equal(frame_get_u64(&frame), number);
    assert_int_equal(frame_get_u64(&frame), offset);
    assert_int_equal(frame.unread_size, strlen(text));
    assert_memory_equal(frame.unread, text, strlen(text));
    frame_writer_done(&writer);
}

UNIT_TEST(chunks_merge_only_until_they_are_read)
{
    Output output;
    output_init(&output);
    output_append(&output, OUTPUT_STDOUT, "a", 1);
    output_append(&output, OUTPUT_STDOUT, "b", 1);
    output_append(&output, OUTPUT_STDERR, "c", 1);
    expect_first(&output, 0, OUTPUT_STDOUT, 1, "ab");
    output_append(&output, OUTPUT_STDERR, "d", 1);
    expect_first(&output, 1, OUTPUT_STDOUT, 1, "b");
    expect_first(&output, 2, OUTPUT_STDERR, 2, "c");
    expect_first(&output, 3, OUTPUT_STDERR, 3, "d");
    clear(&output);
}

UNIT_TEST(old_output_goes_unless_a_reader_needs_it)
{
    static const char block[50000];
    Output output;
    output_init(&output);
    output.pinned = 10;
    while (output.end < 2 * PROCESS_OUTPUT_MAX)
        output_append(&output, OUTPUT_STDOUT, block, sizeof block);
    assert_int_equal(output.start, 0);

    output.pinned = UINT64_MAX;
    output_append(&output, OUTPUT_STDOUT, block, sizeof block);
    assert_in_range(output.end - output.start, PROCESS_OUTPUT_MAX,
                    PROCESS_OUTPUT_MAX + sizeof block);
    clear(&output);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_merge_only_until_they_are_read),
        cmocka_unit_test(old_output_goes_unless_a_reader_needs_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
