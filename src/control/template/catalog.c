#include "control/template/catalog.h"

#include "base/clock.h"
#include "base/id.h"
#include "control/builds/cache.h"
#include "control/sandbox/snapshot.h"
#include "control/template/template.h"
#include "model/template_reference.h"
#include "store/store.h"

#include <string.h>

#define TEMPLATES_MAX 5000
#define TAGS_MAX 1000
#define TAGS_AT_ONCE_MAX 32
#define DESCRIPTION_BYTES_MAX 4096
#define SELECT_VISIBLE                                                                             \
    "SELECT * FROM templates WHERE (organization_id = $1 OR (organization_id = '' AND name NOT IN" \
    " (SELECT name FROM templates WHERE organization_id = $1)))"

static bool check_name(const char *name, GError **error)
{
    if (id_is_valid(name, "snap_"))
        return fail_field(error, "name", "a template's name cannot be a snapshot's id");
    return template_name_is_valid(name) ||
           fail_field(
               error, "name",
               "a template's name is 1 to 255 letters, digits, dots, dashes and underscores");
}

static bool check_tag(const char *tag, GError **error)
{
    return (tag && template_tag_is_valid(tag)) ||
           fail_field(error, "tag",
                      "a tag is 1 to 128 letters, digits, dots, dashes and underscores, and starts "
                      "with no dot or dash");
}

bool catalog_check_tags(const json_t *tags, GError **error)
{
    if (json_array_size(tags) > TAGS_AT_ONCE_MAX)
        return fail(error, ERROR_INVALID, "a request may name at most %d tags", TAGS_AT_ONCE_MAX);
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (!check_tag(json_string_value(json_array_get(tags, i)), error))
            return false;
    return true;
}

bool catalog_check_description(const char *description, GError **error)
{
    return !description || strlen(description) <= DESCRIPTION_BYTES_MAX ||
           fail_field(error, "description", "`description` is over %d bytes",
                      DESCRIPTION_BYTES_MAX);
}

static bool add_releases(json_t *template, GError **error)
{
    const char *id = json_get_string(template, "id");
    auto_json json_t *tags = store_rows(
        SQL("SELECT name, digest FROM tags WHERE template_id = $1 ORDER BY name", SQL_TEXT(id)),
        error);
    json_t *releases =
        tags ? store_rows(
                   SQL("SELECT * FROM releases WHERE template_id = $1 ORDER BY created_at DESC",
                       SQL_TEXT(id)),
                   error)
             : NULL;
    auto_json json_t *tags_by_digest = json_object();
    for (size_t i = 0; i < json_array_size(releases); i++) {
        json_t *release = json_array_get(releases, i);
        json_t *names = json_array();
        json_object_set_new(release, "tags", names);
        json_object_set(tags_by_digest, json_get_string(release, "digest"), names);
    }
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const json_t *tag = json_array_get(tags, i);
        json_array_append(json_object_get(tags_by_digest, json_get_string(tag, "digest")),
                          json_object_get(tag, "name"));
    }
    return json_object_set_new(template, "releases", releases) == 0;
}

json_t *catalog_get(const Caller *caller, const char *name, GError **error)
{
    if (!check_name(name, error))
        return NULL;
    g_autofree char *noun = g_strdup_printf("template: `%s`", name);
    auto_json json_t *template = store_find(
        noun,
        SQL(SELECT_VISIBLE " AND name = $2", SQL_TEXT(caller->organization_id), SQL_TEXT(name)),
        error);
    return template && add_releases(template, error) ? g_steal_pointer(&template) : NULL;
}

json_t *catalog_list(const Caller *caller, const char *digest_start, const char *after_name,
                     int64_t limit, GError **error)
{
    auto_json json_t *templates = store_rows(
        SQL(SELECT_VISIBLE " AND name > $2 AND ($4 = '' OR id IN (SELECT template_id FROM releases"
                           " WHERE substr(digest, 1, length($4)) = $4)) ORDER BY name LIMIT $3",
            SQL_TEXT(caller->organization_id), SQL_TEXT(after_name ? after_name : ""),
            SQL_INT(limit), SQL_TEXT(digest_start ?: "")),
        error);
    for (size_t i = 0; i < json_array_size(templates); i++)
        if (!add_releases(json_array_get(templates, i), error))
            return NULL;
    return g_steal_pointer(&templates);
}

