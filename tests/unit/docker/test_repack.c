#include "unit.h"

#include "docker/container/repack.h"

#include <sys/stat.h>

static bool keep(const void *bytes, size_t size, void *text)
{
    g_string_append_len(text, bytes, (gssize)size);
    return true;
}

static la_ssize_t on_write(G_GNUC_UNUSED Archive *archive, void *text, const void *bytes,
                           size_t size)
{
    keep(bytes, size, text);
    return (la_ssize_t)size;
}

static ssize_t take(void *buffer, size_t size, void *data, G_GNUC_UNUSED GError **error)
{
    GString *text = data;
    size = MIN(size, text->len);
    memcpy(buffer, text->str, size);
    g_string_erase(text, 0, (gssize)size);
    return (ssize_t)size;
}

/* `members` are parted by spaces. A directory's name ends in a slash, and a link's in @. */
static GString *make_tar(const char *members)
{
    GString *text = g_string_new(NULL);
    Archive *archive = tar_writer_new(on_write, text);
    g_auto(GStrv) names = g_strsplit(members, " ", -1);
    for (char **name = names; *name; name++) {
        g_autoptr(ArchiveEntry) entry = archive_entry_new();
        archive_entry_set_mode(entry, g_str_has_suffix(*name, "/") ? S_IFDIR : S_IFREG);
        if (g_str_has_suffix(*name, "@")) {
            *strchr(*name, '@') = '\0';
            archive_entry_set_mode(entry, S_IFLNK);
            archive_entry_set_symlink(entry, "/home");
        }
        archive_entry_set_size(entry, 0);
        archive_entry_set_pathname(entry, *name);
        assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
    }
    archive_write_free(archive);
    return text;
}

/* `expected` is NULL for a refusal. */
static void check(bool is_directory, const char *members, const char *expected)
{
    g_autoptr(GString) in = make_tar(members);
    g_autoptr(GString) out = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    bool is_done = repack(take, in, &(Repacking){"top", is_directory, keep, out}, &error);
    assert_int_equal(is_done, expected != NULL);
    if (!expected) {
        assert_true(error_is(error, ERROR_PROTOCOL));
        return;
    }
    g_autoptr(TarReader) reader = tar_reader_new(take, out, NULL);
    g_autoptr(GString) names = g_string_new(NULL);
    for (ArchiveEntry *entry = NULL; tar_reader_next(reader, &entry, NULL) && entry;)
        g_string_append_printf(names, "%s%s", names->len ? " " : "", archive_entry_pathname(entry));
    assert_string_equal(names->str, expected);
}

UNIT_TEST(a_file_is_one_member_with_the_name_that_was_asked_for)
{
    check(false, ".bashrc", "top");
    check(false, "link@", "top");
    check(false, "one two", NULL);
    check(false, "directory/", NULL);
}

UNIT_TEST(a_directory_holds_all_of_its_members)
{
    check(true, "./ ./a/ ./a/b ./l@ ./later", "top/ top/a/ top/a/b top/l top/later");
    check(true, "/absolute", "top/absolute");
    check(true, "./ ../out", NULL);
    check(true, ".@ inside", NULL);
}

UNIT_TEST(nothing_is_written_through_a_link)
{
    check(true, "./ l@ l/.bashrc", NULL);
    check(true, "./ l@ l", NULL);
    check(true, "./ l@ l/", NULL);
    check(true, "./ a/ a/b/ a@ ./a//b/deep", NULL);
}

UNIT_TEST(a_hard_link_cannot_pass_for_a_directory)
{
    enum {
        MODE = 100,
        CHECKSUM = 148,
        TYPE = 156,
        TARGET = 157,
        HEADER_SIZE = 512
    };
    g_autoptr(GString) in = make_tar("name");
    g_snprintf(in->str + MODE, 8, "%07o", S_IFDIR | 0755);
    in->str[TYPE] = '1';
    g_strlcpy(in->str + TARGET, ".ssh/id_rsa", 100);
    memset(in->str + CHECKSUM, ' ', 8);
    unsigned sum = 0;
    for (size_t i = 0; i < HEADER_SIZE; i++)
        sum += (guchar)in->str[i];
    g_snprintf(in->str + CHECKSUM, 7, "%06o", sum);
    g_autoptr(GString) out = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    assert_false(repack(take, in, &(Repacking){"top", true, keep, out}, &error));
    assert_string_equal(error->message, "the container sent a file that was not asked for");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_one_member_with_the_name_that_was_asked_for),
        cmocka_unit_test(a_directory_holds_all_of_its_members),
        cmocka_unit_test(nothing_is_written_through_a_link),
        cmocka_unit_test(a_hard_link_cannot_pass_for_a_directory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
