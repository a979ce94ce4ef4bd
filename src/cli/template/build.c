#include "base/file.h"
#include "base/text_lines.h"
#include "base/tool.h"
#include "cli/common/egress.h"
#include "cli/common/interrupt.h"
#include "cli/common/new_sandbox.h"
#include "cli/common/usage.h"
#include "cli/template/job.h"
#include "cli/template/logins.h"
#include "cli/template/verbs.h"
#include "client/template/context.h"
#include "model/fields.h"
#include "model/template/dockerfile.h"
#include "model/template/survey.h"
#include "model/template_reference.h"

#include <string.h>

static struct {
    char *from, *file, *target, *start, *ready, *description;
    char **arguments, **secrets, **tags;
    gboolean is_forced, as_json;
} given;

static const GOptionEntry options[] = {
    OPTION_TEXT("from", 0, &given.from, "IMAGE",
                "A registry reference, oci-archive:FILE or docker-archive:FILE, in place of DIR"),
    OPTION_TEXT("file", 'f', &given.file, "FILE", "The Dockerfile (default: DIR/Dockerfile)"),
    OPTION_LIST("build-arg", 0, &given.arguments, "KEY[=VALUE]", "Set an ARG"),
    OPTION_LIST("build-secret", 0, &given.secrets, "id=ID[,src=FILE|,env=NAME]",
                "Give a secret to RUN --mount=type=secret"),
    OPTION_TEXT("target", 0, &given.target, "STAGE", "Stop at this stage"),
    OPTION_LIST("tag", 't', &given.tags, "TAG", "One more tag for the release"),
    OPTION_FLAG("no-cache", 0, &given.is_forced, "Run every command anew"),
    OPTION_TEXT("start", 0, &given.start, "COMMAND",
                "A service that sandboxes have running already"),
    OPTION_TEXT("ready", 0, &given.ready, "COMMAND", "Succeeds once that service is up"),
    OPTION_TEXT("description", 0, &given.description, "TEXT", "Describe the template"),
    OPTION_FLAG("json", 0, &given.as_json, "Print the finished build as JSON"),
    {0},
};

static char *find_dockerfile(const char *folder, GError **error)
{
    if (!g_file_test(folder, G_FILE_TEST_IS_DIR)) {
        error_set(error, ERROR_INVALID, "%s is not a folder; name a Dockerfile with --file",
                  folder);
        return NULL;
    }
    if (given.file)
        return g_strdup(given.file);
    for (const char *const *name = ARGV("Dockerfile", "dockerfile", "Containerfile"); *name;
         name++) {
        g_autofree char *path = path_join(folder, *name);
        if (file_exists(path))
            return g_steal_pointer(&path);
    }
    error_set(error, ERROR_NOT_FOUND, "there is no Dockerfile in %s", folder);
    return NULL;
}

/* As UTF-8, whatever it was saved as. */
static char *read_dockerfile(const char *path, Plan **ret_plan, GError **error)
{
    size_t size = 0;
    g_autofree char *data = file_read(path, DOCKERFILE_BYTES_MAX, &size, error);
    if (!data)
        return NULL;
    *ret_plan = dockerfile_parse(data, size, error);
    if (!*ret_plan || (given.target && !plan_set_target(*ret_plan, given.target, error))) {
        error_prefix(error, "%s", path);
        return NULL;
    }
    g_auto(GStrv) lines = text_lines(data, size, NULL);
    return g_strjoinv("\n", lines);
}

static json_t *request_for_folder(Client *client, const char *folder, bool uses_context,
                                  GError **error)
{
    g_autoptr(Plan) plan = NULL;
    g_autofree char *path = find_dockerfile(folder, error);
    g_autofree char *text = path ? read_dockerfile(path, &plan, error) : NULL;
    auto_json json_t *arguments = json_object();
    if (!text || !usage_add_pairs(arguments, given.arguments, true, error))
        return NULL;
    uses_context |= survey_uses_context(plan);
    g_autoptr(GPtrArray) images = survey_origins(plan, arguments);
    auto_json json_t *logins = logins_for(images, error);
    g_autofree char *context =
        logins && uses_context ? context_upload(client, folder, path, error) : NULL;
    if (!logins || (uses_context && !context))
        return NULL;
    return json_pack("{s:{s:{s:{s:s, s:s*, s:O, s:s*}}}, s:O}", "recipe", "origin",
                     "from_dockerfile", "dockerfile", text, "context_sha256", context, "build_args",
                     arguments, "target", given.target, "registry_credentials", logins);
}

json_t *build_config_from_options(GError **error)
{
    auto_json json_t *asked = json_object();
    if (!resources_add(asked, error))
        return NULL;
    json_t *config = json_object();
    Shape shape = shape_from_json(json_object_get(asked, "resources"));
    if (shape.vcpu)
        json_object_set_new(config, "vcpu", json_integer(shape.vcpu));
    if (shape.memory_mib)
        json_object_set_new(config, "memory_bytes", json_integer(shape.memory_mib << 20));
    if (shape.disk_mib)
        json_object_set_new(config, "disk_bytes", json_integer(shape.disk_mib << 20));
    return config;
}