json_t *catalog_lock(const Caller *caller, const char *name, GError **error)
{
    if (!check_name(name, error))
        return NULL;
    auto_json json_t *own =
        store_row(SQL("UPDATE templates SET name = name WHERE organization_id = $1 AND name = $2"
                      " RETURNING *",
                      SQL_TEXT(caller->organization_id), SQL_TEXT(name)),
                  error);
    if (!own || json_object_size(own) > 0)
        return g_steal_pointer(&own);
    auto_json json_t *shared = catalog_get(caller, name, error);
    if (shared)
        error_set(error, ERROR_FORBIDDEN, "`%s` is built in, and cannot be changed", name);
    return NULL;
}

static json_t *changed(const json_t *template, const char *column, json_t *value)
{
    if (!value)
        return json_object_get(template, column);
    return json_is_null(value) ? NULL : value;
}

bool catalog_update(const Caller *caller, const char *name, const TemplateChange *change,
                    GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *old = transaction ? catalog_lock(caller, name, error) : NULL;
    const char *description = json_string_value(changed(old, "description", change->description));
    return old && catalog_check_description(description, error) &&
           store_run(SQL("UPDATE templates SET description = $2, auto_lifecycle_json = $3,"
                         " network_policy_json = $4, updated_at = $5 WHERE id = $1",
                         SQL_TEXT(json_get_string(old, "id")), SQL_TEXT(description),
                         SQL_JSON(changed(old, "auto_lifecycle_json", change->auto_lifecycle)),
                         SQL_JSON(changed(old, "network_policy_json", change->network_policy)),
                         SQL_INT(clock_now())),
                     error) &&
           store_commit(transaction, error);
}

static bool check_count(Sql count, int64_t max, const char *limit, GError **error)
{
    auto_json json_t *row = store_row(count, error);
    return row && (json_get_int(row, "count") <= max ||
                   fail(error, ERROR_QUOTA, "the limit on %s is %" PRId64, limit, max));
}

bool catalog_create(const Caller *caller, const char *name, const TemplateChange *change,
                    GError **error)
{
    g_autoptr(Transaction) transaction =
        check_name(name, error) ? store_begin(STORE_DURABLE, error) : NULL;
    if (!transaction)
        return false;
    g_autofree char *id = id_new("tpl_");
    auto_json json_t *made = store_row(
        SQL("INSERT INTO templates (id, organization_id, name, created_at, updated_at)"
            " SELECT $1, $2, $3, $4, $4 WHERE NOT EXISTS"
            " (SELECT 1 FROM templates WHERE organization_id = '' AND name = $3)"
            " ON CONFLICT DO NOTHING RETURNING id",
            SQL_TEXT(id), SQL_TEXT(caller->organization_id), SQL_TEXT(name), SQL_INT(clock_now())),
        error);
    if (made && json_object_size(made) == 0)
        return fail(error, ERROR_CONFLICT, "there already is a template named `%s`", name);
    return made &&
           check_count(SQL("SELECT count(*) AS count FROM templates WHERE organization_id = $1",
                           SQL_TEXT(caller->organization_id)),
                       TEMPLATES_MAX, "an organization's templates", error) &&
           catalog_update(caller, name, change, error) && store_commit(transaction, error);
}

/* `release_id` is NULL for all. Their filesystems go soon, unless another release has them. */
static bool delete_releases(const char *template_id, const char *release_id, GError **error)
{
    auto_json json_t *deleted =
        store_rows(SQL("DELETE FROM releases WHERE template_id = $1 AND id = coalesce($2, id)"
                       " RETURNING image",
                       SQL_TEXT(template_id), SQL_TEXT(release_id)),
                   error);
    for (size_t i = 0; i < json_array_size(deleted); i++)
        if (!cache_drop_unreleased(json_get_string(json_array_get(deleted, i), "image"), error))
            return false;
    store_notify(TOPIC_SNAPSHOTS, "");
    return deleted != NULL;
}

bool catalog_delete(const Caller *caller, const char *name, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *template = transaction ? catalog_lock(caller, name, error) : NULL;
    if (!template)
        return false;
    const char *id = json_get_string(template, "id");
    auto_json json_t *build = store_row(
        SQL("SELECT id FROM builds WHERE template_id = $1 AND completed_at IS NULL", SQL_TEXT(id)),
        error);
    if (json_object_size(build) > 0)
        return fail(error, ERROR_CONFLICT, "the template is being built; cancel %s first",
                    json_get_string(build, "id"));
    return build && delete_releases(id, NULL, error) &&
           store_run(SQL("DELETE FROM templates WHERE id = $1", SQL_TEXT(id)), error) &&
           store_commit(transaction, error);
}

