/* The Docker adapter: a create, a query, a build's context and Dockerfile, registry logins, and the
 * tar of `docker cp`. It writes only to files in memory, and a bind's source is never looked at. */
#include "tar_script.h"

#include "base/file.h"
#include "base/tool.h"
#include "client/template/logins.h"
#include "docker/build_context.h"
#include "docker/container/mounts.h"
#include "docker/container/ports.h"
#include "docker/container/repack.h"
#include "model/mount.h"
#include "model/service.h"
#include "model/template/config_step.h"
#include "model/template/dockerfile.h"
#include "model/template/file_mode.h"
#include "model/template/run_mount.h"
#include "model/template/survey.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* A sparse member can be of any size. */
#define WRITTEN_MAX_SIZE (1 << 20)

/* ---- A create. */

FUZZ_REPLACE(file_exists);
bool replaced_file_exists(G_GNUC_UNUSED const char *path)
{
    return false;
}

FUZZ_REPLACE(directory_make);
bool replaced_directory_make(const char *path, G_GNUC_UNUSED mode_t mode,
                             G_GNUC_UNUSED GError **error)
{
    g_assert_true(path[0] == '/');
    return true;
}

FUZZ_REPLACE(realpath);
char *replaced_realpath(const char *path, G_GNUC_UNUSED char *buffer)
{
    if (strstr(path, "missing"))
        return NULL;
    return strdup(strstr(path, "file") ? fuzz_file_of((FuzzInput){""}) : "/proc/self");
}

static void check_ports(const ContainerSpec *spec)
{
    g_autoptr(GError) error = NULL;
    auto_json json_t *map = ports_wanted(spec, &error);
    if (!fuzz_outcome(map, &error))
        return;
    const char *key = NULL;
    json_t *bindings = NULL;
    json_object_foreach (map, key, bindings) {
        long port = strtol(key, NULL, 10);
        g_assert_true(json_is_null(bindings) ||
                      (g_str_has_suffix(key, "/tcp") && port >= 1 && port <= UINT16_MAX));
    }
    auto_json json_t *summary = ports_summarize(map);
    g_assert_cmpuint(json_array_size(summary), >=, json_object_size(map));
}

/* Each has a place of its own, and comes after those that it lies in. */
static void check_mounts(const ContainerSpec *spec, json_t *warnings)
{
    g_autoptr(GError) error = NULL;
    if (!fuzz_outcome(mounts_parse(spec, NULL, warnings, &error), &error))
        return;
    const char *previous = "";
    for (size_t i = 0; i < json_array_size(spec->mounts); i++) {
        Mount mount = mount_at(spec->mounts, i);
        g_autofree char *enclosed = g_strconcat(mount.target, "/", NULL);
        g_assert_true(mount.target[0] == '/' && !strstr(enclosed, "/../"));
        g_assert_cmpstr(previous, <, mount.target);
        g_assert_true(mount_is(&mount, MOUNT_BIND) == (mount.real_path != NULL));
        g_assert_true(mount_is(&mount, MOUNT_TMPFS) || mount.is_file ||
                      mount_check_path("path", mount.target, NULL));
        previous = mount.target;
    }
    auto_json json_t *described = mounts_describe(spec->mounts);
    g_assert_cmpuint(json_array_size(described), ==, json_array_size(spec->mounts));
}

static void check_create(const json_t *body, const json_t *image_config)
{
    auto_json json_t *env = json_pack("{s:s}", "PATH", "/bin");
    DockerImage image = {.id = "sha256:0", .env = env, .config = image_config_decode(image_config)};
    auto_json json_t *warnings = json_array();
    g_autoptr(GError) error = NULL;
    g_autoptr(ContainerSpec) spec = spec_from_request(body, &image, warnings, &error);
    if (!fuzz_outcome(spec, &error))
        return;
    check_ports(spec);
    check_mounts(spec, warnings);
    json_decref(spec_resources(spec, NULL));
    auto_json json_t *service = spec_service(spec, "main");
    auto_json json_t *native = service_read(service, &error);
    fuzz_outcome(native, &error);
    /* The adapter finds the same container after a restart. */
    g_autofree char *text = json_format(spec->stored);
    g_autoptr(ContainerSpec) again = spec_from_stored(json_parse(text, strlen(text), NULL), &error);
    g_assert_no_error(error);
    auto_json json_t *service_again = spec_service(again, "main");
    fuzz_assert_same_json(service, service_again);
}

