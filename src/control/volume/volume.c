#include "control/volume/volume.h"

#include "base/id.h"
#include "control/node/node.h"
#include "control/node/roster.h"
#include "control/tenancy/quota.h"
#include "model/mount.h"
#include "store/store.h"

#define DEFAULT_SIZE_MIB 10240
#define CALL_TIMEOUT MINUTES(2)
#define CLONE_TIMEOUT HOURS(7)

static int64_t max_volumes = 1000;
static int64_t max_total_mib = (int64_t)10 << 20;

const Setting volume_settings[] = {
    {"max-volumes", SETTING_INT, &max_volumes, "How many volumes an organization may have", 0,
     INT32_MAX},
    {"max-volumes-mib", SETTING_INT, &max_total_mib,
     "How large an organization's volumes may be, all together", 1, INT32_MAX},
    {0},
};

static const Codec row_codec =
    CODEC(Volume, FIELD(Volume, id), FIELD(Volume, name), FIELD(Volume, state),
          FIELD(Volume, storage_id), FIELD(Volume, size_mib), FIELD(Volume, created_at),
          FIELD_AS(Volume, metadata, "metadata_json"));

Volume *volume_get(const Caller *caller, const char *id_or_name, GError **error)
{
    g_autofree char *noun = g_strdup_printf("volume: %.128s", id_or_name);
    return codec_new(
        &row_codec,
        store_find(
            noun,
            SQL("SELECT * FROM volumes WHERE organization_id = $1 AND (id = $2 OR name = $2)",
                SQL_TEXT(caller->organization_id), SQL_TEXT(id_or_name)),
            error));
}

GPtrArray *volume_list(const Caller *caller, const char *before_id, int64_t limit, GError **error)
{
    return codec_list(
        &row_codec, store_rows(SQL("SELECT * FROM volumes WHERE organization_id = $1 AND id < $2"
                                   " ORDER BY id DESC LIMIT $3",
                                   SQL_TEXT(caller->organization_id),
                                   SQL_TEXT(before_id ? before_id : ID_AFTER_ALL), SQL_INT(limit)),
                               error));
}

static bool check_ready(const Volume *volume, GError **error)
{
    return g_str_equal(volume->state, "ready") ||
           fail(error, ERROR_CONFLICT, "the volume %s is %s", volume->name, volume->state);
}

/* Asks any worker that has the volume's storage. `ret_fd` may be NULL. */
static json_t *ask(const Volume *volume, const char *method, VolumeCall call, int *ret_fd,
                   GError **error)
{
    call.volume_id = volume->id;
    g_autofree char *node_id = roster_find_storage(volume->storage_id, error);
    auto_json json_t *params = volume_call_encode(&call);
    RpcRequest request = {method, params,
                          deadline_in(call.source_id ? CLONE_TIMEOUT : CALL_TIMEOUT),
                          .ret_fd = ret_fd};
    return node_id ? node_request(node_id, &request, error) : NULL;
}

/* With the organization's other volumes if it can be, so that one sandbox can mount them all. */
static char *choose_storage(const Caller *caller, GError **error)
{
    g_autoptr(GPtrArray) newest = volume_list(caller, NULL, 1, error);
    if (!newest)
        return NULL;
    Demand demand = {.storage = newest->len ? ((Volume *)newest->pdata[0])->storage_id : NULL};
    if (nodes_are_remote() && demand.storage && roster_could_place(&demand))
        return g_strdup(demand.storage);
    g_autofree char *node_id = nodes_are_remote()
                                   ? roster_place(&(Demand){.protocol = PROTOCOL_0_2}, error)
                                   : node_local_id(error);
    auto_json json_t *info = node_id ? node_call(node_id, WORKER_NODE_INFO, NULL, error) : NULL;
    return g_strdup(json_get_string(info, "volume_storage"));
}

static bool check_room(const Caller *caller, const Volume *wanted, GError **error)
{
    auto_json json_t *held =
        store_row(SQL("SELECT count(*) AS count, CAST(coalesce(sum(size_mib), 0) AS BIGINT) AS mib,"
                      " count(CASE WHEN name = $2 THEN 1 END) AS namesakes"
                      " FROM volumes WHERE organization_id = $1",
                      SQL_TEXT(caller->organization_id), SQL_TEXT(wanted->name)),
                  error);
    if (!held)
        return false;
    if (json_get_int(held, "namesakes") > 0)
        return fail(error, ERROR_CONFLICT, "there is a volume named %s already", wanted->name);
    if (json_get_int(held, "count") >= max_volumes)
        return fail(error, ERROR_QUOTA, "the organization may have %" PRId64 " volumes",
                    max_volumes);
    return json_get_int(held, "mib") + wanted->size_mib <= max_total_mib ||
           fail(error, ERROR_QUOTA, "the organization's volumes may have %" PRId64 " MiB in all",
                max_total_mib);
}

static bool insert(const Caller *caller, const Volume *volume, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    return transaction && check_room(caller, volume, error) &&
           quota_check(caller->organization_id, (ResourceUse){.stored_mib = volume->size_mib},
                       error) &&
           store_run(SQL("INSERT INTO volumes (id, organization_id, name, state, size_mib,"
                         " storage_id, created_at, metadata_json)"
                         " VALUES ($1, $2, $3, 'creating', $4, $5, $6, $7)",
                         SQL_TEXT(volume->id), SQL_TEXT(caller->organization_id),
                         SQL_TEXT(volume->name), SQL_INT(volume->size_mib),
                         SQL_TEXT(volume->storage_id), SQL_INT(clock_now()),
                         SQL_JSON(volume->metadata)),
                     error) &&
           store_commit(transaction, error);
}