static json_t *lock_release(const Caller *caller, const char *id, GError **error)
{
    return store_find("release",
                      SQL("UPDATE releases SET used_at = $3 WHERE id = $2 AND template_id IN"
                          " (SELECT id FROM templates WHERE organization_id = $1)"
                          " RETURNING template_id, digest",
                          SQL_TEXT(caller->organization_id),
                          SQL_TEXT(id_is_valid(id, RELEASE_ID_PREFIX) ? id : ""),
                          SQL_INT(clock_now())),
                      error);
}

static bool touch(const char *template_id, GError **error)
{
    return store_run(SQL("UPDATE templates SET updated_at = $2 WHERE id = $1",
                         SQL_TEXT(template_id), SQL_INT(clock_now())),
                     error);
}

bool catalog_tag(const Caller *caller, const char *release_id, const char *tag, GError **error)
{
    g_autoptr(Transaction) transaction =
        check_tag(tag, error) ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *release = transaction ? lock_release(caller, release_id, error) : NULL;
    const char *template_id = json_get_string(release, "template_id");
    return release &&
           store_run(SQL("INSERT INTO tags (template_id, name, digest) VALUES ($1, $2, $3)"
                         " ON CONFLICT (template_id, name) DO UPDATE SET digest = $3",
                         SQL_TEXT(template_id), SQL_TEXT(tag),
                         SQL_TEXT(json_get_string(release, "digest"))),
                     error) &&
           check_count(SQL("SELECT count(*) AS count FROM tags WHERE template_id = $1",
                           SQL_TEXT(template_id)),
                       TAGS_MAX, "a template's tags", error) &&
           touch(template_id, error) && store_commit(transaction, error);
}

bool catalog_untag(const Caller *caller, const char *name, const char *tag, GError **error)
{
    g_autoptr(Transaction) transaction =
        check_tag(tag, error) ? store_begin(STORE_DURABLE, error) : NULL;
    auto_json json_t *template = transaction ? catalog_lock(caller, name, error) : NULL;
    if (!template)
        return false;
    const char *id = json_get_string(template, "id");
    auto_json json_t *removed =
        store_find("tag",
                   SQL("DELETE FROM tags WHERE template_id = $1 AND name = $2 RETURNING name",
                       SQL_TEXT(id), SQL_TEXT(tag)),
                   error);
    return removed && touch(id, error) && store_commit(transaction, error);
}

bool catalog_delete_release(const Caller *caller, const char *release_id, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    auto_json json_t *release = transaction ? lock_release(caller, release_id, error) : NULL;
    const char *template_id = json_get_string(release, "template_id");
    return release && delete_releases(template_id, release_id, error) &&
           touch(template_id, error) && store_commit(transaction, error);
}

json_t *catalog_add_release(const NewRelease *release, GError **error)
{
    const json_t *settings = release->settings;
    g_autofree char *id = id_new(RELEASE_ID_PREFIX);
    auto_json json_t *shape = shape_to_json(release->shape);
    return store_row(
        SQL("INSERT INTO releases (id, template_id, digest, inputs, image, snapshot_id, node_id,"
            " shape_json, env_json, default_user, workdir, shell_json, size_bytes, created_at,"
            " used_at, start_command, ready_command, config_json, services_json,"
            " build_env_json)"
            " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $14, $15, $16,"
            " $17, $18, $19)"
            " ON CONFLICT (template_id, digest) DO UPDATE SET used_at = $14 RETURNING id, digest",
            SQL_TEXT(id), SQL_TEXT(release->template_id), SQL_TEXT(release->digest),
            SQL_TEXT(release->inputs), SQL_TEXT(release->image ?: ""),
            SQL_TEXT(release->snapshot_id), SQL_TEXT(release->node_id), SQL_JSON(shape),
            SQL_JSON(json_object_get(settings, "env")), SQL_TEXT(json_get_string(settings, "user")),
            SQL_TEXT(json_get_string(settings, "workdir")),
            SQL_JSON(json_object_get(settings, "shell")), SQL_INT(release->size_bytes),
            SQL_INT(clock_now()), SQL_TEXT(release->start_command),
            SQL_TEXT(release->ready_command), SQL_JSON(json_object_get(settings, "config")),
            SQL_JSON(json_object_get(settings, "services")),
            SQL_JSON(json_object_get(settings, "build_env"))),
        error);
}

