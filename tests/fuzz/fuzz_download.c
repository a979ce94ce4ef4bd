/* What is taken from a guest or a stranger on a user's behalf: the tar of `space cp`, image
 * archives, a registry's answers, and the heads and documents of a preview.
 *
 * Each call by which the unpacker changes a folder is checked first, and made only inside a scratch
 * folder. An archive and its spool are files with no name. Nothing connects anywhere. */
#include "tar_script.h"

#include "api/ports/cdp.h"
#include "api/ports/cookie.h"
#include "api/ports/ingress.h"
#include "api/ports/local_host.h"
#include "base/file.h"
#include "client/copy.h"
#include "client/template/image_archive.h"
#include "control/builds/download.h"
#include "control/builds/registry.h"
#include "control/builds/settings.h"
#include "model/template/plan.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A sparse member can be of any size. */
#define WRITTEN_MAX_SIZE (1 << 20)
#define FOLDERS_OPEN_MAX 16

static char *scratch;
static size_t written_size;
static int checked_count;
static FuzzInput *answers;

/* These stand in for the rest of the program. */
__typeof__(build_settings) build_settings;

bool ingress_is_secure(G_GNUC_UNUSED const HttpExchange *exchange)
{
    g_assert_not_reached();
}

json_t *blob_store_passing(G_GNUC_UNUSED const CacheUser *user, G_GNUC_UNUSED const char *name,
                           G_GNUC_UNUSED BlobSource source, G_GNUC_UNUSED void *data,
                           G_GNUC_UNUSED GError **error)
{
    g_assert_not_reached();
}

bool blob_write(G_GNUC_UNUSED BlobSink *sink, G_GNUC_UNUSED const void *bytes,
                G_GNUC_UNUSED size_t size, G_GNUC_UNUSED GError **error)
{
    g_assert_not_reached();
}

char *client_path(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *path = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return path;
}

bool client_do(G_GNUC_UNUSED Client *client, G_GNUC_UNUSED const char *method,
               G_GNUC_UNUSED const char *path, G_GNUC_UNUSED const json_t *body,
               G_GNUC_UNUSED GError **error)
{
    return false;
}

/* A blob is sent under its own digest. */
json_t *client_send(G_GNUC_UNUSED Client *client, const ClientRequest *request, GError **error)
{
    g_autoptr(GString) blob = g_string_new(NULL);
    if (!fuzz_drain(request->upload, request->data, blob)) {
        error_set(error, ERROR_TOO_LARGE, "the blob is too large");
        return NULL;
    }
    g_autofree char *digest = content_digest_of(blob->str, blob->len);
    g_assert_true(g_str_has_suffix(request->path, strchr(digest, ':') + 1));
    return json_null();
}

/* An answer is a status, a challenge and a body, parted by form feeds. */
bool download(Download *request, GError **error)
{
    g_assert_true(!request->authorization || !strpbrk(request->authorization, "\r\n"));
    g_assert_true(!request->may_be_private && !request->may_be_plain);
    g_autofree char *status = fuzz_take_text(answers);
    g_autofree char *challenge = fuzz_take_text(answers);
    g_autofree char *body = fuzz_take_text(answers);
    request->status = strtol(status, NULL, 10);
    g_strlcpy(request->challenge, challenge, sizeof request->challenge);
    return request->status != 200 || request->take(body, strlen(body), request->data, error);
}

FUZZ_REPLACE(file_write_all);
bool replaced_file_write_all(int fd, const void *data, size_t size, GError **error)
{
    written_size += size;
    return (written_size <= WRITTEN_MAX_SIZE && write(fd, data, size) == (ssize_t)size) ||
           fail(error, ERROR_TOO_LARGE, "the disk is full");
}

static void assert_in_scratch(int folder, const char *name)
{
    fuzz_assert_in_scratch(scratch, folder, name);
    checked_count++;
}

FUZZ_REPLACE(openat64);
int replaced_openat64(int folder, const char *name, int flags, ...)
{
    assert_in_scratch(folder, name);
    g_assert_true(flags & (O_NOFOLLOW | O_EXCL));
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    g_assert_cmpint(mode & ~ACCESSPERMS, ==, 0);
    return (int)syscall(SYS_openat, folder, name, flags, mode);
}

FUZZ_REPLACE(mkdirat);
int replaced_mkdirat(int folder, const char *name, mode_t mode)
{
    assert_in_scratch(folder, name);
    return (int)syscall(SYS_mkdirat, folder, name, mode);
}

FUZZ_REPLACE(symlinkat);
int replaced_symlinkat(const char *target, int folder, const char *name)
{
    assert_in_scratch(folder, name);
    return (int)syscall(SYS_symlinkat, target, folder, name);
}

FUZZ_REPLACE(renameat);
int replaced_renameat(int old_folder, const char *old_name, int folder, const char *name)
{
    assert_in_scratch(old_folder, old_name);
    assert_in_scratch(folder, name);
    return (int)syscall(SYS_renameat2, old_folder, old_name, folder, name, 0);
}

/* Also opens each folder to its owner, who has to remove it. */
static int check_member(const char *path, const struct stat *status, G_GNUC_UNUSED int kind,
                        G_GNUC_UNUSED struct FTW *place)
{
    g_assert_true(S_ISREG(status->st_mode) || S_ISDIR(status->st_mode) || S_ISLNK(status->st_mode));
    g_assert_cmpint(status->st_mode & (S_ISUID | S_ISVTX), ==, 0);
    return S_ISDIR(status->st_mode) ? chmod(path, S_IRWXU) : 0;
}