Volume *volume_create(const Caller *caller, const char *name, int64_t size_mib,
                      const Volume *source, json_t *metadata, GError **error)
{
    if (!volume_check_name(name, error) || !fields_check_metadata(metadata, error) ||
        (source && !check_ready(source, error)))
        return NULL;
    g_autofree char *id = id_new(VOLUME_PREFIX);
    g_autofree char *storage =
        source ? g_strdup(source->storage_id) : choose_storage(caller, error);
    int64_t usual_mib = source ? source->size_mib : MIN(DEFAULT_SIZE_MIB, max_total_mib);
    Volume wanted = {NULL, id, name, .storage_id = storage, size_mib ? size_mib : usual_mib};
    auto_json json_t *none = json_object();
    wanted.metadata = metadata ? metadata : none;
    if (!storage || !insert(caller, &wanted, error))
        return NULL;
    VolumeCall call = {.size_mib = wanted.size_mib, .source_id = source ? source->id : NULL};
    auto_json json_t *made = ask(&wanted, WORKER_VOLUME_CREATE, call, NULL, error);
    /* There is no such row if it was deleted meanwhile. */
    json_t *row = made ? store_find("volume",
                                    SQL("UPDATE volumes SET state = 'ready'"
                                        " WHERE id = $1 AND state = 'creating' RETURNING *",
                                        SQL_TEXT(id)),
                                    error)
                       : NULL;
    if (!row)
        volume_delete(&wanted, NULL);
    return codec_new(&row_codec, row);
}

json_t *volume_sandbox_ids(const Volume *volume, GError **error)
{
    auto_json json_t *rows =
        store_rows(SQL("SELECT s.id FROM volume_mounts m JOIN sandboxes s ON s.id = m.sandbox_id"
                       " WHERE m.volume_id = $1 AND s.deleted_at IS NULL ORDER BY s.id",
                       SQL_TEXT(volume->id)),
                   error);
    json_t *ids = rows ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(ids, json_object_get(json_array_get(rows, i), "id"));
    return ids;
}

static bool begin_deleting(const Volume *volume, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *users = transaction ? volume_sandbox_ids(volume, error) : NULL;
    if (json_array_size(users) > 0)
        return fail(error, ERROR_CONFLICT, "the volume %s is mounted by %s%s", volume->name,
                    json_string_value(json_array_get(users, 0)),
                    json_array_size(users) > 1 ? " and others" : "");
    return users &&
           store_run(
               SQL("UPDATE volumes SET state = 'deleting' WHERE id = $1", SQL_TEXT(volume->id)),
               error) &&
           store_commit(transaction, error);
}

bool volume_delete(const Volume *volume, GError **error)
{
    if (!begin_deleting(volume, error))
        return false;
    g_autoptr(GError) cause = NULL;
    auto_json json_t *done = ask(volume, WORKER_VOLUME_DELETE, (VolumeCall){0}, NULL, &cause);
    if (done || g_strcmp0(error_detail(cause, "reason"), REASON_STORAGE_GONE) == 0)
        return store_run(SQL("DELETE FROM volumes WHERE id = $1", SQL_TEXT(volume->id)), error);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

int64_t volume_used_bytes(const Volume *volume)
{
    auto_json json_t *usage = ask(volume, WORKER_VOLUME_USAGE, (VolumeCall){0}, NULL, NULL);
    return usage ? json_get_int(usage, "used_bytes") : -1;
}

int volume_connect(const Volume *volume, bool is_read_only, GError **error)
{
    int fd = -1;
    VolumeCall call = {.is_read_only = is_read_only};
    auto_json json_t *opened =
        check_ready(volume, error) ? ask(volume, WORKER_VOLUME_OPEN, call, &fd, error) : NULL;
    return opened ? fd : -1;
}

json_t *volume_admit_mounts(const Caller *caller, SandboxSpec *spec, GError **error)
{
    auto_json json_t *mounts = json_array();
    const char *storage = NULL;
    for (size_t i = 0; i < json_array_size(spec->volume_mounts); i++) {
        VolumeMount mount = volume_mount_at(spec->volume_mounts, i);
        g_autoptr(Volume) volume = volume_get(caller, mount.volume, error);
        if (!volume || !check_ready(volume, error))
            return NULL;
        if (storage && !g_str_equal(storage, volume->storage_id)) {
            error_set(error, ERROR_PRECONDITION, "the volumes %s and %s are on different workers",
                      volume_mount_at(mounts, 0).volume, volume->name);
            return NULL;
        }
        storage = g_intern_string(volume->storage_id);
        mount.volume = volume->name;
        mount.volume_id = volume->id;
        size_t place = 0;
        while (place < i && g_strcmp0(volume_mount_at(mounts, place).path, mount.path) < 0)
            place++;
        json_array_insert_new(mounts, place, codec_encode(&volume_mount_codec, &mount));
    }
    spec->volume_mounts = storage ? mounts : NULL;
    spec->volume_storage = storage;
    return g_steal_pointer(&mounts);
}

bool volume_note_mounts(const char *sandbox_id, const SandboxSpec *spec, GError **error)
{
    for (size_t i = 0; i < json_array_size(spec->volume_mounts); i++)
        if (!store_run(SQL("INSERT INTO volume_mounts (volume_id, sandbox_id)"
                           " SELECT id, $2 FROM volumes WHERE id = $1 ON CONFLICT DO NOTHING",
                           SQL_TEXT(volume_mount_at(spec->volume_mounts, i).volume_id),
                           SQL_TEXT(sandbox_id)),
                       error))
            return false;
    return true;
}
