#include "cli/common/new_sandbox.h"

#include "base/tool.h"
#include "cli/common/egress.h"
#include "cli/common/env_file.h"
#include "cli/common/interrupt.h"
#include "cli/common/mounts.h"
#include "cli/common/usage.h"
#include "cli/template/job.h"
#include "client/names.h"
#include "client/operation.h"

static struct {
    char *template, *image, *name, *runtime, *disk, *ttl;
    char *vcpu, *memory, *idle_timeout, *idle_action;
    char **labels, **env, **env_files, **services, **networks;
} given;

#define CPUS_OPTION OPTION_TEXT("cpus", 0, &given.vcpu, "N", "Number of vCPUs")
#define MEMORY_OPTION                                                                              \
    OPTION_TEXT("memory", 'm', &given.memory, "SIZE", "Memory, such as 512M or 2G")
#define DISK_OPTION OPTION_TEXT("disk", 0, &given.disk, "SIZE", "Disk size, such as 20G")
#define LABEL_OPTION OPTION_LIST("label", 'l', &given.labels, "KEY=VALUE", "Set a metadata entry")
#define SERVICE_OPTION                                                                             \
    OPTION_LIST("service", 0, &given.services, "NAME=COMMAND", "A command to keep running")
#define IDLE_OPTIONS                                                                               \
    OPTION_TEXT("idle-timeout", 0, &given.idle_timeout, "TIME",                                    \
                "Such as 30m, or never (default: 6h)"),                                            \
        OPTION_TEXT("idle-action", 0, &given.idle_action, "ACTION",                                \
                    "pause, suspend (default), stop or delete")

const GOptionEntry new_sandbox_options[] = {
    OPTION_TEXT("template", 0, &given.template, "NAME", "Template or snapshot id (default: seed)"),
    OPTION_TEXT("image", 0, &given.image, "IMAGE", "An OCI image, made a template on first use"),
    OPTION_TEXT("name", 0, &given.name, "NAME", "A name to call it by"),
    OPTION_TEXT("runtime", 0, &given.runtime, "NAME", "firecracker or qemu (default: the host's)"),
    OPTION_TEXT("ttl", 0, &given.ttl, "TIME", "Delete it after this long, whatever it is doing"),
    DISK_OPTION,
    SERVICE_OPTION,
    OPTION_LIST("network", 0, &given.networks, "NAME[:ALIAS,...]",
                "Reach the other sandboxes of this network by name"),
    {0},
};

const GOptionEntry sandbox_setting_options[] = {
    CPUS_OPTION, MEMORY_OPTION, LABEL_OPTION, IDLE_OPTIONS, {0}};
const GOptionEntry sandbox_update_options[] = {CPUS_OPTION,  MEMORY_OPTION, DISK_OPTION,
                                               LABEL_OPTION, IDLE_OPTIONS,  {0}};

const GOptionEntry shape_options[] = {CPUS_OPTION, MEMORY_OPTION, DISK_OPTION, {0}};
const GOptionEntry service_options[] = {SERVICE_OPTION, {0}};
const GOptionEntry idle_options[] = {IDLE_OPTIONS, {0}};

const GOptionEntry environment_options[] = {
    OPTION_LIST("env", 'e', &given.env, "KEY[=VALUE]", "Set a variable, or pass on one of yours"),
    OPTION_LIST("env-file", 0, &given.env_files, "FILE", "Read variables from a .env file"),
    {0},
};

bool resources_add(json_t *request, GError **error)
{
    auto_json json_t *resources = json_object();
    gint64 vcpu = 0;
    if (given.vcpu && !g_ascii_string_to_signed(given.vcpu, 10, 1, INT32_MAX, &vcpu, NULL))
        return fail(error, ERROR_INVALID, "--cpus takes a whole number above 0");
    if (vcpu)
        json_object_set_new(resources, "vcpu", json_integer(vcpu));
    if (!usage_set_size(resources, "memory_mib", given.memory, error) ||
        !usage_set_size(resources, "disk_mib", given.disk, error))
        return false;
    if (json_object_size(resources) > 0)
        json_object_set(request, "resources", resources);
    return true;
}

static bool add_labels(json_t *request, json_t *existing, GError **error)
{
    if (!given.labels)
        return true;
    json_t *metadata = json_object();
    json_object_update(metadata, existing);
    json_object_set_new(request, "metadata", metadata);
    return usage_add_pairs(metadata, given.labels, false, error);
}

/* Whatever the options say, the sandbox wakes when it is used. */
static json_t *idle_policy(const char *timeout, const char *action, GError **error)
{
    timeout = given.idle_timeout ? given.idle_timeout : timeout;
    action = given.idle_action ? given.idle_action : action;
    auto_json json_t *policy = json_pack("{s:{s:[ss]}}", "wake", "on", "access", "command");
    if (g_strcmp0(timeout, "never") == 0)
        return g_steal_pointer(&policy);
    json_t *stage = json_pack("{ss}", "condition_set", "access_idle");
    json_object_update_new(policy, json_pack("{s:{s:{ssss}},s:[o]}", "condition_sets",
                                             "access_idle", "kind", "inactivity", "activity_source",
                                             "access", "stages", stage));
    bool is_good = usage_set_duration(stage, "at", timeout, error) &&
                   usage_set_text(stage, "action", action, error);
    return is_good ? g_steal_pointer(&policy) : NULL;
}

bool idle_policy_add(json_t *request, const char *key, GError **error)
{
    return (!given.idle_timeout && !given.idle_action) ||
           json_object_set_new(request, key, idle_policy("6h", "suspend", error)) == 0;
}

