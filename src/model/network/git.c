#include "model/network/git.h"

#include "model/network/gunzip.h"

#include <string.h>

#define LENGTH_SIZE 4
#define PACKET_MAX_SIZE 65520
#define REF_MAX_SIZE 1024
#define OPENING_SIZE 32
#define MALFORMED "the push is malformed"

/* The length that a pkt-line starts with, or -1. */
static int read_length(const char *bytes)
{
    int length = 0;
    for (int i = 0; i < LENGTH_SIZE; i++) {
        if (!g_ascii_isxdigit(bytes[i]))
            return -1;
        length = length * 16 + g_ascii_xdigit_value(bytes[i]);
    }
    return length;
}

static bool is_plain_fetch(const char *start, size_t size)
{
    static const char *const openings[] = {"want ", "command=", "argument ",
                                           "agent=", "object-format="};
    int length = size >= LENGTH_SIZE ? read_length(start) : -1;
    /* Git sends a flush alone before a large body, to learn whether it must sign in. */
    if (length <= 0)
        return length == 0 && size == LENGTH_SIZE;
    for (size_t i = 0; i < G_N_ELEMENTS(openings); i++)
        if (size - LENGTH_SIZE >= strlen(openings[i]) &&
            memcmp(start + LENGTH_SIZE, openings[i], strlen(openings[i])) == 0)
            return true;
    return false;
}

bool git_is_fetch(const char *start, size_t size, bool is_gzipped)
{
    if (!is_gzipped)
        return is_plain_fetch(start, size);
    g_autoptr(GString) plain =
        gunzip_start(start, MIN(size, GIT_FETCH_START_SIZE), OPENING_SIZE, &(bool){false});
    return plain && is_plain_fetch(plain->str, plain->len);
}

bool git_ref_is_valid(const char *name, bool is_pattern)
{
    for (const char *at = name; *at; at++)
        if (g_ascii_iscntrl(*at) || strchr(" ~^:?[\\", *at) || (*at == '*' && !is_pattern))
            return false;
    return g_str_has_prefix(name, "refs/") && strlen(name) <= REF_MAX_SIZE &&
           g_utf8_validate(name, -1, NULL) && !strstr(name, "..") && !strstr(name, "//") &&
           !strstr(name, "/.") && !strstr(name, "@{") && !g_str_has_suffix(name, "/");
}

/* What follows an object id and one `separator`, or NULL. */
static const char *skip_id(const char *text, char separator)
{
    size_t size = strspn(text, "0123456789abcdefABCDEF");
    return (size == 40 || size == 64) && text[size] == separator ? text + size + 1 : NULL;
}

static void read_capabilities(GitPush *push, const char *text)
{
    push->wants_report |= strstr(text, "report-status") != NULL;
    push->has_side_band |= strstr(text, "side-band-64k") != NULL;
    /* With these, GitLab and Gerrit merge into other branches. */
    if (strstr(text, "push-options"))
        push->fault = "push options can change other refs";
}

static bool read_command(GitPush *push, const char *bytes, size_t size)
{
    size -= size > 0 && bytes[size - 1] == '\n';
    g_autoptr(GString) line = g_string_new_len(bytes, (gssize)size);
    if (strlen(line->str) < size)
        read_capabilities(push, line->str + strlen(line->str) + 1);
    if (g_str_has_prefix(line->str, "shallow ") && skip_id(line->str + strlen("shallow "), '\0'))
        return true;
    const char *new_id = skip_id(line->str, ' ');
    const char *ref = new_id ? skip_id(new_id, ' ') : NULL;
    if (ref && git_ref_is_valid(ref, false)) {
        g_ptr_array_add(push->refs, g_strdup(ref));
        return true;
    }
    push->fault =
        g_str_equal(line->str, "push-cert") ? "the refs of a signed push are not read" : MALFORMED;
    return false;
}

GitPush git_push_parse(const char *start, size_t size)
{
    GitPush push = {g_ptr_array_new_with_free_func(g_free)};
    for (size_t at = 0; size - at >= LENGTH_SIZE;) {
        int length = read_length(start + at);
        if (length == 0 && (push.refs->len > 0 || at + LENGTH_SIZE == size))
            return push;
        if (length <= LENGTH_SIZE || length > PACKET_MAX_SIZE) {
            push.fault = MALFORMED;
            return push;
        }
        if ((size_t)length > size - at)
            break;
        if (!read_command(&push, start + at + LENGTH_SIZE, (size_t)length - LENGTH_SIZE))
            return push;
        at += (size_t)length;
    }
    push.fault = "the push's list of refs is too long, or has no end";
    push.is_cut_short = true;
    return push;
}

void git_push_clear(GitPush *push)
{
    g_clear_pointer(&push->refs, g_ptr_array_unref);
}

static void add_packet(GString *out, const char *prefix, const char *text, size_t size)
{
    g_string_append_printf(out, "%04zx%s%.*s", LENGTH_SIZE + strlen(prefix) + size, prefix,
                           (int)size, text);
}

GString *git_push_refusal(const GitPush *push, const char *reason)
{
    g_autoptr(GString) report = g_string_new(NULL);
    add_packet(report, "unpack ok\n", "", 0);
    for (guint i = 0; i < push->refs->len; i++) {
        g_autofree char *line = g_strdup_printf("%s %s\n", (char *)push->refs->pdata[i], reason);
        add_packet(report, "ng ", line, strlen(line));
    }
    g_string_append(report, "0000");
    if (!push->has_side_band)
        return g_steal_pointer(&report);
    GString *bands = g_string_new(NULL);
    const size_t room = PACKET_MAX_SIZE - LENGTH_SIZE - 1;
    for (size_t at = 0; at < report->len; at += room)
        add_packet(bands, "\1", report->str + at, MIN(room, report->len - at));
    return g_string_append(bands, "0000");
}