/* Archives, parted by form feeds. Each is copied over what those before it left. */
static void fuzz_copy(FuzzInput input)
{
    g_autofree char *made = g_dir_make_tmp("space-fuzz-XXXXXX", NULL);
    g_autofree char *real = realpath(made, NULL);
    g_assert_nonnull(scratch = real);
    Copy copy = {.source = "/top", .destination = scratch};
    for (written_size = 0; input.size > 0;) {
        g_autoptr(GString) tar = tar_script_take(&input);
        FuzzInput bytes = fuzz_input_of(tar, SIZE_MAX);
        g_autoptr(GError) error = NULL;
        g_autoptr(TarReader) reader = tar_reader_new(fuzz_read, &bytes, &error);
        checked_count = 0;
        if (fuzz_outcome(reader && unpack_copy(&copy, reader, &error), &error))
            g_assert_cmpint(checked_count, >, 0);
    }
    g_auto(GStrv) names = directory_list(scratch);
    g_assert_true(!names[0] || (g_str_equal(names[0], "top") && !names[1]));
    g_assert_cmpint(nftw(scratch, check_member, FOLDERS_OPEN_MAX, FTW_PHYS), ==, 0);
    g_assert_true(tree_remove(scratch, NULL));
}

/* The name of the wanted image, a form feed, and the archive. */
static void upload_archive(FuzzInput input, const char *kind)
{
    g_autofree char *name = fuzz_take_text(&input);
    g_autoptr(GString) tar = tar_script_take(&input);
    g_autofree char *reference = g_strconcat(kind, ":", fuzz_file_of(fuzz_input_of(tar, SIZE_MAX)),
                                             *name ? ":" : "", name, NULL);
    written_size = 0;
    g_autoptr(GError) error = NULL;
    auto_json json_t *origin = image_archive_upload(NULL, reference, &error);
    if (fuzz_outcome(origin, &error))
        g_assert_true(content_digest_is_valid(
            json_get_string(json_object_get(origin, "from_layers"), "config")));
}

static void fuzz_docker_archive(FuzzInput input)
{
    upload_archive(input, "docker-archive");
}

static void fuzz_oci_archive(FuzzInput input)
{
    upload_archive(input, "oci-archive");
}

static bool go_on(G_GNUC_UNUSED int64_t duration, G_GNUC_UNUSED const char *note,
                  G_GNUC_UNUSED void *data, G_GNUC_UNUSED GError **error)
{
    return true;
}

static void fuzz_registry(FuzzInput input)
{
    answers = &input;
    g_autoptr(GError) error = NULL;
    g_autoptr(Registry) registry = registry_new("registry.test/image", NULL, go_on, NULL, NULL);
    g_auto(ImageManifest) manifest = {0};
    auto_json json_t *config = registry_read_image(registry, &manifest, &error);
    fuzz_outcome(config, &error);
    answers = NULL;
}

/* The head as its next reader has it. */
static HttpHead *pass_on(const HttpHead *head)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_assert_true(http_head_format(head, text, NULL));
    return head->method ? http_request_parse(text->str, text->len, NULL)
                        : http_response_parse(text->str, text->len, NULL);
}

/* A browser's head, the guest's, and a DevTools document, parted by form feeds. */
static void fuzz_preview(FuzzInput input)
{
    g_autofree char *request_text = fuzz_take_text(&input);
    g_autoptr(HttpHead) request = http_request_parse(request_text, strlen(request_text), NULL);
    LocalHost local = {0};
    if (request && http_header_get(request, "Host"))
        local_host_translate_request(&local, request, true, 3000);
    if (request) {
        g_strfreev(cookie_take(request));
        g_autoptr(HttpHead) passed = pass_on(request);
        g_auto(GStrv) left = passed ? cookie_take(passed) : NULL;
        g_assert_true(!left || !left[0]);
    }
    g_autofree char *response_text = fuzz_take_text(&input);
    g_autoptr(HttpHead) response = http_response_parse(response_text, strlen(response_text), NULL);
    if (response) {
        local_host_translate_response(&local, response);
        cookie_confine(response);
        g_autoptr(HttpHead) passed = pass_on(response);
        for (size_t i = 0; passed && i < passed->header_count; i++)
            if (g_ascii_strcasecmp(passed->headers[i].name, "Set-Cookie") == 0)
                g_assert_null(strcasestr(passed->headers[i].value, "; domain="));
    }
    local_host_done(&local);
    g_autoptr(GString) document = g_string_new_len(input.data, (gssize)input.size);
    g_autoptr(GString) rewritten = g_string_new(NULL);
    cdp_rewrite(document, "preview.test/cdp", true, rewritten);
    auto_json json_t *json = json_parse(rewritten->str, rewritten->len, NULL);
    g_assert_true(json || g_string_equal(document, rewritten));
}

const FuzzMode fuzz_modes[] = {
    {'c', fuzz_copy},     {'d', fuzz_docker_archive}, {'o', fuzz_oci_archive},
    {'r', fuzz_registry}, {'p', fuzz_preview},        {0},
};