char *catalog_lock_or_create(const Caller *caller, const char *name, GError **error)
{
    g_autoptr(GError) miss = NULL;
    auto_json json_t *found = catalog_lock(caller, name, &miss);
    if (miss && !error_is(miss, ERROR_NOT_FOUND))
        g_propagate_error(error, g_steal_pointer(&miss));
    else if (miss && catalog_create(caller, name, &(TemplateChange){0}, error))
        found = catalog_lock(caller, name, error);
    return g_strdup(json_get_string(found, "id"));
}

bool catalog_copy_release(const Caller *caller, const char *source, json_t *changes,
                          const char *name, const char *tag, GError **error)
{
    g_autoptr(Transaction) transaction = store_begin(STORE_DURABLE, error);
    g_autoptr(Release) release =
        transaction ? template_resolve(caller->organization_id, source, error) : NULL;
    g_autofree char *template_id = release ? catalog_lock_or_create(caller, name, error) : NULL;
    if (!template_id)
        return false;
    const json_t *row = release->row;
    auto_json json_t *settings = release_settings(release);
    bool is_changed = json_object_size(changes) > 0;
    json_object_update(settings, changes);
    g_autofree char *digest = is_changed ? cache_key(json_pack("[s, O]", release->digest, changes))
                                         : g_strdup(release->digest);
    auto_json json_t *copy = catalog_add_release(
        &(NewRelease){template_id, digest, is_changed ? NULL : json_get_string(row, "inputs"),
                      release->image, release->snapshot_id, release->node_id,
                      release->start_command, release->ready_command, settings, release->shape,
                      json_get_int(row, "size_bytes")},
        error);
    return copy && catalog_tag(caller, json_get_string(copy, "id"), tag, error) &&
           store_commit(transaction, error);
}

bool catalog_describe(const char *template_id, const char *description, GError **error)
{
    return store_run(
        SQL("UPDATE templates SET description = coalesce($2, description) WHERE id = $1",
            SQL_TEXT(template_id), SQL_TEXT(description)),
        error);
}

bool catalog_forget_releases(int64_t horizon, GError **error)
{
    int64_t now = clock_now();
    store_notify(TOPIC_SNAPSHOTS, "");
    return store_run(SQL("UPDATE releases SET used_at = $1 WHERE used_at < $2 AND (EXISTS"
                         " (SELECT 1 FROM tags t WHERE t.template_id = releases.template_id"
                         " AND t.digest = releases.digest)"
                         " OR digest IN (SELECT template_digest FROM sandboxes"
                         " WHERE deleted_at IS NULL OR deleted_at > releases.used_at))",
                         SQL_INT(now), SQL_INT(now - HOURS(1))),
                     error) &&
           store_run(SQL("DELETE FROM releases WHERE used_at < $1", SQL_INT(horizon)), error);
}

bool catalog_register_seed(const char *image, GError **error)
{
    int64_t now = clock_now();
    g_autofree char *new_id = id_new("tpl_");
    g_autoptr(Transaction) transaction = store_begin(STORE_LAZY, error);
    if (!transaction)
        return false;
    auto_json json_t *template = store_row(
        SQL("INSERT INTO templates (id, organization_id, name, description, created_at, updated_at)"
            " VALUES ($1, '', 'seed', 'Debian with bash, Python, git and curl', $2, $2)"
            " ON CONFLICT (organization_id, name) DO UPDATE SET name = 'seed' RETURNING id",
            SQL_TEXT(new_id), SQL_INT(now)),
        error);
    const char *id = json_get_string(template, "id");
    return template &&
           store_run(
               SQL("INSERT INTO releases (template_id, digest, image, default_user, created_at)"
                   " VALUES ($1, $2, $2, 'user', $3) ON CONFLICT DO NOTHING",
                   SQL_TEXT(id), SQL_TEXT(image), SQL_INT(now)),
               error) &&
           store_run(SQL("INSERT INTO tags (template_id, name, digest) VALUES ($1, 'latest', $2)"
                         " ON CONFLICT (template_id, name) DO UPDATE SET digest = $2",
                         SQL_TEXT(id), SQL_TEXT(image)),
                     error) &&
           store_commit(transaction, error);
}
