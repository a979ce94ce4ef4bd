/* What a user or an operator writes: .env files, options, ssh's config, the bodies of the native
 * API and CPU templates; and the changes that `space apply` takes from a guest. The server is a
 * stand-in, so nothing connects anywhere. */
#include "project_script.h"

#include "api/description.h"
#include "base/tool.h"
#include "cli/common/egress.h"
#include "cli/common/env_file.h"
#include "cli/common/mounts.h"
#include "cli/common/output.h"
#include "client/endpoint.h"
#include "client/ssh_config.h"
#include "model/desktop.h"
#include "model/host_kind.h"
#include "model/mount.h"
#include "model/network/profile.h"
#include "model/network/verdict.h"
#include "model/sandbox_spec.h"
#include "model/selector.h"
#include "model/service.h"
#include "worker/runtime/cpu_template.h"
#include "worker/snapshot/storage.h"

static json_t *server_profiles, *sandbox_policy;

/* These stand in for the rest of the program. */
char *digest_bytes(const void *data, size_t size)
{
    return g_compute_checksum_for_data(G_CHECKSUM_SHA256, data, size);
}

FUZZ_REPLACE(g_getenv);
const char *replaced_g_getenv(const char *name)
{
    return g_str_has_prefix(name, "SET") ? name + strlen("SET") : NULL;
}

FUZZ_REPLACE(output_note);
void replaced_output_note(G_GNUC_UNUSED const char *format, ...)
{
}

FUZZ_REPLACE(client_call);
json_t *replaced_client_call(G_GNUC_UNUSED Client *client, G_GNUC_UNUSED const char *method,
                             G_GNUC_UNUSED const char *path, G_GNUC_UNUSED const json_t *body,
                             G_GNUC_UNUSED GError **error)
{
    return json_pack("{s:O}", "profiles", server_profiles);
}

FUZZ_REPLACE(client_list);
json_t *replaced_client_list(G_GNUC_UNUSED Client *client, const char *path,
                             G_GNUC_UNUSED GError **error)
{
    return strstr(path, "stored") ? json_pack("[{s:[s]}]", "allowed_hosts", "*.a.test")
                                  : json_array();
}

FUZZ_REPLACE(client_send);
json_t *replaced_client_send(G_GNUC_UNUSED Client *client,
                             G_GNUC_UNUSED const ClientRequest *request,
                             G_GNUC_UNUSED GError **error)
{
    return json_deep_copy(sandbox_policy);
}

/* ---- Files. */

/* NULL if it is refused. */
static json_t *read_env(FuzzInput input)
{
    auto_json json_t *env = json_object();
    g_autoptr(GError) error = NULL;
    return fuzz_outcome(env_file_read(fuzz_file_of(input), env, &error), &error)
               ? g_steal_pointer(&env)
               : NULL;
}

/* It gives the same variables with a byte-order mark and CRLF. */
static void fuzz_env_file(FuzzInput input)
{
    auto_json json_t *env = read_env(input);
    g_autoptr(GString) text = g_string_new_len(input.data, (gssize)input.size);
    if (!env || !g_utf8_validate_len(text->str, text->len, NULL) || strchr(text->str, '\r') ||
        g_str_has_prefix(text->str, "\ufeff"))
        return;
    g_string_replace(g_string_prepend(text, "\ufeff"), "\n", "\r\n", 0);
    auto_json json_t *again = read_env(fuzz_input_of(text, SIZE_MAX));
    fuzz_assert_same_json(env, again);
}

/* A config with no block of ours keeps every byte, and a second run changes nothing. */
static void fuzz_ssh_config(FuzzInput input)
{
    g_autoptr(GString) text = g_string_new_len(input.data, (gssize)input.size);
    g_autoptr(GError) error = NULL;
    g_autofree char *once = ssh_config_with_block(text->str, text->len, "/bin/space", &error);
    if (!fuzz_outcome(once, &error) || strstr(text->str, "\ufeff"))
        return;
    g_assert_true(strcasestr(text->str, "space ssh-config") || g_str_has_suffix(once, text->str));
    g_autofree char *twice = ssh_config_with_block(once, strlen(once), "/bin/space", &error);
    g_assert_no_error(error);
    g_assert_true(strcasestr(text->str, "space ssh-config") || g_str_equal(once, twice));
}