/* The body, a form feed, and the image's `config`. */
static void fuzz_create(FuzzInput input)
{
    auto_json json_t *body = fuzz_take_json(&input);
    auto_json json_t *oci = fuzz_take_json(&input);
    if (!json_is_object(body))
        return;
    auto_json json_t *image_config = image_config_from_oci(oci);
    check_create(body, image_config);
    ImageConfig config = image_config_decode(image_config);
    auto_json json_t *request = json_pack("{s:s, s:b}", "name", "main", "image_command", true);
    auto_json json_t *service = service_read(request, NULL);
    g_autoptr(GError) error = NULL;
    fuzz_outcome(service_apply_image(service, &config, &error), &error);
}

/* ---- A query, a form feed, and the value of `filters`. */

static void fuzz_query(FuzzInput input)
{
    g_autofree char *query = fuzz_take_text(&input);
    g_autofree char *filter_text = fuzz_take_text(&input);
    g_autofree char *escaped = g_uri_escape_string(filter_text, NULL, false);
    g_autofree char *target = g_strconcat("/?", query, "&filters=", escaped, NULL);
    /* The router refuses these. */
    g_autofree char *decoded = g_uri_unescape_string(target, NULL);
    if (!decoded || !g_utf8_validate(decoded, -1, NULL))
        return;
    g_autoptr(HttpHead) head = http_request_new("GET", target);
    DockerCall call = {&(HttpExchange){head}};
    g_autoptr(GError) error = NULL;
    int64_t number = 0;
    if (fuzz_outcome(docker_query_int(&call, "limit", &number, &error), &error))
        g_assert_true(number >= INT32_MIN && number <= INT32_MAX);
    if (fuzz_outcome(docker_query_time(&call, "since", &number, &error), &error))
        g_assert_true(number >= INT32_MIN);
    g_auto(GStrv) names = docker_query_all(&call, "t");
    for (char **name = names; *name; name++) {
        g_autofree char *normal = image_name_normalize(*name, NULL);
        g_autofree char *again = normal ? image_name_normalize(normal, NULL) : NULL;
        g_assert_cmpstr(normal, ==, again);
    }
    auto_json json_t *filters =
        docker_filters(&call, ARGV("name", "label", "label!", "until"), &error);
    if (!fuzz_outcome(filters, &error))
        return;
    /* Else a prune would take what its filter does not name. */
    g_assert_true(docker_filter_labels(filters, NULL) ==
                  (json_array_size(json_object_get(filters, "label")) == 0));
    auto_json json_t *labels = json_pack("{s:s}", "a", "b");
    docker_filter_labels(filters, labels);
    docker_filter_matches(filters, "name", "/web-1");
    fuzz_outcome(docker_filter_until(filters, &number, &error), &error);
}

/* ---- A build. */

static FuzzInput request_body;

FUZZ_REPLACE(http_read);
ssize_t replaced_http_read(G_GNUC_UNUSED HttpExchange *exchange, void *buffer, size_t size,
                           GError **error)
{
    return fuzz_read(buffer, size, &request_body, error);
}

FUZZ_REPLACE(spool_new);
Spool *replaced_spool_new(G_GNUC_UNUSED GError **error)
{
    Spool spool = {memfd_create("spool", MFD_CLOEXEC), .sum = g_checksum_new(G_CHECKSUM_SHA256)};
    return g_memdup2(&spool, sizeof spool);
}

FUZZ_REPLACE(spool_write);
__typeof__(spool_write) real_spool_write __asm__("__real_spool_write");
bool replaced_spool_write(Spool *spool, const void *data, size_t size, GError **error)
{
    return spool->size < WRITTEN_MAX_SIZE ? real_spool_write(spool, data, size, error)
                                          : fail(error, ERROR_TOO_LARGE, "the disk is full");
}

FUZZ_REPLACE(spool_upload);
bool replaced_spool_upload(const Spool *spool, const SpooledBlob *blob,
                           G_GNUC_UNUSED Client *client, G_GNUC_UNUSED GError **error)
{
    g_autoptr(GString) bytes = g_string_new(NULL);
    if (fuzz_drain(spool_read, &(SpoolCursor){spool, *blob}, bytes)) {
        g_autofree char *digest = content_digest_of(bytes->str, bytes->len);
        g_assert_cmpstr(digest, ==, blob->digest);
    }
    return true;
}

/* The Dockerfile's name, a form feed, and the archive. */
static void fuzz_context(FuzzInput input)
{
    g_autofree char *name = fuzz_take_text(&input);
    g_autoptr(GString) tar = tar_script_take(&input);
    request_body = fuzz_input_of(tar, SIZE_MAX);
    g_autoptr(GBytes) text = NULL;
    g_autoptr(GError) error = NULL;
    g_autofree char *digest =
        build_context_receive(&(DockerCall){0}, *name ? name : NULL, &text, &error);
    if (fuzz_outcome(digest, &error))
        g_assert_cmpuint(g_bytes_get_size(text), <=, DOCKERFILE_BYTES_MAX);
}

