#include "worker/template/editor/owner.h"

#include "worker/template/editor/path.h"
#include "worker/template/editor/reply.h"

#define TABLE_BYTES_MAX (16 << 20)

static bool parse_id(const char *text, uint32_t *ret)
{
    guint64 value = 0;
    if (!g_ascii_string_to_unsigned(text, 10, 0, UINT32_MAX - 1, &value, NULL))
        return false;
    *ret = (uint32_t)value;
    return true;
}

static void append_piece(void *text, const void *piece, size_t size, G_GNUC_UNUSED uint64_t offset)
{
    if (g_string_append_len(text, piece, (gssize)size)->len > TABLE_BYTES_MAX)
        reply_with_error("the list of users or groups is over %d bytes", TABLE_BYTES_MAX);
}

static uint32_t find_id(Disk *disk, const char *table, const char *name, unsigned column)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Inode inode = path_find(disk, DISK_ROOT, table);
    if (inode && S_ISREG(disk_stat(disk, inode).i_mode))
        node_read_pieces(disk, inode, append_piece, text);
    g_auto(GStrv) lines = g_strsplit(text->str, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", -1);
        uint32_t id = 0;
        if (g_strv_length(fields) > column && g_str_equal(fields[0], name) &&
            parse_id(fields[column], &id))
            return id;
    }
    reply_with_error("`%s` is not in the image's %s", name, table);
}

Owner owner_find(Disk *disk, const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, ":", 2);
    Owner owner = {0};
    if (!parts[0])
        return owner;
    if (parse_id(parts[0], &owner.uid))
        owner.gid = owner.uid;
    else if (!g_str_equal(parts[0], "root"))
        owner = (Owner){find_id(disk, "/etc/passwd", parts[0], 2),
                        find_id(disk, "/etc/passwd", parts[0], 3)};
    if (parts[1] && *parts[1] && !parse_id(parts[1], &owner.gid))
        owner.gid = g_str_equal(parts[1], "root") ? 0 : find_id(disk, "/etc/group", parts[1], 2);
    return owner;
}