/* A host's kind, a model for QEMU and Firecracker's template, parted by form feeds. */
static void fuzz_cpu(FuzzInput input)
{
    g_autofree char *text = fuzz_take_text(&input);
    HostKind kind = host_kind_parse(text);
    g_assert_true(host_kind_check(&kind, &kind, NULL));
    g_free(host_kind_format(&kind));
    host_kind_fits(text, "kvm GenuineIntel 606a6 linux=6.8 xsave=2e7 template=T2");
    g_autofree char *model = fuzz_take_text(&input);
    bool is_model = *model && !strchr(model, '/') && !g_str_has_suffix(model, ".json");
    g_auto(CpuTemplate) template;
    g_autoptr(GError) error = NULL;
    if (!fuzz_outcome(cpu_template_load(is_model ? model : fuzz_file_of(input), &template, &error),
                      &error))
        return;
    /* The name is a word of the host's kind, and of QEMU's -cpu. */
    g_assert_true(*template.name && !strpbrk(template.name, " +\n"));
    json_decref(cpu_template_for_firecracker(&template));
}

/* ---- Options. */

static void give(const GOptionEntry *options, const char *name, char **values)
{
    while (!g_str_equal(options->long_name, name))
        options++;
    *(char ***)options->arg_data = values && *values ? values : NULL;
}

static void check_denial(NetworkPolicy *policy, const char *text)
{
    g_autoptr(Destination) host = profile_is_name(text) ? NULL : destination_from_text(text, NULL);
    if (!host || host->kind != DESTINATION_DOMAIN)
        return;
    g_autoptr(NetworkSite) site = network_site_from_json(NULL, NULL);
    EgressRoute route = {host->pattern, .port = host->port_count ? host->ports[0] : 443};
    g_assert_false(verdict_for_route(&(NetworkRules){site, policy}, &route).is_allowed);
}

/* The server stores a policy that means the same, and that denies what --deny has named. */
static void check_policy(const json_t *json, char **denied)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(NetworkPolicy) policy = network_policy_from_json(json, server_profiles, &error);
    if (!fuzz_outcome(policy, &error))
        return;
    auto_json json_t *normal = network_policy_to_json(policy);
    g_autoptr(NetworkPolicy) stored = network_policy_from_json(normal, NULL, &error);
    g_assert_no_error(error);
    g_assert_cmpuint(policy->allow->len, ==, stored->allow->len);
    for (guint i = 0; i < policy->allow->len; i++) {
        const Destination *given = policy->allow->pdata[i], *kept = stored->allow->pdata[i];
        g_assert_cmpstr(given->label, ==, kept->label);
        g_assert_true(destinations_cover(stored->allow, given, UNLISTED_PORTS_WEB));
    }
    for (char **text = denied; *text; text++)
        check_denial(stored, *text);
}

static void edit_policy(FuzzInput input)
{
    static const char *const names[] = {"deny",       "allow",    "allow-read",
                                        "allow-push", "disallow", "secret"};
    char **values[G_N_ELEMENTS(names)];
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *text = fuzz_take_text(&input);
        values[i] = g_strsplit(text, "\n", -1);
        give(egress_options, names[i], values[i]);
    }
    auto_json json_t *request = json_object();
    g_autoptr(GError) error = NULL;
    if (fuzz_outcome(egress_add_to_update(NULL, "id", request, NULL, &error), &error) &&
        json_object_size(request) > 0)
        check_policy(json_object_get(json_object_get(request, "network_policy"), "policy"),
                     values[0]);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        give(egress_options, names[i], NULL);
        g_strfreev(values[i]);
    }
}

/* The operator's profiles as a setting or as a file, a sandbox's policy, and the lines of each of
 * the options, all parted by form feeds. */
static void fuzz_egress(FuzzInput input)
{
    auto_json json_t *profiles = server_profiles = json_object();
    g_autofree char *text = fuzz_take_text(&input);
    g_autoptr(GError) error = NULL;
    if (*text &&
        !fuzz_outcome(
            strchr(text, '{')
                ? profiles_add_file(profiles, fuzz_file_of((FuzzInput){text, strlen(text)}), &error)
                : profiles_add_text(profiles, text, &error),
            &error))
        return;
    auto_json json_t *given = fuzz_take_json(&input);
    g_autoptr(NetworkPolicy) policy = network_policy_from_json(given, profiles, NULL);
    if (!policy)
        return;
    auto_json json_t *normal = sandbox_policy = network_policy_to_json(policy);
    edit_policy(input);
}

