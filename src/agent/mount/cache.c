#include "agent/mount/cache.h"

#include "agent/mount/nodes.h"
#include "agent/mount/notifier.h"
#include "agent/mount/uplink.h"

#include <errno.h>
#include <sys/stat.h>

/* The kernel never says when it forgets one of these. */
#define ABSENT_NAMES_MAX 65536

static void forget_name(Mount *mount, Name *name)
{
    notify_name(mount, name->directory, name->text);
    if (name->node && !S_ISDIR(name->node->status.mode))
        notify_node(mount, name->node);
    name_free(&mount->nodes, name);
}

void cache_take_notice(Mount *mount, Node *directory, ShareChange change, const char *text)
{
    if (change != SHARE_CHANGE_CONTENTS && change != SHARE_CHANGE_NAME) {
        mount->has_missed_notices = true;
        return;
    }
    Name *name = name_find(directory, text);
    if (change == SHARE_CHANGE_NAME || !*text)
        notify_node(mount, directory);
    if (change == SHARE_CHANGE_NAME) {
        directory->is_complete = false;
        if (name)
            forget_name(mount, name);
    } else if (name && name->node) {
        notify_node(mount, name->node);
    }
}

static void check_name(Mount *mount, Node *directory, Frame *request, Reply *reply,
                       bool keeps_directories)
{
    Name *name = directory ? name_find(directory, frame_get_string(request)) : NULL;
    if (!name || reply->error == ENOTCONN)
        return;
    Node *node = name->node;
    ShareStat status = share_get_stat(&reply->fields);
    bool is_there = !reply->fields.is_bad;
    if (node && is_there && keeps_directories && S_ISDIR(node->status.mode) && S_ISDIR(status.mode))
        node_set_identity(&mount->nodes, node, status.identity);
    bool is_same = node ? is_there && share_is_same_file(node->status.identity, status.identity)
                        : reply->error == ENOENT;
    if (!is_same || !directory->is_watched)
        forget_name(mount, name);
    else if (node && !S_ISDIR(status.mode) && node->deferred_count == 0 &&
             node_set_status(node, &status))
        notify_node(mount, node);
}

static void check_name_strictly(Mount *mount, Node *directory, Frame *request, Reply *reply)
{
    check_name(mount, directory, request, reply, false);
}

/* The directory may be a copy by now, as after a restored backup. */
static void check_name_anew(Mount *mount, Node *directory, Frame *request, Reply *reply)
{
    check_name(mount, directory, request, reply, true);
}

void cache_revalidate(Mount *mount, bool is_new_connection)
{
    mount->has_missed_notices = false;
    Node *node;
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    {
        node->is_current = node->is_complete = false;
        node->is_watched &= !is_new_connection;
        if (S_ISDIR(node->status.mode))
            notify_node(mount, node);
        const Name *name;
        LIST_FOREACH(name, &node->children, of_directory)
        if (name->is_trusted)
            frame_put_string(
                uplink_begin_at_path(mount, SHARE_LOOK_UP, node,
                                     is_new_connection ? check_name_anew : check_name_strictly),
                name->text);
    }
    uplink_flush(mount);
}

void cache_distrust(Mount *mount)
{
    Node *node;
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    {
        node->is_current = node->is_watched = node->is_complete = false;
        notify_attributes_now(mount, node);
    }
}

static void forget_absent_names(Mount *mount)
{
    Node *node;
    LIST_FOREACH(node, &mount->nodes.all, of_mount)
    {
        for (Name *name = LIST_FIRST(&node->children), *next; name; name = next) {
            next = LIST_NEXT(name, of_directory);
            if (!name->node)
                forget_name(mount, name);
        }
    }
}

void cache_tidy(Mount *mount)
{
    if (mount->has_missed_notices)
        cache_revalidate(mount, false);
    if (mount->nodes.absent_count > ABSENT_NAMES_MAX)
        forget_absent_names(mount);
}
