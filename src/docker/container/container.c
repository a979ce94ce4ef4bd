#include "docker/container/container.h"

#include "base/cleanup.h"
#include "client/folder.h"
#include "client/port_forward.h"
#include "docker/denials.h"
#include "docker/events.h"
#include "docker/native.h"
#include "docker/network.h"

#define NAME_PATTERN "[a-zA-Z0-9][a-zA-Z0-9_.-]"

static GMutex table_lock;
static GTree *table; /* of Container by name; NULL for a name that is only reserved */

void container_state_clear(ContainerState *state)
{
    json_decref(state->name);
    json_decref(state->ports);
    json_decref(state->networks);
    json_decref(state->failure);
}

bool container_state_is_up(const ContainerState *state)
{
    return state->status == CONTAINER_RUNNING || state->status == CONTAINER_PAUSED;
}

const char *container_state_name(const ContainerState *state)
{
    static const char *const names[] = {"created", "running", "paused", "exited", "removing"};
    return names[state->status];
}

static void finish_folder(void *folder)
{
    folder_finish(folder, NULL);
}

Container *container_new(const DockerSettings *settings, const char *sandbox_id,
                         ContainerSpec *spec, const char *name)
{
    Container *container = g_atomic_rc_box_new(Container);
    *container = (Container){
        settings,
        docker_id_of(sandbox_id),
        g_strdup(sandbox_id),
        spec,
        .backlog = backlog_new(),
        .folders = g_ptr_array_new_with_free_func(finish_folder),
        .forwards = g_ptr_array_new_with_free_func((GDestroyNotify)port_forward_stop),
        .state = {CONTAINER_CREATED, json_string(name), json_object(), json_object()},
    };
    g_mutex_init(&container->changes.lock);
    g_mutex_init(&container->transition);
    g_mutex_init(&container->lock);
    return container;
}

Container *container_ref(Container *container)
{
    return g_atomic_rc_box_acquire(container);
}

static void clear_container(void *data)
{
    Container *container = data;
    g_free(container->id);
    g_free(container->sandbox_id);
    codec_free(container->spec);
    backlog_free(container->backlog);
    g_ptr_array_unref(container->folders);
    g_ptr_array_unref(container->forwards);
    g_free(container->policy_digest);
    container_state_clear(&container->state);
    remote_process_unref(container->process);
    g_free(container->health);
    g_mutex_clear(&container->changes.lock);
    g_mutex_clear(&container->transition);
    g_mutex_clear(&container->lock);
}

void container_unref(Container *container)
{
    if (container)
        g_atomic_rc_box_release_full(container, clear_container);
}

ContainerState container_state(Container *container)
{
    SCOPE_LOCK(&container->lock);
    ContainerState state = container->state;
    json_incref(state.name);
    json_incref(state.ports);
    json_incref(state.networks);
    json_incref(state.failure);
    return state;
}

void container_set(Container *container, json_t **member, json_t *value)
{
    SCOPE_LOCK(&container->lock);
    json_decref(*member);
    *member = value;
}

void container_set_status(Container *container, ContainerStatus status)
{
    SCOPE_LOCK(&container->lock);
    container->state.status = status;
    notifier_notify(&container->changes);
}

RemoteProcess *container_process(Container *container)
{
    SCOPE_LOCK(&container->lock);
    return remote_process_ref(container->process);
}

bool container_check_present(const Container *container, GError **error)
{
    return container->state.status != CONTAINER_REMOVED ||
           fail(error, ERROR_NOT_FOUND, "No such container: %s", container->id);
}

bool container_check_running(Container *container, GError **error)
{
    SCOPE_LOCK(&container->lock);
    if (container->state.status == CONTAINER_PAUSED)
        return fail(error, ERROR_CONFLICT, "container %s is paused, unpause the container first",
                    container->id);
    return container->state.status == CONTAINER_RUNNING ||
           fail(error, ERROR_CONFLICT, "container %s is not running", container->id);
}

void container_event(Container *container, const char *action, json_t *more)
{
    g_auto(ContainerState) state = container_state(container);
    json_t *attributes = json_object();
    json_object_update(attributes, container->spec->config.labels);
    json_object_set_new(attributes, "image", json_string(container->spec->config.image));
    json_object_set(attributes, "name", state.name);
    json_object_update_new(attributes, more);
    docker_event("container", action, container->id, attributes);
}

/* ---- The table. */

static int compare_names(const void *one, const void *other, G_GNUC_UNUSED void *data)
{
    return strcmp(one, other);
}

static GTree *get_table(void)
{
    if (!table)
        table = g_tree_new_full(compare_names, NULL, g_free, (GDestroyNotify)container_unref);
    return table;
}

bool container_name_reserve(const char *name, GError **error)
{
    if (!g_regex_match_simple("^" NAME_PATTERN "{0,254}\\z", name, 0, 0))
        return fail(error, ERROR_INVALID, "Invalid container name (%s), only %s are allowed", name,
                    NAME_PATTERN);
    SCOPE_LOCK(&table_lock);
    GTreeNode *node = g_tree_lookup_node(get_table(), name);
    const Container *holder = node ? g_tree_node_value(node) : NULL;
    if (node)
        return fail(error, ERROR_CONFLICT,
                    "Conflict. The container name \"/%s\" is already in use by container \"%s\". "
                    "You have to remove (or rename) that container to be able to reuse that name.",
                    name, holder ? holder->id : "");
    g_tree_insert(table, g_strdup(name), NULL);
    return true;
}

void container_name_release(const char *name)
{
    SCOPE_LOCK(&table_lock);
    g_tree_remove(get_table(), name);
}

void containers_add(Container *container)
{
    g_auto(ContainerState) state = container_state(container);
    denials_name(container->sandbox_id, json_string_value(state.name),
                 container->is_unverified || endpoints_are_closed(state.networks));
    SCOPE_LOCK(&table_lock);
    g_tree_replace(get_table(), g_strdup(json_string_value(state.name)), container_ref(container));
}

static int compare_ages(const void *first, const void *second)
{
    const Container *one = *(Container *const *)first, *other = *(Container *const *)second;
    return strcmp(other->sandbox_id, one->sandbox_id);
}

GPtrArray *containers_list(void)
{
    GPtrArray *containers = g_ptr_array_new_with_free_func((GDestroyNotify)container_unref);
    SCOPE_LOCK(&table_lock);
    for (GTreeNode *node = g_tree_node_first(get_table()); node; node = g_tree_node_next(node))
        if (g_tree_node_value(node))
            g_ptr_array_add(containers, container_ref(g_tree_node_value(node)));
    g_ptr_array_sort(containers, compare_ages);
    /* During a rename, one is there under two names. */
    for (guint i = containers->len; i > 1; i--)
        if (containers->pdata[i - 1] == containers->pdata[i - 2])
            g_ptr_array_remove_index(containers, i - 1);
    return containers;
}

Container *container_find(const char *text, GError **error)
{
    SCOPE_LOCK(&table_lock);
    Container *found = g_tree_lookup(get_table(), text + (*text == '/'));
    if (found)
        return container_ref(found);
    for (GTreeNode *node = g_tree_node_first(table); *text && node; node = g_tree_node_next(node)) {
        Container *container = g_tree_node_value(node);
        if (!container || container == found || !g_str_has_prefix(container->id, text))
            continue;
        if (found) {
            error_set(error, ERROR_INVALID, "multiple IDs found with provided prefix: %s", text);
            return NULL;
        }
        found = container;
    }
    if (!found)
        error_set(error, ERROR_NOT_FOUND, "No such container: %s", text);
    return found ? container_ref(found) : NULL;
}
