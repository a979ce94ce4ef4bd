#include "tar_script.h"

#include <stdlib.h>

#define BLOCK_SIZE 512
#define MEMBERS_MAX 200

typedef struct {
    char name[100], mode[8], uid[8], gid[8], size[12], modified_at[12], checksum[8];
    char type, target[100], magic[8], unused[247];
} Header;
G_STATIC_ASSERT(sizeof(Header) == BLOCK_SIZE);

static void append_member(GString *tar, Header header, const char *contents)
{
    g_snprintf(header.size, sizeof header.size, "%zo", strlen(contents));
    memcpy(header.magic, "ustar\00000", sizeof header.magic);
    memset(header.checksum, ' ', sizeof header.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++)
        sum += ((const unsigned char *)&header)[i];
    g_snprintf(header.checksum, sizeof header.checksum, "%06o", sum);
    g_string_append(g_string_append_len(tar, (const char *)&header, sizeof header), contents);
    while (tar->len % BLOCK_SIZE)
        g_string_append_c(tar, '\0');
}

static char *format_records(const char *text)
{
    GString *records = g_string_new(NULL);
    g_auto(GStrv) pairs = g_strsplit(text, "\t", -1);
    /* A record's length counts its own five digits, the space and the newline. */
    for (char **pair = pairs; *pair; pair++)
        g_string_append_printf(records, "%05zu %s\n", strlen(*pair) + 7, *pair);
    return g_string_free(records, false);
}

/* Returns how many members the line stands for. */
static long append_line(GString *tar, const char *line, long count_max)
{
    g_auto(GStrv) words = g_strsplit(line, " ", 4);
    if (g_strv_length(words) < 3 || !words[0][0])
        return 0;
    const char *rest = words[3] ? words[3] : "";
    Header header = {.type = words[0][0]};
    g_strlcpy(header.mode, words[1], sizeof header.mode);
    bool is_link = strchr("12", header.type);
    if (is_link)
        g_strlcpy(header.target, rest, sizeof header.target);
    g_autofree char *contents =
        strchr("xg", header.type) ? format_records(rest) : g_strdup(is_link ? "" : rest);
    long given = strtol(words[0] + 1, NULL, 10);
    long count = CLAMP(given, 1, count_max);
    for (long i = 0; i < count; i++) {
        g_snprintf(header.name, sizeof header.name, given ? "%s%080ld" : "%s", words[2], i);
        append_member(tar, header, contents);
    }
    return count;
}

GString *tar_script_take(FuzzInput *input)
{
    g_autofree char *text = fuzz_take_text(input);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    GString *tar = g_string_new(NULL);
    long left = MEMBERS_MAX;
    for (char **line = lines; *line && left > 0; line++)
        left -= append_line(tar, *line, left);
    return g_string_append_len(tar, (char[2 * BLOCK_SIZE]){0}, (gssize)2 * BLOCK_SIZE);
}
