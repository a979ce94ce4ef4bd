#include "control/tenancy/quota.h"

#include "control/node/node.h"
#include "store/store.h"

/* What one sandbox counts as. */
typedef struct {
    Shape shape;
    bool is_active;
    int64_t copies; /* checkpoints and commits that are being taken of it */
} Share;

// clang-format off
#define FROM_PENDING " FROM operations o WHERE o.sandbox_id = s.id AND o.completed_at IS NULL"
#define RESERVED(part)                                                                             \
    " (SELECT max((SELECT " part " FROM reservations WHERE operation_id = o.id))" FROM_PENDING ")" \
    " AS " part ","
/* Sandboxes that count alike come as one row. */
#define SELECT_SHARES(condition)                                                                   \
    "SELECT shape_json, is_active, vcpu, memory_mib, disk_mib, copies, count(*) AS count FROM"     \
    " (SELECT shape_json,"                                                                         \
    " CASE WHEN state IN ('running', 'paused') OR reason IN ('" REASON_MEMORY_PRESSURE "',"        \
    " '" REASON_DISK_PRESSURE "', '" REASON_HOST_SHUTDOWN "') THEN 1 ELSE 0 END AS is_active,"     \
    RESERVED("vcpu") RESERVED("memory_mib") RESERVED("disk_mib")                                   \
    " (SELECT count(*)" FROM_PENDING " AND o.verb IN ('checkpoint', 'commit')) AS copies"          \
    " FROM sandboxes s WHERE deleted_at IS NULL AND " condition ") AS shares"                      \
    " GROUP BY 1, 2, 3, 4, 5, 6"
// clang-format on

static Shape shape_max(Shape one, Shape other)
{
    return (Shape){MAX(one.vcpu, other.vcpu), MAX(one.memory_mib, other.memory_mib),
                   MAX(one.disk_mib, other.disk_mib)};
}

static Share share_from_row(const json_t *row)
{
    Shape own = shape_from_json(json_object_get(row, "shape_json"));
    Shape reserved = shape_from_json(row);
    return (Share){shape_max(own, reserved), json_get_int(row, "is_active") || reserved.vcpu,
                   json_get_int(row, "copies")};
}

ResourceUse quota_use_of(Shape shape, int64_t count)
{
    return (ResourceUse){count * shape.vcpu, count * shape.memory_mib,
                         count * (shape.disk_mib + shape.memory_mib)};
}

static void add_shares(ResourceUse *total, Share share, int64_t count)
{
    ResourceUse use = quota_use_of(share.shape, count);
    total->vcpus += share.is_active * use.vcpus;
    total->memory_mib += share.is_active * use.memory_mib;
    total->stored_mib += (1 + share.copies) * use.stored_mib;
}

bool quota_use(const char *organization_id, ResourceUse *ret, GError **error)
{
    auto_json json_t *shares =
        store_rows(SQL(SELECT_SHARES("organization_id = $1"), SQL_TEXT(organization_id)), error);
    if (!shares)
        return false;
    auto_json json_t *files = store_row(
        SQL("SELECT (SELECT sum(size_mib) FROM volumes WHERE organization_id = $1) AS volume_mib,"
            " (SELECT sum(excess_memory_mib) FROM sandboxes WHERE organization_id = $1"
            " AND deleted_at IS NULL) AS excess_mib,"
            " (SELECT sum(size_bytes) FROM snapshots WHERE organization_id = $1"
            " AND state = 'ready') AS checkpoint_bytes,"
            /* A release that is tagged into several templates has one set of files. */
            " (SELECT sum(size_bytes) FROM (SELECT DISTINCT image, snapshot_id, size_bytes FROM "
            "releases WHERE template_id IN"
            " (SELECT id FROM templates WHERE organization_id = $1)) AS files) AS release_bytes",
            SQL_TEXT(organization_id)),
        error);
    if (!files)
        return false;
    int64_t bytes = json_get_int(files, "checkpoint_bytes") + json_get_int(files, "release_bytes");
    *ret = (ResourceUse){.stored_mib = json_get_int(files, "volume_mib") +
                                       json_get_int(files, "excess_mib") + bytes / MIB(1)};
    for (size_t i = 0; i < json_array_size(shares); i++) {
        const json_t *row = json_array_get(shares, i);
        add_shares(ret, share_from_row(row), json_get_int(row, "count"));
    }
    return true;
}

static const Codec quotas_codec =
    CODEC(Quotas, FIELD_AS(Quotas, sandboxes, "max_sandboxes"),
          FIELD_AS(Quotas, resources.vcpus, "max_vcpus"),
          FIELD_AS(Quotas, resources.memory_mib, "max_memory_mib"),
          FIELD_AS(Quotas, resources.stored_mib, "max_stored_mib"), FIELD(Quotas, sandbox_count));