bool environment_add(json_t *request, GError **error)
{
    json_t *env = json_object();
    json_object_set_new(request, "env", env);
    for (char **path = given.env_files; path && *path; path++)
        if (!env_file_read(*path, env, error))
            return false;
    return usage_add_pairs(env, given.env, true, error);
}

bool services_add(json_t *request, GError **error)
{
    auto_json json_t *services = json_array();
    for (char **text = given.services; text && *text; text++) {
        g_auto(GStrv) parts = g_strsplit(*text, "=", 2);
        if (g_strv_length(parts) < 2 || !parts[1][0])
            return fail(error, ERROR_INVALID, "--service takes NAME=COMMAND");
        json_array_append_new(services, json_pack("{s:o, s:o}", "name", json_text(parts[0]),
                                                  "command", usage_shell_words(parts[1])));
    }
    return !given.services || json_object_set(request, "services", services) == 0;
}

static bool add_networks(json_t *request, GError **error)
{
    auto_json json_t *networks = json_array();
    for (char **text = given.networks; text && *text; text++) {
        if (g_strv_contains(ARGV("", "none", "host", "bridge"), *text))
            return fail(error, ERROR_INVALID,
                        "--network names a network between sandboxes, not \"%s\"; --allow and its "
                        "kin give access to the outside",
                        *text);
        g_auto(GStrv) parts = g_strsplit(*text, ":", 2);
        g_auto(GStrv) aliases = g_strsplit(parts[1] ? parts[1] : "", ",", -1);
        json_array_append_new(networks, json_pack("{s:o, s:o}", "name", json_text(parts[0]),
                                                  "aliases", usage_texts(aliases)));
    }
    return !given.networks || json_object_set(request, "networks", networks) == 0;
}

/* The API lets names repeat, but then the CLI could not tell them apart. */
static bool add_name(Client *client, json_t *request, GError **error)
{
    if (!given.name)
        return true;
    auto_json json_t *sandboxes = names_list_sandboxes(client, given.name, error);
    if (json_array_size(sandboxes) > 0)
        return fail(error, ERROR_CONFLICT, "the name \"%s\" is taken by %s", given.name,
                    json_get_string(json_array_get(sandboxes, 0), "id"));
    return sandboxes && usage_set_text(request, "name", given.name, error);
}

static bool add_template(Client *client, json_t *request, bool is_temporary, GError **error)
{
    if (given.image && given.template)
        return fail(error, ERROR_INVALID, "--image does not go with --template");
    g_autofree char *built =
        given.image ? build_job_template_for_image(client, given.image, error) : NULL;
    const char *reference = given.image ? built : given.template;
    if (!reference)
        return !given.image;
    if (!is_temporary && !given.idle_timeout && !given.idle_action) {
        g_autofree char *name = g_strndup(reference, strcspn(reference, ":@"));
        g_autofree char *path = client_path("/v1/templates/%s", name);
        auto_json json_t *template = client_call(client, "GET", path, NULL, NULL);
        if (json_is_object(json_object_get(template, "default_auto_lifecycle")))
            json_object_del(request, "auto_lifecycle");
    }
    return usage_set_text(request, "template", reference, error);
}

json_t *new_sandbox_request(Client *client, bool is_temporary, GError **error)
{
    json_t *policy =
        is_temporary ? idle_policy("1h", "delete", error) : idle_policy("6h", "suspend", error);
    auto_json json_t *request = json_pack("{ss,so}", "template", "seed", "auto_lifecycle", policy);
    bool is_good = request && usage_set_text(request, "runtime", given.runtime, error) &&
                   usage_set_duration(request, "ttl", given.ttl, error) &&
                   resources_add(request, error) && add_labels(request, NULL, error) &&
                   environment_add(request, error) && mounts_add_volumes(request, error) &&
                   services_add(request, error) && add_networks(request, error) &&
                   add_name(client, request, error) &&
                   egress_add_to_create(client, request, error) &&
                   add_template(client, request, is_temporary, error);
    return is_good ? g_steal_pointer(&request) : NULL;
}

char *new_sandbox_create(Client *client, const json_t *request, GError **error)
{
    auto_json json_t *accepted = interrupt_create_sandbox(client, request, error);
    auto_json json_t *operation = accepted ? client_operation_wait(client, accepted, error) : NULL;
    const char *id = json_get_string(accepted, "sandbox_id");
    return operation && egress_lend_secrets(client, id, error) ? g_strdup(id) : NULL;
}

static bool add_idle_change(json_t *request, const json_t *sandbox, GError **error)
{
    if (!given.idle_timeout && !given.idle_action)
        return true;
    const char *timeout = json_get_string(sandbox, "idle_timeout");
    const char *action = json_get_string(sandbox, "idle_action");
    /* The API shows the parts of a plain suspend or delete policy only. */
    if (!(timeout && action) && !(given.idle_timeout && given.idle_action) &&
        g_strcmp0(given.idle_timeout, "never") != 0)
        return fail(error, ERROR_INVALID,
                    "for this sandbox, give both --idle-timeout and --idle-action");
    json_t *policy = idle_policy(timeout, action, error);
    return policy &&
           json_object_set_new(request, "auto_lifecycle",
                               json_pack("{ss,so}", "mode", "set", "policy", policy)) == 0;
}

json_t *sandbox_settings_request(const json_t *sandbox, GError **error)
{
    auto_json json_t *request = json_object();
    bool is_good = resources_add(request, error) &&
                   add_labels(request, json_object_get(sandbox, "metadata"), error) &&
                   add_idle_change(request, sandbox, error);
    return is_good ? g_steal_pointer(&request) : NULL;
}
