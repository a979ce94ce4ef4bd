#include "cli/template/job.h"

#include "base/log.h"
#include "cli/common/interrupt.h"
#include "cli/template/logins.h"
#include "client/template/image_archive.h"
#include "model/template/image_reference.h"
#include "model/template/plan.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-"

static bool show_line(const char *message, bool is_output, G_GNUC_UNUSED void *data,
                      G_GNUC_UNUSED GError **error)
{
    g_autofree char *safe = message ? log_escape(message) : NULL;
    if (safe)
        (void)fprintf(stderr, "%s%s\n", is_output ? "    " : "", safe);
    return true;
}

json_t *build_job_follow(Client *client, const char *name, const char *id, GError **error)
{
    json_t *build = template_build_follow(client, name, id, show_line, NULL, error);
    if (error && error_is(*error, ERROR_PRECONDITION))
        error_prefix(error, "the build failed");
    return build;
}

json_t *build_job_run(Client *client, const char *name, const json_t *request, GError **error)
{
    g_autofree char *id = template_build_start(client, name, request, error);
    if (!id)
        return NULL;
    g_autofree char *cancel = client_path(TEMPLATES_PATH "/%s/builds/%s:cancel", name, id);
    interrupt_set_cancel_path(cancel);
    json_t *build = build_job_follow(client, name, id, error);
    interrupt_set_cancel_path(NULL);
    return build;
}

json_t *build_job_request_for_image(Client *client, const char *image, GError **error)
{
    g_autofree char *archive = image_archive_path(image);
    g_autoptr(GPtrArray) images = g_ptr_array_new();
    ImageReference reference;
    if (!archive && !image_reference_parse(image, &reference, error))
        return NULL;
    if (!archive)
        g_ptr_array_add(images, (void *)image);
    auto_json json_t *logins = logins_for(images, error);
    if (!logins)
        return NULL;
    json_t *origin = archive ? image_archive_upload(client, image, error)
                             : json_pack("{s:{s:s}}", "from_image", "reference", image);
    return origin ? json_pack("{s:{s:o}, s:O}", "recipe", "origin", origin, "registry_credentials",
                              logins)
                  : NULL;
}

/* An archive that has been written anew is another image. */
static char *identity_of(const char *image, char **ret_label, GError **error)
{
    g_autofree char *archive = image_archive_path(image);
    ImageReference reference;
    struct stat status;
    if (archive && stat(archive, &status) == 0) {
        g_autofree char *absolute = g_canonicalize_filename(archive, NULL);
        *ret_label = g_path_get_basename(archive);
        return g_strdup_printf("%s %s %jd %jd.%ld", image, absolute, (intmax_t)status.st_size,
                               (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    }
    if (archive)
        error_set_errno(error, "cannot read %s", archive);
    if (archive || !image_reference_parse(image, &reference, error))
        return NULL;
    g_autofree char *last_name = g_path_get_basename(reference.repository);
    *ret_label = g_strdup_printf("%s-%.19s", last_name, reference.version);
    return g_strjoin(" ", reference.registry, reference.repository, reference.version, NULL);
}

char *build_job_template_for_image(Client *client, const char *image, GError **error)
{
    g_autofree char *label = NULL;
    g_autofree char *identity = identity_of(image, &label, error);
    if (!identity)
        return NULL;
    g_autofree char *digest = content_digest_of(identity, strlen(identity));
    g_autofree char *name = g_strdup_printf(
        "image-%.60s-%.16s", g_strcanon(label, NAME_CHARACTERS, '-'), strchr(digest, ':') + 1);
    g_autofree char *path = client_path("/v1/templates/%s", name);
    auto_json json_t *template = client_call(client, "GET", path, NULL, NULL);
    if (json_array_size(json_object_get(template, "variants")) > 0)
        return g_steal_pointer(&name);
    auto_json json_t *request = build_job_request_for_image(client, image, error);
    auto_json json_t *build = request ? build_job_run(client, name, request, error) : NULL;
    return build ? g_steal_pointer(&name) : NULL;
}
