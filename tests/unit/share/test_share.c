/* The file server, against a mock guest. Each test has a scratch folder:
 *
 *   root/file, root/dir/   what is shared
 *   outside/secret         what must stay out of reach */
#include "unit.h"

#include "base/file.h"
#include "mock_guest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define BLOCK LEDGER_BLOCK_SIZE
#define ALL_SETTINGS (SHARE_SET_MODE | SHARE_SET_SIZE | SHARE_SET_MODIFIED)

static char *scratch;

static void put(const char *path, const char *text)
{
    assert_true(file_write(path, text, strlen(text), 0644, NULL));
}

static void assert_holds(const char *path, const char *text)
{
    g_autofree char *found = file_read(path, 1 << 20, NULL, NULL);
    assert_non_null(found);
    assert_string_equal(found, text);
}

static struct stat status_of(const char *path)
{
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static int set_up(G_GNUC_UNUSED void **state)
{
    /* The server trusts inotify on tmpfs, whatever /tmp is. */
    scratch = g_mkdtemp(g_strdup("/dev/shm/space-share-XXXXXX"));
    assert_int_equal(chdir(scratch), 0);
    assert_true(directory_make("root/dir", 0755, NULL) && directory_make("outside", 0755, NULL));
    put("root/file", "shared");
    put("outside/secret", "secret");
    return 0;
}

static int tear_down(G_GNUC_UNUSED void **state)
{
    assert_int_equal(chdir("/"), 0);
    assert_true(tree_remove(scratch, NULL));
    g_free(scratch);
    return 0;
}

static void assert_outside_is_untouched(const struct stat *before)
{
    struct stat now = status_of("outside/secret");
    assert_memory_equal(&now.st_ctim, &before->st_ctim, sizeof now.st_ctim);
    assert_int_equal(now.st_nlink, 1);
    assert_int_equal(now.st_mode, before->st_mode);
    assert_holds("outside/secret", "secret");
    g_auto(GStrv) names = directory_list("outside");
    assert_int_equal(g_strv_length(names), 1);
}

/* Each of these would succeed if `directory` led to the folder outside. */
static int count_ways_out(MockGuest *guest, const char *directory)
{
    g_autofree char *secret = path_join(directory, "secret");
    FrameWriter *listing = guest_begin(guest, SHARE_LIST, AT(directory));
    frame_put_u64(listing, 0);
    frame_put_u32(listing, 10);
    int count = guest_finish(guest) == 0 &&
                memmem(guest->reply.unread, guest->reply.unread_size, "secret", 6);
    count += guest_ask(guest, SHARE_STAT, AT(secret)) == 0;
    count += guest_look_up(guest, AT(directory), "secret") == 0;
    count += guest_open(guest, NODE(99, secret), true) == 0;
    count += guest_set(guest, AT(secret), ALL_SETTINGS, (ShareStat){.mode = 0777}) == 0;
    count += guest_link(guest, AT("."), "loot", AT(secret)) == 0;
    count += guest_rename(guest, AT(directory), "secret", AT("."), "loot") == 0;
    count += guest_remove(guest, AT(directory), "secret", false) == 0;
    return count;
}

UNIT_TEST(no_path_leads_out)
{
    struct stat before = status_of("outside/secret");
    g_autofree char *absolute = path_join(scratch, "outside");
    g_autofree char *by_proc = path_join("/proc/self/root", absolute);
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    assert_int_equal(guest_make(guest, AT("."), "up", S_IFLNK, "../outside", 0), 0);
    assert_int_equal(guest_make(guest, AT("."), "far", S_IFLNK, absolute, 0), 0);
    assert_int_equal(guest_make(guest, AT("."), "magic", S_IFLNK, "/proc/self/cwd", 0), 0);
    const char *const paths[] = {
        "../outside", "dir/../../outside", "./../outside/", absolute, by_proc, "up", "up/", "up/.",
        "far",        "magic/outside",     "dir/../up"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        assert_int_equal(count_ways_out(guest, paths[i]), 0);
        assert_int_not_equal(guest_make(guest, AT(paths[i]), "new", S_IFREG | 0644, "", 0), 0);
        assert_int_not_equal(guest_link(guest, AT(paths[i]), "new", AT("file")), 0);
        assert_int_not_equal(guest_rename(guest, AT("."), "file", AT(paths[i]), "new"), 0);
    }
    assert_outside_is_untouched(&before);

    /* The same requests do work within the root. */
    put("root/dir/secret", "not so");
    assert_true(count_ways_out(guest, "dir") >= 7);
}

UNIT_TEST(no_name_leads_out)
{
    struct stat before = status_of("outside/secret");
    g_autofree char *absolute = path_join(scratch, "outside/secret");
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    const char *const names[] = {"..", ".", "", "../outside/secret", absolute};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        assert_int_equal(guest_look_up(guest, AT("."), names[i]), EPROTO);
        assert_int_equal(guest_make(guest, AT("."), names[i], S_IFDIR | 0755, "", 0), EPROTO);
        assert_int_equal(guest_link(guest, AT("."), names[i], AT("file")), EPROTO);
        assert_int_equal(guest_remove(guest, AT("."), names[i], false), EPROTO);
        assert_int_equal(guest_rename(guest, AT("."), names[i], AT("."), "loot"), EPROTO);
        assert_int_equal(guest_rename(guest, AT("."), "file", AT("."), names[i]), EPROTO);
    }
    assert_outside_is_untouched(&before);
}

