#include "agent/mount/nodes.h"

#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int compare(uint64_t one, uint64_t other)
{
    return (one > other) - (one < other);
}

static int compare_ids(const void *one, const void *other)
{
    return compare(*(const uint64_t *)one, *(const uint64_t *)other);
}

static int compare_identities(const void *one, const void *other)
{
    const ShareIdentity *left = one;
    const ShareIdentity *right = other;
    int order = compare(left->inode, right->inode);
    return order ? order : compare(left->birth, right->birth);
}

static int compare_texts(const void *one, const void *other)
{
    return strcmp(((const Name *)one)->text, ((const Name *)other)->text);
}

static void *find_in(void *const *tree, const void *key, int (*order)(const void *, const void *))
{
    void **found = tfind(key, tree, order);
    return found ? *found : NULL;
}

Node *node_find(const Nodes *nodes, uint64_t id)
{
    return find_in(&nodes->by_id, &id, compare_ids);
}

static Node *find_by_identity(const Nodes *nodes, const ShareIdentity *identity)
{
    char *found = find_in(&nodes->by_identity, identity, compare_identities);
    return found ? (Node *)(found - offsetof(Node, status.identity)) : NULL;
}

static void unlist_identity(Nodes *nodes, const Node *node)
{
    if (find_by_identity(nodes, &node->status.identity) == node)
        tdelete(&node->status.identity, &nodes->by_identity, compare_identities);
}

void node_set_identity(Nodes *nodes, Node *node, ShareIdentity identity)
{
    unlist_identity(nodes, node);
    tdelete(&identity, &nodes->by_identity, compare_identities);
    node->status.identity = identity;
    /* Without this entry, a second name of the file only gets a node of its own. */
    tsearch(&node->status.identity, &nodes->by_identity, compare_identities);
}

uint64_t node_reserve_id(Nodes *nodes)
{
    return ++nodes->last_id;
}

static Node *node_new(Nodes *nodes, uint64_t id, uint32_t mode)
{
    Node *node = malloc(sizeof *node);
    if (!node)
        return NULL;
    *node = (Node){id, .status.mode = mode, .local_fd = -1};
    if (!tsearch(node, &nodes->by_id, compare_ids)) {
        free(node);
        return NULL;
    }
    LIST_INSERT_HEAD(&nodes->all, node, of_mount);
    return node;
}

bool nodes_init(Nodes *nodes)
{
    _Static_assert(FUSE_ROOT_ID == 1, "the first id");
    return node_new(nodes, node_reserve_id(nodes), S_IFDIR) != NULL;
}

void nodes_done(Nodes *nodes)
{
    while (!LIST_EMPTY(&nodes->all))
        node_free(nodes, LIST_FIRST(&nodes->all));
}

bool node_set_status(Node *node, const ShareStat *status)
{
    ShareStat *own = &node->status;
    bool has_changed = own->size != status->size ||
                       memcmp(&own->modified, &status->modified, sizeof own->modified) != 0 ||
                       memcmp(&own->changed, &status->changed, sizeof own->changed) != 0;
    ShareIdentity identity = node->id == FUSE_ROOT_ID ? status->identity : own->identity;
    *own = *status;
    own->identity = identity;
    node->is_current = true;
    node->is_invalidated = false;
    return has_changed;
}

Node *node_for(Nodes *nodes, const ShareStat *status, uint64_t id)
{
    Node *node = id ? NULL : find_by_identity(nodes, &status->identity);
    /* A filesystem without birth times may give a new file the identity of a removed one. */
    if (node && !node->is_removed && (node->status.mode & S_IFMT) == (status->mode & S_IFMT)) {
        node->has_stale_pages |= node_set_status(node, status) && !node_is_trusted(node);
        return node;
    }
    node = node_new(nodes, id ? id : node_reserve_id(nodes), status->mode);
    if (node) {
        node_set_identity(nodes, node, status->identity);
        node_set_status(node, status);
    }
    return node;
}