static void check_run_mount(const char *text)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(RunMount) mount = run_mount_parse(text, &error);
    if (!fuzz_outcome(mount, &error))
        return;
    g_assert_nonnull(mount->type == RUN_MOUNT_SECRET ? mount->id : mount->target);
    g_assert_true(mount->size >= 0 && mount->mode >= 0 && mount->mode <= ALLPERMS);
}

/* Takes `config`, and returns it as it is after the step. */
static json_t *follow_step(const Step *step, json_t *config)
{
    for (size_t i = 0; i < step->mounts->len; i++)
        check_run_mount(step->mounts->pdata[i]);
    mode_t mode = S_IFDIR | S_IRWXU;
    if (step->mode && file_mode_apply(step->mode, &mode))
        g_assert_true(S_ISDIR(mode));
    if (step->kind < STEP_CMD)
        return config;
    auto_json json_t *before = config;
    auto_json json_t *words = json_array();
    for (size_t i = 0; i < step->words->len; i++)
        json_array_append_new(words, json_text(step->words->pdata[i]));
    return config_step_apply(before, step, words, NULL);
}

/* The logins in Docker's config, a form feed, and a Dockerfile, whose image is then run. A login
 * goes only to a build that names its registry. */
static void fuzz_dockerfile(FuzzInput input)
{
    auto_json json_t *auths = fuzz_take_json(&input);
    g_autoptr(Plan) plan = dockerfile_parse(input.data, input.size, NULL);
    if (!plan)
        return;
    auto_json json_t *arguments = json_pack("{s:s}", "A", "a.test/app");
    g_autoptr(GPtrArray) origins = survey_origins(plan, arguments);
    auto_json json_t *registries = logins_registries_of(origins);
    auto_json json_t *logins = json_object();
    logins_add_auths(logins, registries, auths);
    auto_json json_t *list = logins_to_list(logins);
    for (size_t i = 0; i < json_array_size(list); i++)
        g_assert_nonnull(
            json_object_get(registries, json_get_string(json_array_get(list, i), "registry")));
    survey_uses_context(plan);
    const Stage *stage = plan->stages->pdata[plan->stages->len - 1];
    auto_json json_t *config = NULL;
    for (size_t i = 0; i < stage->steps->len; i++)
        config = follow_step(stage->steps->pdata[i], config);
    auto_json json_t *body =
        json_pack("{s:s, s:{s:b}}", "Image", "a", "HostConfig", "PublishAllPorts", true);
    check_create(body, config);
}

/* ---- `docker cp`: a guest's archive of a file or, with an odd piece size, of a directory. */

static bool keep_bytes(const void *bytes, size_t size, void *tar)
{
    return g_string_append_len(tar, bytes, (gssize)size)->len <= WRITTEN_MAX_SIZE;
}

static void check_member(ArchiveEntry *entry, GPtrArray *links)
{
    g_autofree char *name = g_strconcat(archive_entry_pathname(entry), "/", NULL);
    mode_t mode = archive_entry_mode(entry);
    g_assert_true(g_str_has_prefix(name, "top/") && !strstr(name, "/../"));
    g_assert_true(S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
    g_assert_null(archive_entry_hardlink(entry));
    for (size_t i = 0; i < links->len; i++)
        g_assert_false(g_str_has_prefix(name, links->pdata[i]));
    if (S_ISLNK(mode))
        g_ptr_array_add(links, g_steal_pointer(&name));
}

/* The client unpacks whatever came before a failure too. */
static void fuzz_repack(FuzzInput input)
{
    g_autoptr(GString) sent = tar_script_take(&input);
    g_autoptr(GString) passed = g_string_new(NULL);
    FuzzInput bytes = fuzz_input_of(sent, SIZE_MAX);
    Repacking repacking = {"top", input.piece % 2, keep_bytes, passed};
    g_autoptr(GError) error = NULL;
    bool is_whole = fuzz_outcome(repack(fuzz_read, &bytes, &repacking, &error), &error);
    bytes = fuzz_input_of(passed, SIZE_MAX);
    g_autoptr(TarReader) reader = tar_reader_new(fuzz_read, &bytes, &error);
    g_autoptr(GPtrArray) links = g_ptr_array_new_with_free_func(g_free);
    ArchiveEntry *entry = NULL;
    for (int count = 0; reader && tar_reader_next(reader, &entry, &error) && entry; count++) {
        g_assert_true(repacking.is_directory || count == 0);
        check_member(entry, links);
    }
    if (is_whole)
        g_assert_no_error(error);
}

const FuzzMode fuzz_modes[] = {
    {'c', fuzz_create},     {'q', fuzz_query},  {'b', fuzz_context},
    {'d', fuzz_dockerfile}, {'r', fuzz_repack}, {0},
};
