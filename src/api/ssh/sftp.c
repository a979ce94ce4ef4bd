#include "api/ssh/sftp.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/portable.h"
#include "control/files/transfer.h"

#include <sys/stat.h>

#define FOLDER "/run/space/sftp"
#define PROGRAM "sftp-server"
#define PRELOAD "preload.so"

extern const EmbeddedFile embedded_sftp_preload[];

const char *const sftp_arguments[] = {
    FOLDER "/" PORTABLE_LOADER, "--library-path", FOLDER, FOLDER "/" PROGRAM, "-d", "%d", NULL};

/* The program comes last, so the rest is there if it is. */
static const char *const host_files[] = {
    "/lib64/" PORTABLE_LOADER, "/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/openssh/" PROGRAM};
static GMappedFile *mapped_files[G_N_ELEMENTS(host_files)];

void sftp_open_host_files(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(host_files); i++) {
        g_autofree char *path = portable_file(host_files[i]);
        mapped_files[i] = g_mapped_file_new(path, false, NULL);
    }
}

static bool put(FileWriter *writer, const char *name, const void *bytes, size_t size,
                GError **error)
{
    g_autofree char *path = path_join(FOLDER, name);
    return file_writer_put(writer, &(FilePut){path, PUT_MODE, S_IFREG | 0755}, error) &&
           file_writer_write(writer, bytes, size, error);
}

static bool install(const FilePlace *place, GError **error)
{
    g_autoptr(FileWriter) writer = file_writer_open(place, FILE_PARENTS, error);
    if (!writer ||
        !put(writer, PRELOAD, embedded_sftp_preload->data, embedded_sftp_preload->size, error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(host_files); i++) {
        GMappedFile *file = mapped_files[i];
        g_autofree char *name = g_path_get_basename(host_files[i]);
        if (!file)
            return fail(error, ERROR_PRECONDITION, "the host had no %s when the daemon started",
                        host_files[i]);
        if (!put(writer, name, g_mapped_file_get_contents(file), g_mapped_file_get_length(file),
                 error))
            return false;
    }
    g_autofree char *last = file_writer_finish(writer, error);
    return last != NULL;
}

bool sftp_prepare(const char *sandbox_id, json_t *env, GError **error)
{
    json_object_set_new(env, "LD_PRELOAD", json_string(FOLDER "/" PRELOAD));
    FilePlace place = {sandbox_id, "0", FOLDER "/" PROGRAM};
    g_autoptr(FileInfo) program = files_stat(&place, NULL);
    return program || install(&place, error) || fail_prefix(error, "cannot set SFTP up");
}