static json_t *recipe_from_options(GError **error)
{
    auto_json json_t *recipe =
        json_pack("{s:{}, s:o}", "metadata", "build_config", build_config_from_options(error));
    if (!recipe || !services_add(recipe, error) ||
        !usage_set_text(recipe, "start_command", given.start, error) ||
        !usage_set_text(recipe, "ready_command", given.ready, error) ||
        !usage_set_text(json_object_get(recipe, "metadata"), "description", given.description,
                        error))
        return NULL;
    return g_steal_pointer(&recipe);
}

/* As Docker's --secret. With no source, it is the variable that is named as the id. */
static bool add_secret(json_t *secrets, const char *text, GError **error)
{
    g_auto(GStrv) fields = g_strsplit(text, ",", 0);
    auto_json json_t *parts = json_object();
    if (!usage_add_pairs(parts, fields, false, NULL) ||
        !json_check_members(parts, ARGV("id", "src", "source", "env"), NULL) ||
        !json_object_get(parts, "id") || json_object_size(parts) > 2)
        return fail(error, ERROR_INVALID, "write --build-secret id=ID,src=FILE or id=ID,env=NAME");
    const char *id = json_get_string(parts, "id");
    const char *path = json_get_string(parts, "src") ?: json_get_string(parts, "source");
    const char *variable = json_get_string(parts, "env") ?: id;
    size_t size = strlen(g_getenv(variable) ?: "");
    g_autofree char *value =
        path ? file_read(path, PLAN_SECRET_BYTES_MAX, &size, error) : g_strdup(g_getenv(variable));
    if (!value)
        return !path && fail(error, ERROR_INVALID, "$%s is not set", variable);
    g_autofree char *base64 = g_base64_encode((const guchar *)value, size);
    json_array_append_new(secrets, json_pack("{s:s, s:s}", "id", id, "value_base64", base64));
    return true;
}

static bool add_secrets(json_t *request, GError **error)
{
    auto_json json_t *secrets = json_array();
    for (char **text = given.secrets; text && *text; text++)
        if (!add_secret(secrets, *text, error))
            return false;
    if (given.secrets)
        json_object_set(request, "secrets", secrets);
    return true;
}

static bool check_arguments(char **arguments, TemplateReference *ret, GError **error)
{
    if (!given.from == !arguments[1])
        return fail(error, ERROR_INVALID, "give either a folder or --from IMAGE");
    if (given.from && (given.file || given.arguments || given.secrets || given.target))
        return fail(error, ERROR_INVALID,
                    "--file, --build-arg, --build-secret and --target need a folder");
    return template_reference_parse(arguments[0], ret, error) &&
           (!*ret->digest || fail(error, ERROR_INVALID, "a build chooses its digest itself"));
}

/* Takes `request`. */
static json_t *run_build(Client *client, const char *name, json_t *request, json_t *common,
                         GError **error)
{
    auto_json json_t *whole = request;
    if (!whole)
        return NULL;
    json_object_update_recursive(whole, common);
    return build_job_run(client, name, whole, error);
}

/* Only the server finds out that an image has a trigger that copies from the context. */
static json_t *build_folder(Client *client, const char *name, const char *folder, json_t *common,
                            GError **error)
{
    g_autoptr(GError) cause = NULL;
    json_t *result =
        run_build(client, name, request_for_folder(client, folder, false, &cause), common, &cause);
    if (cause && g_str_has_suffix(cause->message, PLAN_LACKS_CONTEXT))
        return run_build(client, name, request_for_folder(client, folder, true, error), common,
                         error);
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return result;
}

static bool build(Client *client, char **arguments, GError **error)
{
    TemplateReference reference;
    auto_json json_t *recipe =
        check_arguments(arguments, &reference, error) ? recipe_from_options(error) : NULL;
    auto_json json_t *common = json_object();
    if (!recipe || !egress_add_to_create(client, common, error) ||
        !template_build_lend(common, egress_secrets_to_lend(), error) ||
        !add_secrets(common, error) || !interrupt_watch(client, error))
        return false;
    json_t *tags = json_pack("[s]", reference.tag);
    for (char **tag = given.tags; tag && *tag; tag++)
        json_array_append_new(tags, json_text(*tag));
    json_object_update_new(common, json_pack("{s:O, s:o, s:b}", "recipe", recipe, "publish_tags",
                                             tags, "force", given.is_forced));
    const char *name = reference.name;
    auto_json json_t *result =
        given.from ? run_build(client, name, build_job_request_for_image(client, given.from, error),
                               common, error)
                   : build_folder(client, name, arguments[1], common, error);
    if (!result)
        return false;
    g_autofree char *release =
        g_strjoin("@", reference.name, json_get_string(result, "content_hash"), NULL);
    if (given.as_json)
        output_json(result);
    else
        output_line(release);
    return true;
}

int verb_template_build(char **argv)
{
    const Usage usage = {
        "NAME[:TAG] [DIR]",
        "Builds a release of a template from DIR's Dockerfile, or from an image.", 1, 2,
        OPTION_TABLES(options, shape_options, service_options, egress_options, login_options)};
    return usage_run(&usage, argv, build);
}
