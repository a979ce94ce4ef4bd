/* What is Firecracker's alone and needs no KVM. */
#include "unit.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "worker/runtime/runtime.h"

#include <fcntl.h>
#include <string.h>

#define MEMORY_SIZE MIB(64)

static char *folder;

static bool is_accepted(const char *version_line)
{
    g_autofree char *path = path_join(folder, "firecracker");
    g_autofree char *script = g_strdup_printf("#!/bin/sh\necho '%s'; echo\n", version_line);
    assert_true(file_write(path, script, strlen(script), 0700, NULL));
    return runtime_firecracker.check_program(path, NULL);
}

UNIT_TEST(versions_that_spoil_snapshots_are_refused)
{
    assert_true(is_accepted("Firecracker v1.16.1"));
    assert_true(is_accepted("Firecracker v1.16.10"));
    assert_false(is_accepted("Firecracker v1.16.0"));
    assert_false(is_accepted("Firecracker v1.16.0-dev"));
    assert_true(is_accepted("Firecracker v1.17.0-dev"));
    assert_true(is_accepted("Firecracker v2.0.0"));
    assert_false(is_accepted("Firecracker v1.15.1"));
    assert_false(is_accepted("Firecracker v1.9.1"));
    assert_false(is_accepted("Firecracker v0.25.2"));
    assert_false(is_accepted("Another v1.16.1"));
}

UNIT_TEST(a_dump_is_taken_whole_and_kept)
{
    g_autofree char *dump_path = path_join(folder, "dump");
    g_autofree char *memory_path = path_join(folder, "memory");
    g_autofree char *guest = g_malloc0(MEMORY_SIZE);
    auto_fd int dump = file_open(dump_path, O_RDWR | O_CREAT, 0600, NULL);
    assert_int_equal(ftruncate(dump, MEMORY_SIZE), 0);
    const int64_t runs[][2] = {
        {MEMORY_PAGE, MEMORY_PAGE}, {MIB(1), MIB(33)}, {MEMORY_SIZE - MEMORY_PAGE, MEMORY_PAGE}};
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        int64_t start = runs[i][0];
        int64_t size = runs[i][1];
        for (int64_t at = start; at < start + size; at += MEMORY_PAGE)
            memcpy(guest + at, &at, sizeof at);
        assert_int_equal(pwrite(dump, guest + start, (size_t)size, start), size);
    }

    g_autoptr(MemoryWriter) writer = memory_writer_new(memory_path, NULL, MEMORY_SIZE, NULL);
    assert_true(memory_writer_take_dump(writer, dump, NULL));
    size_t size = 0;
    g_autofree char *saved = file_read(memory_path, MEMORY_SIZE, &size, NULL);
    assert_int_equal(size, MEMORY_SIZE);
    assert_int_equal(memcmp(saved, guest, size), 0);
    assert_int_equal(lseek(dump, 0, SEEK_DATA), MEMORY_PAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(versions_that_spoil_snapshots_are_refused),
        cmocka_unit_test(a_dump_is_taken_whole_and_kept),
    };
    folder = g_dir_make_tmp("space-XXXXXX", NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return !tree_remove(folder, NULL) || failures;
}