UNIT_TEST(a_link_is_never_followed)
{
    struct stat before = status_of("outside/secret");
    g_autoptr(MockGuest) guest = guest_start("root", false, "ledger", 1 << 20);
    assert_int_equal(guest_make(guest, AT("."), "link", S_IFLNK | 0777, "../outside/secret", 0), 0);
    assert_int_equal(guest_make(guest, AT("."), "link", S_IFREG | 0777, "", 5), EEXIST);
    assert_int_equal(guest_open(guest, NODE(5, "link"), true), EINVAL);
    assert_int_equal(guest_set(guest, AT("link"), SHARE_SET_MODE, (ShareStat){0}), EOPNOTSUPP);
    assert_int_equal(guest_set(guest, AT("link"), SHARE_SET_SIZE, (ShareStat){0}), EINVAL);
    assert_int_equal(guest_set(guest, AT("link"), SHARE_SET_MODIFIED | SHARE_SET_UID,
                               (ShareStat){.modified = {7}, .uid = getuid()}),
                     0);
    assert_int_equal(status_of("root/link").st_mtime, 7);
    assert_int_equal(guest_link(guest, AT("."), "second", AT("link")), 0);
    assert_true(S_ISLNK(status_of("root/second").st_mode));
    assert_outside_is_untouched(&before);
}

static void *swap_directory_and_link(void *is_over)
{
    for (int i = 0; i < 10000000 && !g_atomic_int_get((int *)is_over); i++)
        g_assert_no_errno(renameat2(AT_FDCWD, "root/dir", AT_FDCWD, "root/link", RENAME_EXCHANGE));
    return NULL;
}

UNIT_TEST(no_race_leads_out)
{
    struct stat before = status_of("outside/secret");
    assert_int_equal(symlink("../outside", "root/link"), 0);
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    int is_over = 0;
    GThread *swapper = g_thread_new("swapper", swap_directory_and_link, &is_over);
    int count = 0;
    for (int i = 0; i < 300; i++)
        count += count_ways_out(guest, "dir");
    g_atomic_int_set(&is_over, 1);
    g_thread_join(swapper);
    assert_int_equal(count, 0);
    assert_outside_is_untouched(&before);
}

UNIT_TEST(a_listing_hides_the_roots_parent)
{
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    int count = 0;
    for (uint64_t position = 0;; count++) {
        FrameWriter *fields = guest_begin(guest, SHARE_LIST, AT("."));
        frame_put_u64(fields, position);
        frame_put_u32(fields, 1);
        assert_int_equal(guest_finish(guest), 0);
        if (guest->reply.unread_size == 0)
            break;
        frame_get_string(&guest->reply);
        position = frame_get_u64(&guest->reply);
        assert_int_not_equal(share_get_stat(&guest->reply).identity.inode, status_of(".").st_ino);
    }
    assert_int_equal(count, 4);
}

UNIT_TEST(a_read_only_share_changes_nothing)
{
    g_autoptr(MockGuest) guest = guest_start("root", true, NULL, 0);
    assert_int_equal(guest_open(guest, NODE(2, "file"), true), EROFS);
    assert_int_equal(guest_open(guest, NODE(2, "file"), false), 0);
    assert_int_equal(guest_write(guest, NODE(2, "file"), 0, SHARE_WRITE_AT, "x"), EROFS);
    assert_int_equal(guest_ask(guest, SHARE_ALLOCATE, NODE(2, "file")), EROFS);
    assert_int_equal(guest_set(guest, AT("file"), ALL_SETTINGS, (ShareStat){0}), EROFS);
    assert_int_equal(guest_make(guest, AT("."), "new", S_IFDIR, "", 0), EROFS);
    assert_int_equal(guest_link(guest, AT("."), "new", AT("file")), EROFS);
    assert_int_equal(guest_rename(guest, AT("."), "file", AT("."), "new"), EROFS);
    assert_int_equal(guest_remove(guest, AT("."), "file", false), EROFS);
    assert_holds("root/file", "shared");
}

