#include "worker/template/editor/path.h"

#include "worker/template/editor/reply.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#define LINKS_MAX 40
#define TABLE_BYTES_MAX (16 << 20)

/* Puts a link's target in place of the link, at the start of what is left of the path. */
static void follow_link(Disk *disk, Place *place, GString *rest)
{
    g_auto(Node) link = node_read(disk, place->inode);
    g_string_prepend(rest, link.target);
    place->inode = *link.target == '/' ? DISK_ROOT : place->folder;
}

/* Moves one name from `rest` to `place`. */
static void descend(Disk *disk, Place *place, GString *rest)
{
    size_t start = strspn(rest->str, "/");
    g_autofree char *name = g_strndup(rest->str + start, strcspn(rest->str + start, "/"));
    g_string_erase(rest, 0, (gssize)(start + strlen(name)));
    place->folder = place->inode;
    place->inode = disk_lookup(disk, place->folder, name);
    g_strlcpy(place->name, name, sizeof place->name);
}

static bool has_more(const GString *rest)
{
    return rest->str[strspn(rest->str, "/")] != '\0';
}

Place path_locate(Disk *disk, Inode start, const char *path, PathFlags flags, Owner owner)
{
    if (strlen(path) >= PATH_MAX)
        reply_with_error("the path is over %d bytes", PATH_MAX - 1);
    g_autoptr(GString) rest = g_string_new(path);
    Place place = {.folder = start, .name = ".", .inode = start};
    for (int link_count = 0; has_more(rest);) {
        if (!place.inode && (flags & PATH_MAKE_PARENTS)) {
            Node folder = node_new(S_IFDIR | 0755, owner);
            place.inode = node_create(disk, place.folder, place.name, &folder);
        }
        if (!disk_is_folder(disk, place.inode)) {
            if (flags & PATH_MAKE_PARENTS)
                reply_with_error("`%s` is not a folder", place.name);
            return (Place){0};
        }
        descend(disk, &place, rest);
        if (!place.inode || !S_ISLNK(disk_stat(disk, place.inode).i_mode) ||
            !(has_more(rest) || (flags & PATH_FOLLOW)))
            continue;
        if (++link_count > LINKS_MAX)
            reply_with_error("there are too many levels of links");
        follow_link(disk, &place, rest);
    }
    return place;
}

Inode path_find(Disk *disk, Inode start, const char *path)
{
    return path_locate(disk, start, path, PATH_FOLLOW, (Owner){0}).inode;
}

Inode path_make_folder(Disk *disk, Inode start, const char *path, Owner owner)
{
    g_autofree char *inside = g_strconcat(path, "/.", NULL);
    return path_locate(disk, start, inside, PATH_MAKE_PARENTS, owner).inode;
}

typedef struct {
    Disk *disk;
    bool is_deep;
    GPtrArray *matches;
} Matcher;

static void match_below(const Matcher *matcher, const char *path, char **parts, int depth)
{
    Disk *disk = matcher->disk;
    if (!*parts) {
        g_ptr_array_add(matcher->matches, g_strdup(*path ? path : "/"));
        return;
    }
    Inode inode = path_find(disk, DISK_ROOT, path);
    if (!disk_is_folder(disk, inode))
        return;
    disk_count_entry(depth);
    bool is_any_depth = matcher->is_deep && g_str_equal(*parts, "**") && parts[1];
    if (is_any_depth)
        match_below(matcher, path, parts + 1, depth + 1);
    g_autoptr(GPtrArray) entries = disk_list(disk, inode);
    for (size_t i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        disk_count_entry(0);
        g_autofree char *next = g_strjoin("/", path, entry->name, NULL);
        if (is_any_depth ? disk_is_folder(disk, entry->inode)
                         : fnmatch(*parts, entry->name, 0) == 0)
            match_below(matcher, next, parts + !is_any_depth, depth + 1);
    }
}

GPtrArray *path_match(Disk *disk, const char *pattern, bool is_deep)
{
    reply_set_subject(pattern);
    GPtrArray *matches = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *clean = g_canonicalize_filename(pattern, "/");
    if (strpbrk(clean, "*?[")) {
        g_auto(GStrv) parts = g_strsplit(clean + strspn(clean, "/"), "/", -1);
        match_below(&(Matcher){disk, is_deep, matches}, "", parts, 0);
    } else if (path_find(disk, DISK_ROOT, clean)) {
        g_ptr_array_add(matches, g_steal_pointer(&clean));
    } else {
        reply_with_error("there is no such file to copy (or .dockerignore leaves it out)");
    }
    return matches;
}

Inode path_source(Disk *disk, const char *path)
{
    Inode inode = path_find(disk, DISK_ROOT, path);
    return inode ? inode : path_locate(disk, DISK_ROOT, path, 0, (Owner){0}).inode;
}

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