void node_free(Nodes *nodes, Node *node)
{
    while (!LIST_EMPTY(&node->names))
        name_free(nodes, LIST_FIRST(&node->names));
    while (!LIST_EMPTY(&node->children))
        name_free(nodes, LIST_FIRST(&node->children));
    for (Handle *handle; (handle = LIST_FIRST(&node->handles)); free(handle))
        LIST_REMOVE(handle, of_node);
    for (Lock *lock; (lock = LIST_FIRST(&node->locks)); free(lock))
        LIST_REMOVE(lock, of_node);
    if (node->local_fd >= 0)
        close(node->local_fd);
    unlist_identity(nodes, node);
    tdelete(node, &nodes->by_id, compare_ids);
    LIST_REMOVE(node, of_mount);
    free(node);
}

/* A file with several names may be changed through one that nobody watches. */
bool node_is_trusted(const Node *node)
{
    if (S_ISDIR(node->status.mode))
        return node->is_watched;
    const Name *name = LIST_FIRST(&node->names);
    return name && name->directory->is_watched && node->status.links == 1;
}

/* Builds it backwards from the end of `buffer`. Empty if it has none, or none that fits. */
static const char *path_of(const Node *node, char buffer[PATH_MAX])
{
    if (node->id == FUSE_ROOT_ID)
        return ".";
    char *start = buffer + PATH_MAX;
    for (char after = '\0'; node->id != FUSE_ROOT_ID; after = '/') {
        const Name *name = LIST_FIRST(&node->names);
        size_t length = name ? strlen(name->text) : 0;
        if (!name || length >= (size_t)(start - buffer))
            return "";
        *--start = after;
        start = memcpy(start - length, name->text, length);
        node = name->directory;
    }
    return start;
}

void node_put_target(FrameWriter *writer, const Node *node, bool takes_any_file)
{
    char buffer[PATH_MAX];
    const Name *name = LIST_FIRST(&node->names);
    ShareTarget target = {node->id, name ? name->directory->id : 0, .path = path_of(node, buffer)};
    if (!takes_any_file && node->id != FUSE_ROOT_ID)
        target.identity = node->status.identity;
    share_put_target(writer, &target);
}

Name *name_find(const Node *directory, const char *text)
{
    return find_in(&directory->children_by_text, &(Name){text}, compare_texts);
}

static void unbind(Nodes *nodes, Name *name)
{
    if (name->node)
        LIST_REMOVE(name, of_node);
    else
        nodes->absent_count--;
}

static Name *name_new(Node *directory, const char *text)
{
    size_t size = strlen(text) + 1;
    Name *name = malloc(sizeof *name + size);
    if (!name)
        return NULL;
    *name = (Name){memcpy(name + 1, text, size), directory};
    if (!tsearch(name, &directory->children_by_text, compare_texts)) {
        free(name);
        return NULL;
    }
    LIST_INSERT_HEAD(&directory->children, name, of_directory);
    return name;
}

Name *name_bind(Nodes *nodes, Node *directory, const char *text, Node *node)
{
    Name *name = name_find(directory, text);
    if (name) {
        unbind(nodes, name);
    } else if (!(name = name_new(directory, text))) {
        directory->is_complete = false;
        return NULL;
    }
    /* A directory has one name, so it has been moved. */
    if (node && S_ISDIR(node->status.mode) && !LIST_EMPTY(&node->names))
        name_free(nodes, LIST_FIRST(&node->names));
    name->node = node;
    name->is_trusted = directory->is_watched;
    if (node)
        LIST_INSERT_HEAD(&node->names, name, of_node);
    else
        nodes->absent_count++;
    return name;
}

void name_free(Nodes *nodes, Name *name)
{
    name->directory->is_complete &= !name->node;
    unbind(nodes, name);
    tdelete(name, &name->directory->children_by_text, compare_texts);
    LIST_REMOVE(name, of_directory);
    free(name);
}