UNIT_TEST(a_folder_gets_no_device_and_no_privileged_program)
{
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    assert_int_equal(guest_make(guest, AT("."), "new", S_IFCHR | 0666, "", 0), EPERM);
    assert_int_equal(guest_make(guest, AT("."), "new", S_IFBLK | 0666, "", 0), EPERM);
    assert_int_equal(guest_make(guest, AT("."), "new", S_IFREG | 06755, "", 0), 0);
    assert_int_equal(status_of("root/new").st_mode, S_IFREG | 0755);
    assert_int_equal(guest_set(guest, AT("new"), SHARE_SET_MODE | SHARE_SET_UID,
                               (ShareStat){.mode = 06711, .uid = getuid() + 1}),
                     0);
    assert_int_equal(status_of("root/new").st_mode, S_IFREG | 0711);
    assert_int_equal(status_of("root/new").st_uid, getuid());

    assert_int_equal(chmod("root/file", 04755), 0);
    assert_int_equal(guest_open(guest, NODE(2, "file"), true), 0);
    assert_int_equal(guest_write(guest, NODE(2, "file"), 0, SHARE_WRITE_AT, "x"), 0);
    assert_int_equal(status_of("root/file").st_mode, S_IFREG | 0755);

    assert_int_equal(guest_make(guest, AT("."), "pipe", S_IFIFO | 0666, "", 0), 0);
    assert_int_equal(guest_open(guest, NODE(3, "pipe"), false), EINVAL);
}

UNIT_TEST(a_path_that_leads_to_another_file_is_stale)
{
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    assert_int_equal(guest_look_up(guest, AT("."), "file"), 0);
    ShareTarget known = {0, 0, share_get_stat(&guest->reply).identity, "file"};
    assert_int_equal(guest_open(guest, NODE(2, "file"), true), 0);
    assert_int_equal(rename("root/file", "root/moved"), 0);
    assert_int_equal(guest_ask(guest, SHARE_STAT, known), ESTALE);
    put("root/file", "another");
    assert_int_equal(guest_ask(guest, SHARE_STAT, known), ESTALE);
    assert_int_equal(guest_write(guest, NODE(2, "file"), 0, SHARE_WRITE_APPEND, "!"), 0);
    assert_int_equal(guest_write(guest, NODE(2, "file"), 6, SHARE_WRITE_APPEND_AGAIN, "!"), 0);
    assert_int_equal(guest_write(guest, NODE(2, "file"), 6, SHARE_WRITE_APPEND_AGAIN, "?"), 0);
    assert_holds("root/moved", "shared!?");
}

UNIT_TEST(notices_tell_only_of_what_others_do)
{
    g_autoptr(MockGuest) guest = guest_start("root", false, NULL, 0);
    ShareTarget root = NODE(1, ".");
    assert_int_equal(guest_make(guest, root, "own", S_IFREG | 0666, "", 2), 0);
    assert_true(guest->reply_flags & SHARE_REPLY_WATCHED);
    assert_int_equal(guest_write(guest, (ShareTarget){2, 1, .path = "own"}, 0, SHARE_WRITE_AT, "x"),
                     0);
    assert_int_equal(guest_rename(guest, root, "own", root, "renamed"), 0);
    assert_int_equal(guest_remove(guest, root, "renamed", false), 0);
    assert_int_equal(guest_ask(guest, SHARE_SPACE, root), 0);
    assert_string_equal(guest->notices->str, "");

    assert_int_equal(truncate("root/file", 1), 0);
    assert_int_equal(mkdir("root/own", 0755), 0);
    assert_int_equal(guest_ask(guest, SHARE_CLOSE, root), 0);
    assert_int_equal(rmdir("root/own"), 0);
    assert_int_equal(guest_ask(guest, SHARE_SPACE, root), 0);
    assert_string_equal(guest->notices->str, "1:0:file 1:1:own ");
}

static int64_t room_of(MockGuest *guest)
{
    assert_int_equal(guest_ask(guest, SHARE_SPACE, AT(".")), 0);
    frame_get_u64(&guest->reply);
    return (int64_t)frame_get_u64(&guest->reply);
}