static void check_selector(const char *text)
{
    g_autoptr(GError) error = NULL;
    auto_json json_t *selector = selector_parse(text, &error);
    if (!fuzz_outcome(selector, &error))
        return;
    g_autofree char *normal = selector_format(selector);
    auto_json json_t *again = selector_parse(normal, NULL);
    fuzz_assert_same_json(selector, again);
    g_assert_true(selector_matches(selector, again));
    g_autofree char *stored = json_format(selector);
    g_assert_nonnull(strstr(stored, selector_plain_word(selector)));
}

/* One text, as -v, as --label, as a signal and as a server's address. */
static void fuzz_option(FuzzInput input)
{
    g_autofree char *text = fuzz_take_text(&input);
    check_selector(text);
    g_autoptr(GError) error = NULL;
    int64_t signal = 0;
    if (fuzz_outcome(signal_parse(text, &signal, &error), &error))
        g_assert_true(signal >= 1 && signal < NSIG);
    g_autofree char *url = endpoint_parse_url(text, &error);
    if (fuzz_outcome(url, &error))
        g_assert_false(g_str_has_suffix(url, "/"));
    char *texts[] = {text, NULL};
    give(mount_options, "volume", texts);
    auto_json json_t *request = json_object();
    if (fuzz_outcome(mounts_check(false, &error) && mounts_add_volumes(request, &error), &error)) {
        VolumeMount mount = volume_mount_at(json_object_get(request, "volume_mounts"), 0);
        g_assert_true(mount.is_read_only == g_str_has_suffix(text, ":ro"));
        g_assert_true(mount_check_path("path", mount.path, NULL));
    }
    give(mount_options, "volume", NULL);
}

/* ---- The native API. */

static void check_create(const json_t *body)
{
    g_autoptr(GError) error = NULL;
    SandboxSpec spec = {0};
    IdlePolicy idle_policy;
    if (!fuzz_outcome(sandbox_spec_read(body, &spec, &idle_policy, &error) &&
                          sandbox_spec_check(&spec, &error),
                      &error))
        return;
    for (size_t i = 0; i < json_array_size(spec.volume_mounts); i++) {
        VolumeMount mount = volume_mount_at(spec.volume_mounts, i);
        g_autofree char *both = g_strconcat(mount.path, "/", mount.subpath ?: "a", "/", NULL);
        g_assert_true(both[0] == '/' && !strstr(both, "/../") && !strstr(both, "//"));
    }
    auto_json json_t *services = services_read(spec.services, &error);
    fuzz_outcome(services, &error);
    for (size_t i = 0; i < json_array_size(services); i++) {
        ServiceSpec service = service_spec_at(services, i);
        g_assert_cmpint(services_find(services, service.name), ==, i);
        g_assert_true(service.is_image_command || json_array_size(service.command) > 0);
        g_assert_true(service.health_check.interval > 0 && service.stop_timeout > 0);
    }
}

static void check_desktop_actions(const json_t *body)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) actions = desktop_actions_read(body, &error);
    if (!fuzz_outcome(actions, &error))
        return;
    for (guint i = 0; i < actions->len; i++) {
        const DesktopAction *action = &g_array_index(actions, DesktopAction, i);
        g_assert_true((action->x < 0) == (action->y < 0) && action->count >= 1);
        g_assert_true(action->type != DESKTOP_KEY || !strpbrk(action->text, " -\n"));
    }
}

/* The body of a create or of a desktop's actions, a form feed, and the query of a listing. */
static void fuzz_native(FuzzInput input)
{
    auto_json json_t *body = fuzz_take_json(&input);
    g_autoptr(GError) error = NULL;
    if (json_is_object(body)) {
        fuzz_outcome(description_check_body("POST", "/v1/sandboxes", body, &error), &error);
        check_create(body);
        check_desktop_actions(body);
    }
    g_autofree char *query = fuzz_take_text(&input);
    g_autofree char *target = g_strconcat("/v1/sandboxes?", query, NULL);
    g_autoptr(HttpHead) request = http_request_new("GET", target);
    fuzz_outcome(description_check_query("GET", "/v1/sandboxes", request, &error), &error);
}

const FuzzMode fuzz_modes[] = {
    {'e', fuzz_env_file},
    {'s', fuzz_ssh_config},
    {'c', fuzz_cpu},
    {'g', fuzz_egress},
    {'o', fuzz_option},
    {'n', fuzz_native},
    {'a', project_script_apply},
    {0},
};
