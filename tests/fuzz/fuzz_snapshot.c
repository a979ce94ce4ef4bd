/* What describes a snapshot: its manifest and checksums on a worker, and its index in a bucket. */
#include "fuzz.h"

#include "base/cleanup.h"
#include "cluster/archive.h"
#include "cluster/cipher.h"
#include "worker/snapshot/checksums.h"
#include "worker/snapshot/snapshot.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"

#include <linux/fiemap.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define DISK_SIZE 150000
#define PIECE "the contents of a file"

/* Of the one file or object that the product reads next. */
static FuzzInput stored;

FUZZ_REPLACE(state_dir);
const char *replaced_state_dir(void)
{
    return "/proc/self";
}

FUZZ_REPLACE(file_read_json);
json_t *replaced_file_read_json(G_GNUC_UNUSED const char *path, GError **error)
{
    return json_parse(stored.data, stored.size, error);
}

/* Its parts become paths and the sizes of files. */
static void fuzz_manifest(FuzzInput input)
{
    stored = input;
    g_autoptr(GError) error = NULL;
    g_autoptr(Snapshot) snapshot = snapshot_open("snap_1", &error);
    if (!fuzz_outcome(snapshot, &error))
        return;
    const Manifest *manifest = &snapshot->manifest;
    g_assert_true(digest_is_valid(manifest->machine.bundle));
    g_assert_true(digest_is_valid(manifest->machine.kernel));
    g_assert_true(manifest->shape.vcpu > 0 && manifest->shape.memory_mib > 0);
    g_assert_true(manifest->shape.disk_mib > 0 && manifest->shape.disk_mib < INT64_MAX / MIB(1));
    auto_json json_t *json = machine_to_json(&manifest->machine);
    Machine again;
    g_assert_true(machine_read(json, &again, NULL) && machine_equal(&manifest->machine, &again));
}

FUZZ_REPLACE(file_read);
char *replaced_file_read(G_GNUC_UNUSED const char *path, size_t max_size, size_t *ret_size,
                         GError **error)
{
    if (stored.size > max_size) {
        error_set(error, ERROR_TOO_LARGE, "the file is too large");
        return NULL;
    }
    *ret_size = stored.size;
    return g_string_free(g_string_new_len(stored.data, (gssize)stored.size), FALSE);
}

/* A file in memory cannot tell its extents, so this says that it is all one. */
FUZZ_REPLACE(ioctl);
int replaced_ioctl(G_GNUC_UNUSED int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    struct fiemap *map = va_arg(arguments, struct fiemap *);
    va_end(arguments);
    map->fm_mapped_extents = 1;
    map->fm_extents[0] = (struct fiemap_extent){.fe_length = DISK_SIZE};
    return 0;
}

/* A disk of zeros passes only if no checksum is left that says otherwise. */
static void fuzz_checksums(FuzzInput input)
{
    stored = input;
    auto_fd int disk = memfd_create("disk", MFD_CLOEXEC);
    g_assert_cmpint(ftruncate(disk, DISK_SIZE), ==, 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", disk);
    g_autoptr(GError) error = NULL;
    uint64_t last[2];
    if (!fuzz_outcome(checksums_verify(path, &error), &error) || input.size < sizeof last)
        return;
    memcpy(last, input.data + (input.size / sizeof last - 1) * sizeof last, sizeof last);
    g_assert_cmpuint(last[1], ==, 0);
}

FUZZ_REPLACE(bucket_data_key);
const uint8_t *replaced_bucket_data_key(G_GNUC_UNUSED const Bucket *bucket)
{
    static const uint8_t key[DATA_KEY_SIZE];
    return key;
}

static GByteArray *seal(const void *label, size_t label_size, const void *data, size_t size)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(label, label_size);
    return cipher_seal(replaced_bucket_data_key(NULL), bytes, data, size);
}

/* The index is the input. Each pack is one piece, whose hash is taken to be zeros. */
FUZZ_REPLACE(bucket_get);
GByteArray *replaced_bucket_get(G_GNUC_UNUSED Bucket *bucket, const char *key, uint64_t offset,
                                uint64_t size, GError **error)
{
    if (g_str_has_suffix(key, ".index"))
        return seal(key, strlen(key), stored.data, stored.size);
    g_autoptr(GByteArray) pack = seal((char[32]){0}, 32, PIECE, strlen(PIECE));
    if (offset > pack->len || size > pack->len - offset) {
        error_set(error, ERROR_PRECONDITION, "the object is too short");
        return NULL;
    }
    return g_byte_array_new_take(g_memdup2(pack->data + offset, size), size);
}

static int open_file(G_GNUC_UNUSED json_t *file, G_GNUC_UNUSED void *data,
                     G_GNUC_UNUSED GError **error)
{
    return memfd_create("file", MFD_CLOEXEC);
}

static void fuzz_index(FuzzInput input)
{
    stored = input;
    g_autoptr(GError) error = NULL;
    fuzz_outcome(archive_read(NULL, "snap_1", open_file, NULL, &error), &error);
}

/* A piece opens as it was sealed, and not at all with one bit changed. */
static void fuzz_sealed_piece(FuzzInput input)
{
    const uint8_t *key = replaced_bucket_data_key(NULL);
    g_autoptr(GBytes) label = g_bytes_new_static("label", strlen("label"));
    g_assert_null(cipher_open(key, label, (const uint8_t *)input.data, input.size, NULL));
    if (input.size == 0)
        return;
    g_autoptr(GByteArray) sealed = cipher_seal(key, label, input.data, input.size);
    g_autoptr(GByteArray) opened = cipher_open(key, label, sealed->data, sealed->len, NULL);
    g_assert_cmpmem(opened->data, opened->len, input.data, input.size);
    sealed->data[(uint8_t)input.data[0] % sealed->len] ^= 1;
    g_assert_null(cipher_open(key, label, sealed->data, sealed->len, NULL));
}

const FuzzMode fuzz_modes[] = {
    {'m', fuzz_manifest}, {'c', fuzz_checksums}, {'i', fuzz_index}, {'p', fuzz_sealed_piece}, {0},
};