UNIT_TEST(servers_share_a_volumes_limit)
{
    const int64_t limit = 10 * BLOCK;
    g_autoptr(MockGuest) one = guest_start("root/dir", false, "ledger", limit);
    g_autoptr(MockGuest) other = guest_start("root/dir", false, "ledger", limit);
    assert_int_equal(guest_make(one, AT("."), "a", S_IFREG | 0644, "", 2), 0);
    assert_int_equal(guest_write(one, NODE(2, "a"), 5 * BLOCK, SHARE_WRITE_AT, "x"), 0);
    assert_int_equal(room_of(other), 4 * BLOCK - LEDGER_NAME_COST);
    assert_int_equal(guest_make(other, AT("."), "b", S_IFREG | 0644, "", 2), 0);
    assert_int_equal(guest_write(other, NODE(2, "b"), 3 * BLOCK, SHARE_WRITE_AT, "x"), ENOSPC);
    assert_int_equal(guest_set(other, AT("b"), SHARE_SET_SIZE, (ShareStat){.size = 4 * BLOCK}),
                     ENOSPC);
    assert_int_equal(guest_set(other, AT("b"), SHARE_SET_SIZE, (ShareStat){.size = BLOCK}), 0);

    /* A file that is open keeps its room after it has lost its name. */
    assert_int_equal(guest_rename(one, AT("."), "b", AT("."), "a"), 0);
    assert_int_equal(room_of(other), 3 * BLOCK - LEDGER_NAME_COST);
    assert_int_equal(guest_ask(one, SHARE_CLOSE, NODE(2, "")), 0);
    assert_int_equal(guest_ask(other, SHARE_CLOSE, NODE(2, "")), 0);
    assert_int_equal(guest_remove(one, AT("."), "a", false), 0);
    assert_int_equal(room_of(other), limit);
}

UNIT_TEST(a_removed_file_counts_while_any_mount_has_it_open)
{
    const int64_t limit = 10 * BLOCK;
    const ShareStat large = {.size = 6 * BLOCK};
    g_autoptr(MockGuest) writer = guest_start("root/dir", false, "ledger", limit);
    MockGuest *reader = guest_start("root/dir", true, "ledger", limit);
    assert_int_equal(guest_make(writer, AT("."), "a", S_IFREG | 0644, "", 0), 0);
    assert_int_equal(guest_set(writer, AT("a"), SHARE_SET_SIZE, large), 0);
    assert_int_equal(guest_open(reader, NODE(2, "a"), false), 0);
    assert_int_equal(guest_open(reader, NODE(3, "a"), false), 0);
    assert_int_equal(guest_remove(writer, AT("."), "a", false), 0);
    assert_int_equal(guest_ask(reader, SHARE_CLOSE, NODE(2, "")), 0);
    assert_int_equal(room_of(reader), 4 * BLOCK);
    assert_int_equal(guest_make(writer, AT("."), "b", S_IFREG | 0644, "", 0), 0);
    assert_int_equal(guest_set(writer, AT("b"), SHARE_SET_SIZE, large), ENOSPC);
    guest_free(reader);
    assert_int_equal(guest_set(writer, AT("b"), SHARE_SET_SIZE, large), 0);

    /* It can still grow and shrink, also after it is opened anew for writing. */
    assert_int_equal(guest_open(writer, NODE(2, "b"), false), 0);
    assert_int_equal(guest_remove(writer, AT("."), "b", false), 0);
    assert_int_equal(guest_open(writer, NODE(2, ""), true), 0);
    assert_int_equal(guest_write(writer, NODE(2, ""), limit, SHARE_WRITE_AT, "x"), ENOSPC);
    assert_int_equal(guest_write(writer, NODE(2, ""), 8 * BLOCK, SHARE_WRITE_AT, "x"), 0);
    assert_int_equal(room_of(writer), BLOCK);
    assert_int_equal(guest_set(writer, NODE(2, ""), SHARE_SET_SIZE, (ShareStat){.size = 1}), 0);
    assert_int_equal(room_of(writer), 9 * BLOCK);
    assert_int_equal(guest_ask(writer, SHARE_CLOSE, NODE(2, "")), 0);
    assert_int_equal(room_of(writer), limit);
}

