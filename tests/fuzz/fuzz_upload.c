/* The forms in which files are uploaded: multipart and tar. */
#include "fuzz.h"

#include "base/tar.h"
#include "http/multipart.h"

#define TAR_BLOCK_SIZE 512
#define TAR_CHECKSUM_OFFSET 148
#define TAR_CHECKSUM_SIZE 8
#define TAR_MAGIC_OFFSET 257

/* A Content-Type, a form feed, and the body. */
static void log_parts(FuzzInput input, GString *log)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *content_type = fuzz_take_text(&input);
    g_autoptr(Multipart) multipart = multipart_new(content_type, fuzz_read, &input, &error);
    if (!fuzz_outcome(multipart, &error))
        return;
    for (MultipartPart part; fuzz_outcome(multipart_next(multipart, &part, &error), &error);) {
        if (!part.name) {
            g_string_append(log, "|end");
            return;
        }
        g_string_append_printf(log, "%s|%s|", part.name, part.filename ? part.filename : "");
        if (part.filename && !fuzz_drain(multipart_read, multipart, log))
            return;
    }
}

static void fuzz_multipart(FuzzInput input)
{
    fuzz_compare_splits(input, log_parts);
}

/* A file's bytes come out as they went in, however much they look like the boundary. */
static void fuzz_part_content(FuzzInput content)
{
    if (memmem(content.data, content.size, "\r\n--xyz", strlen("\r\n--xyz")))
        return;
    g_autoptr(GString) body = g_string_new(
        "; boundary=xyz\f--xyz\r\nContent-Disposition: form-data; name=n; filename=f\r\n\r\n");
    g_string_append(g_string_append_len(body, content.data, (gssize)content.size), "\r\n--xyz--");
    g_autoptr(GString) expected = g_string_new("n|f|");
    g_string_append(g_string_append_len(expected, content.data, (gssize)content.size), "|end");
    g_autoptr(GString) log = g_string_new(NULL);
    log_parts(fuzz_input_of(body, content.piece), log);
    g_assert_true(g_string_equal(log, expected));
}

static void log_name(const char *name, GString *log)
{
    g_autofree char *clean = tar_clean_name(name);
    if (!clean)
        return;
    g_autofree char *enclosed = g_strconcat("/", clean, "/", NULL);
    g_assert_true(!clean[0] || !strstr(enclosed, "//"));
    g_assert_true(!strstr(enclosed, "/../") && !strstr(enclosed, "/./"));
    g_string_append(log, enclosed);
}

static ssize_t read_member(void *buffer, size_t size, void *reader, GError **error)
{
    return tar_reader_read(reader, buffer, size, error);
}

/* Nothing of an archive that fails, since how far it gets may depend on the pieces. */
static void log_members(FuzzInput input, GString *log)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TarReader) reader = tar_reader_new(fuzz_read, &input, &error);
    ArchiveEntry *entry = NULL;
    for (bool is_good = fuzz_outcome(reader, &error);
         is_good && fuzz_outcome(tar_reader_next(reader, &entry, &error), &error);) {
        if (!entry)
            return;
        log_name(archive_entry_pathname(entry), log);
        log_name(archive_entry_hardlink(entry), log);
        is_good = fuzz_drain(read_member, reader, log);
    }
    g_string_truncate(log, 0);
}

/* Or hardly a changed header would get past its checksum. */
static void mend_checksum(char *header)
{
    memset(header + TAR_CHECKSUM_OFFSET, ' ', TAR_CHECKSUM_SIZE);
    unsigned sum = 0;
    for (size_t i = 0; i < TAR_BLOCK_SIZE; i++)
        sum += (unsigned char)header[i];
    g_snprintf(header + TAR_CHECKSUM_OFFSET, TAR_CHECKSUM_SIZE, "%06o", sum);
}

static void fuzz_tar(FuzzInput input)
{
    g_autoptr(GString) tar = g_string_new_len(input.data, (gssize)input.size);
    for (size_t at = 0; at + TAR_BLOCK_SIZE <= tar->len; at += TAR_BLOCK_SIZE)
        if (g_str_has_prefix(tar->str + at + TAR_MAGIC_OFFSET, "ustar"))
            mend_checksum(tar->str + at);
    fuzz_compare_splits(fuzz_input_of(tar, input.piece), log_members);
}

const FuzzMode fuzz_modes[] = {
    {'m', fuzz_multipart},
    {'c', fuzz_part_content},
    {'t', fuzz_tar},
    {0},
};