bool quota_find(const char *organization_id, Quotas *ret, GError **error)
{
    auto_json json_t *row =
        store_row(SQL("SELECT max_sandboxes, max_vcpus, max_memory_mib, max_stored_mib,"
                      " sandbox_count FROM organizations WHERE id = $1",
                      SQL_TEXT(organization_id)),
                  error);
    *ret = (Quotas){QUOTA_NONE, {QUOTA_NONE, QUOTA_NONE, QUOTA_NONE}};
    codec_decode(&quotas_codec, row, ret);
    return row != NULL;
}

/* If not, nothing need be summed. */
static bool limits_resources(const Quotas *quotas)
{
    ResourceUse most = quotas->resources;
    return MAX(most.vcpus, MAX(most.memory_mib, most.stored_mib)) != QUOTA_NONE;
}

static bool check_part(int64_t quota, const char *unit, int64_t used, int64_t more, GError **error)
{
    return quota == QUOTA_NONE || more <= 0 || used + more <= quota ||
           fail(error, ERROR_QUOTA,
                "the organization may use %" PRId64 " %s; it uses %" PRId64
                ", and this needs %" PRId64 " more",
                quota, unit, used, more);
}

static bool check_against(ResourceUse most, const char *organization_id, ResourceUse more,
                          GError **error)
{
    ResourceUse use;
    return quota_use(organization_id, &use, error) &&
           check_part(most.vcpus, "vCPUs", use.vcpus, more.vcpus, error) &&
           check_part(most.memory_mib, "MiB of memory", use.memory_mib, more.memory_mib, error) &&
           check_part(most.stored_mib, "MiB of storage", use.stored_mib, more.stored_mib, error);
}

bool quota_check(const char *organization_id, ResourceUse more, GError **error)
{
    Quotas quotas;
    return quota_find(organization_id, &quotas, error) &&
           quota_check_under(&quotas, organization_id, more, error);
}

bool quota_check_under(const Quotas *quotas, const char *organization_id, ResourceUse more,
                       GError **error)
{
    return !limits_resources(quotas) ||
           check_against(quotas->resources, organization_id, more, error);
}

static bool find_share(const char *sandbox_id, Share *ret, GError **error)
{
    auto_json json_t *row = store_row(SQL(SELECT_SHARES("id = $1"), SQL_TEXT(sandbox_id)), error);
    *ret = share_from_row(row);
    return row != NULL;
}

bool quota_check_copy(const Sandbox *sandbox, GError **error)
{
    Share share;
    return find_share(sandbox->id, &share, error) &&
           quota_check(sandbox->organization_id,
                       (ResourceUse){.stored_mib = quota_use_of(share.shape, 1).stored_mib}, error);
}

bool quota_check_excess(const Sandbox *sandbox, GError **error)
{
    auto_json json_t *row = store_row(
        SQL("SELECT excess_memory_mib FROM sandboxes WHERE id = $1", SQL_TEXT(sandbox->id)), error);
    int64_t excess = json_get_int(row, "excess_memory_mib");
    if (excess == 0)
        return row != NULL;
    Quotas quotas;
    ResourceUse use;
    if (!quota_find(sandbox->organization_id, &quotas, error) ||
        !quota_use(sandbox->organization_id, &use, error))
        return false;
    return check_part(quotas.resources.stored_mib, "MiB of storage", use.stored_mib - excess,
                      excess, error) ||
           fail_prefix(error, "its saved memory is larger than its size, until it is stopped");
}

bool quota_reserve(const Operation *operation, Shape shape, GError **error)
{
    Quotas quotas;
    return quota_find(operation->organization_id, &quotas, error) &&
           quota_reserve_under(&quotas, operation, shape, error);
}

bool quota_reserve_under(const Quotas *quotas, const Operation *operation, Shape shape,
                         GError **error)
{
    if (!limits_resources(quotas))
        return true;
    Share before;
    g_autoptr(Sandbox) sandbox = sandbox_load(operation->sandbox_id, error);
    if (!sandbox || !find_share(sandbox->id, &before, error))
        return false;
    shape = shape_fill(shape_fill(shape, before.shape), node_default_shape(sandbox->node_id));
    /* A resize starts nothing. A reservation without vCPUs keeps the size for a later start. */
    bool is_active = before.is_active || operation->verb != VERB_UPDATE;
    shape.vcpu = is_active ? shape.vcpu : 0;
    ResourceUse more = {0};
    add_shares(&more, (Share){shape_max(shape, before.shape), is_active, before.copies}, 1);
    add_shares(&more, before, -1);
    /* A resize can suspend and wake it too. */
    bool restores = operation->verb == VERB_UPDATE ||
                    (sandbox->settled == STATE_SUSPENDED && operation->verb != VERB_ROLLBACK);
    return (!restores || quota_check_excess(sandbox, error)) &&
           check_against(quotas->resources, operation->organization_id, more, error) &&
           store_run(SQL("INSERT INTO reservations (operation_id, vcpu, memory_mib, disk_mib)"
                         " VALUES ($1, $2, $3, $4)",
                         SQL_TEXT(operation->id), SQL_INT(shape.vcpu), SQL_INT(shape.memory_mib),
                         SQL_INT(shape.disk_mib)),
                     error);
}