UNIT_TEST(a_count_that_is_too_high_is_mended)
{
    LedgerCounts counts = {10 * BLOCK, 10 * BLOCK};
    assert_true(file_write("ledger", &counts, sizeof counts, 0600, NULL));
    g_autoptr(MockGuest) guest = guest_start("root", false, "ledger", 10 * BLOCK);
    assert_int_equal(guest_make(guest, AT("."), "new", S_IFREG | 0644, "", 0), 0);
    assert_int_equal(room_of(guest), 8 * BLOCK - 3 * LEDGER_NAME_COST);
}

UNIT_TEST(locks_hold_between_owners_and_servers)
{
    g_autoptr(MockGuest) one = guest_start("root", false, NULL, 0);
    MockGuest *other = guest_start("root", false, NULL, 0);
    assert_int_equal(guest_open(one, NODE(2, "file"), true), 0);
    assert_int_equal(guest_open(other, NODE(2, "file"), true), 0);
    assert_int_equal(guest_lock(other, 2, 1, 0, F_WRLCK, 10, 19), 0);
    assert_int_equal(guest_lock(other, 2, 2, 0, F_RDLCK, 19, 30), EAGAIN);
    assert_int_equal(guest_lock(one, 2, 1, 0, F_RDLCK, 0, 10), EAGAIN);
    assert_int_equal(guest_lock(one, 2, 1, 0, F_RDLCK, 0, 9), 0);
    assert_int_equal(guest_lock(one, 2, 1, SHARE_LOCK_TEST, F_WRLCK, 0, SHARE_LOCK_END), 0);
    assert_int_equal(frame_get_u32(&one->reply), F_WRLCK);
    assert_int_equal(frame_get_u64(&one->reply), 10);
    assert_int_equal(frame_get_u64(&one->reply), 19);
    assert_int_equal(guest_lock(other, 2, 3, SHARE_LOCK_FLOCK, F_WRLCK, 0, 0), 0);
    assert_int_equal(guest_lock(one, 2, 3, SHARE_LOCK_FLOCK, F_RDLCK, 0, 0), EAGAIN);
    guest_free(other);
    assert_int_equal(guest_lock(one, 2, 1, 0, F_WRLCK, 0, SHARE_LOCK_END), 0);
    assert_int_equal(guest_lock(one, 2, 3, SHARE_LOCK_FLOCK, F_RDLCK, 0, 0), 0);
}

UNIT_TEST(a_sole_lock_keeps_other_servers_out)
{
    g_autoptr(MockGuest) one = guest_start("root", false, NULL, 0);
    g_autoptr(MockGuest) other = guest_start("root", false, NULL, 0);
    assert_int_equal(guest_open(one, NODE(2, "file"), true), 0);
    assert_int_equal(guest_open(other, NODE(2, "file"), true), 0);
    assert_int_equal(guest_lock(one, 2, 1, SHARE_LOCK_SOLE, F_RDLCK, 128, 128), 0);
    assert_int_equal(guest_lock(one, 2, 2, SHARE_LOCK_SOLE, F_RDLCK, 128, 128), 0);
    assert_int_equal(guest_lock(one, 2, 2, SHARE_LOCK_SOLE, F_WRLCK, 128, 128), EAGAIN);
    assert_int_equal(guest_lock(other, 2, 1, SHARE_LOCK_SOLE, F_RDLCK, 128, 128), EBUSY);
    assert_int_equal(guest_lock(other, 2, 1, 0, F_RDLCK, 128, 128), EAGAIN);
    assert_int_equal(guest_ask(one, SHARE_CLOSE, NODE(2, "")), 0);
    assert_int_equal(guest_lock(other, 2, 1, SHARE_LOCK_SOLE, F_RDLCK, 128, 128), 0);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(no_path_leads_out),
        IN_SCRATCH(no_name_leads_out),
        IN_SCRATCH(a_link_is_never_followed),
        IN_SCRATCH(no_race_leads_out),
        IN_SCRATCH(a_listing_hides_the_roots_parent),
        IN_SCRATCH(a_read_only_share_changes_nothing),
        IN_SCRATCH(a_folder_gets_no_device_and_no_privileged_program),
        IN_SCRATCH(a_path_that_leads_to_another_file_is_stale),
        IN_SCRATCH(notices_tell_only_of_what_others_do),
        IN_SCRATCH(servers_share_a_volumes_limit),
        IN_SCRATCH(a_removed_file_counts_while_any_mount_has_it_open),
        IN_SCRATCH(a_count_that_is_too_high_is_mended),
        IN_SCRATCH(locks_hold_between_owners_and_servers),
        IN_SCRATCH(a_sole_lock_keeps_other_servers_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
