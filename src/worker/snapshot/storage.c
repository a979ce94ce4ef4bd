#include "worker/snapshot/storage.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/thread.h"
#include "base/tool.h"
#include "model/fields.h"
#include "worker/state_dir.h"

#include <fcntl.h>
#include <linux/btrfs.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define IMAGE_FIRST_SIZE MIB(4096)
#define IMAGE_STEP MIB(1024)
/* Guests write between two looks at the free space. */
#define POOL_MARGIN MIB(2048)
#define LOOK_PERIOD MILLISECONDS(250)
/* It shrinks once it has had room to spare for this long, with little written. */
#define SHRINK_DELAY SECONDS(30)
#define QUIET_PACE MIB(128) /* in about two seconds */
#define SHRINK_RETRY_PAUSE MINUTES(10)
/* A diff of memory tells its pages by the holes between them. */
#define BLOCK_SIZE_MAX 4096
/* Left to the rest of the host, the database included. */
#define HOST_MARGIN MIB(512)
#define READ_SIZE (256 << 10)

static bool has_image;
/* btrfs's counters of the room that writes have claimed. Its statfs shows that only after a commit,
 * up to half a minute later. */
static int claim_counters[] = {-1, -1};

static bool is_mount_point(const char *path)
{
    struct statx status;
    return statx(AT_FDCWD, path, 0, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

bool storage_has_reflinks(const char *folder)
{
    struct statfs filesystem;
    if (statfs(folder, &filesystem) < 0 || filesystem.f_bsize > BLOCK_SIZE_MAX ||
        (filesystem.f_type != BTRFS_SUPER_MAGIC && filesystem.f_type != XFS_SUPER_MAGIC))
        return false;
    /* XFS can be made without them. */
    auto_fd int from = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    auto_fd int to = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return ioctl(to, FICLONE, from) == 0 || errno != EOPNOTSUPP;
}

/* Does not sync, which would wait for all that guests have written: a commit of btrfs does. */
static bool allocate(const char *path, int64_t size, GError **error)
{
    auto_fd int fd = file_open(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0600, error);
    return fd >= 0 && (fallocate(fd, 0, 0, size) == 0 ||
                       fail_errno(error, "cannot give %s %" PRId64 " MiB", path, size >> 20));
}

static bool make_image(const char *image, GError **error)
{
    log_info("this filesystem has no reflinks; making a btrfs pool in %s", image);
    g_autofree char *draft = g_strconcat(image, ".new", NULL);
    if (allocate(draft, IMAGE_FIRST_SIZE, error) &&
        tool_run(ARGV("mkfs.btrfs", "--force", "--nodiscard", "--metadata=single", draft), NULL,
                 NULL, error) &&
        allocate(draft, IMAGE_FIRST_SIZE, error) && file_sync(draft, error) &&
        file_rename(draft, image, error))
        return true;
    unlink(draft);
    return false;
}

static void open_claim_counters(const char *pool)
{
    static const char *const names[] = {"bytes_may_use", "bytes_reserved"};
    auto_fd int fd = open(pool, O_RDONLY | O_CLOEXEC);
    struct btrfs_ioctl_fs_info_args filesystem = {0};
    if (ioctl(fd, BTRFS_IOC_FS_INFO, &filesystem) < 0)
        return;
    g_autofree char *id = hex_encode(filesystem.fsid, sizeof filesystem.fsid);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path =
            g_strdup_printf("/sys/fs/btrfs/%.8s-%.4s-%.4s-%.4s-%s/allocation/data/%s", id, id + 8,
                            id + 12, id + 16, id + 20, names[i]);
        claim_counters[i] = open(path, O_RDONLY | O_CLOEXEC);
    }
}

bool storage_open(GError **error)
{
    g_autofree char *pool = state_path("pool");
    g_autofree char *image = state_path("pool.img");
    if (!directory_make(pool, 0700, error))
        return false;
    has_image = file_exists(image) || !storage_has_reflinks(pool);
    if (has_image && !file_exists(image) && !make_image(image, error))
        return false;
    /* A discard would punch holes in the image. */
    if (has_image && !is_mount_point(pool) &&
        !tool_run(ARGV("mount", "-t", "btrfs", "-o", "loop,noatime,nodiscard", image, pool), NULL,
                  NULL, error))
        return false;
    if (chmod(pool, 0700) < 0)
        return fail_errno(error, "cannot protect %s", pool);
    open_claim_counters(pool);

    g_autofree char *drafts = pool_path("drafts");
    if (!tree_remove(drafts, error))
        return false;
    for (const char *const *name =
             ARGV("bundles", "drafts", "images", "kernels", "sandboxes", "snapshots", "trash");
         *name; name++) {
        g_autofree char *folder = pool_path(*name);
        if (!directory_make(folder, 0700, error))
            return false;
    }
    return true;
}

bool storage_unmount(GError **error)
{
    g_autofree char *pool = state_path("pool");
    g_autofree char *image = state_path("pool.img");
    return !file_exists(image) || !is_mount_point(pool) ||
           tool_run(ARGV("umount", pool), NULL, NULL, error);
}

static StorageSpace space_at(const char *path)
{
    struct statfs status = {0};
    statfs(path, &status);
    return (StorageSpace){(int64_t)status.f_blocks * status.f_bsize,
                          (int64_t)status.f_bavail * status.f_bsize};
}

static StorageSpace space_in_pool(void)
{
    g_autofree char *pool = state_path("pool");
    int64_t claimed = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(claim_counters); i++) {
        char text[32] = "";
        if (pread(claim_counters[i], text, sizeof text - 1, 0) > 0)
            claimed += g_ascii_strtoll(text, NULL, 10);
    }
    StorageSpace space = space_at(pool);
    return (StorageSpace){space.total, MAX(space.free - claimed, 0)};
}

static int64_t possible_growth(void)
{
    return has_image ? MAX(space_at(state_dir()).free - HOST_MARGIN, 0) / MIB(1) * MIB(1) : 0;
}

StorageSpace storage_space(void)
{
    StorageSpace space = space_in_pool();
    int64_t growth = possible_growth();
    return (StorageSpace){space.total + growth, space.free + growth};
}

static GMutex resizing;

/* Has the loop device follow the image's size. */
static bool refresh_device(const char *pool, GError **error)
{
    g_autofree char *device = NULL;
    return tool_run(ARGV("findmnt", "--noheadings", "--output=SOURCE", "--mountpoint", pool), NULL,
                    &device, error) &&
           tool_run(ARGV("losetup", "--set-capacity", g_strstrip(device)), NULL, NULL, error);
}

static bool grow_image(int64_t size, GError **error)
{
    g_autofree char *pool = state_path("pool");
    g_autofree char *image = state_path("pool.img");
    return allocate(image, size, error) && refresh_device(pool, error) &&
           tool_run(ARGV("btrfs", "filesystem", "resize", "max", pool), NULL, NULL, error);
}

/* btrfs first moves out what lies beyond the new end. The file is cut only once the new size is on
 * the disk, so a crash leaves at worst a file that is longer than its filesystem. */
static bool shrink_image(int64_t size, GError **error)
{
    g_autofree char *pool = state_path("pool");
    g_autofree char *image = state_path("pool.img");
    g_autofree char *bytes = g_strdup_printf("%" PRId64, size);
    return tool_run(ARGV("btrfs", "filesystem", "resize", bytes, pool), NULL, NULL, error) &&
           tool_run(ARGV("btrfs", "filesystem", "sync", pool), NULL, NULL, error) &&
           (truncate(image, size) == 0 || fail_errno(error, "cannot shorten %s", image)) &&
           refresh_device(pool, error);
}

void storage_make_room(int64_t size)
{
    /* Not behind the lock, which a shrink may hold for seconds. */
    if (!has_image || space_in_pool().free >= size + POOL_MARGIN)
        return;
    SCOPE_LOCK(&resizing);
    StorageSpace space = space_in_pool();
    int64_t lack = size + POOL_MARGIN - space.free;
    int64_t growth = MIN((lack / IMAGE_STEP + 1) * IMAGE_STEP, possible_growth());
    g_autoptr(GError) error = NULL;
    if (lack > 0 && growth >= MIB(64) && !grow_image(space.total + growth, &error))
        log_warning("cannot grow the pool: %s", error->message);
}

/* Whether a step smaller still has twice the margin free, and a quarter of its size. */
static bool has_surplus(StorageSpace space)
{
    StorageSpace left = {space.total - IMAGE_STEP, space.free - IMAGE_STEP};
    return left.total >= IMAGE_FIRST_SIZE && left.free >= MAX(2 * POOL_MARGIN, left.total / 4);
}

/* A step at a time, so that growth never waits for long. Returns when to take the next. */
static Deadline shrink_a_step(void)
{
    SCOPE_LOCK(&resizing);
    StorageSpace space = space_in_pool();
    g_autoptr(GError) error = NULL;
    if (!has_surplus(space) || shrink_image(space.total - IMAGE_STEP, &error))
        return 0;
    log_warning("cannot shrink the pool: %s", error->message);
    return deadline_in(SHRINK_RETRY_PAUSE);
}

/* Growing waits for a commit, which takes longer the more is written. So beyond the margin it keeps
 * what some seconds would take at the recent pace. */
static void *keep_sized(G_GNUC_UNUSED void *data)
{
    Deadline shrinks_at = deadline_in(SHRINK_DELAY);
    for (int64_t pace = 0, used_before = INT64_MAX;; g_usleep(LOOK_PERIOD)) {
        StorageSpace space = space_in_pool();
        int64_t used = space.total - space.free;
        pace = pace * 7 / 8 + MAX(used - used_before, 0);
        used_before = used;
        storage_make_room(2 * pace);
        if (!has_surplus(space) || pace > QUIET_PACE)
            shrinks_at = MAX(shrinks_at, deadline_in(SHRINK_DELAY));
        else if (deadline_poll_ms(shrinks_at) == 0)
            shrinks_at = shrink_a_step();
    }
    return NULL;
}

bool storage_start_growing(GError **error)
{
    return !has_image || thread_start("pool-growth", keep_sized, NULL, error);
}

bool storage_clone(const char *from, const char *to, mode_t mode, GError **error)
{
    auto_fd int source = file_open(from, O_RDONLY, 0, error);
    auto_fd int target = source < 0 ? -1 : file_open(to, O_WRONLY | O_CREAT | O_EXCL, mode, error);
    return target >= 0 &&
           (ioctl(target, FICLONE, source) == 0 || fail_errno(error, "cannot clone %s", from));
}

Draft *draft_new(GError **error)
{
    g_autofree char *name = random_hex(8);
    g_autofree char *path = pool_path("drafts", name);
    return directory_make(path, 0755, error) ? g_steal_pointer(&path) : NULL;
}

void draft_free(Draft *draft)
{
    if (draft)
        tree_remove(draft, NULL);
    g_free(draft);
}

bool draft_publish(const Draft *draft, const char *path, GError **error)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(found, g_strdup(draft));
    for (guint i = 0; i < found->len; i++) {
        g_auto(GStrv) names = directory_list(found->pdata[i]);
        for (char **name = names; *name; name++)
            g_ptr_array_add(found, path_join(found->pdata[i], *name));
    }
    for (guint i = found->len; i > 0; i--)
        if (!file_sync(found->pdata[i - 1], error))
            return false;
    return file_rename(draft, path, error);
}

bool storage_discard_lazily(const char *path, GError **error)
{
    g_autofree char *name = random_hex(8);
    g_autofree char *target = pool_path("trash", name);
    return rename(path, target) == 0 || fail_errno(error, "cannot discard %s", path);
}

bool storage_sync_trash(GError **error)
{
    g_autofree char *trash = pool_path("trash");
    return file_sync(trash, error);
}

bool storage_discard(const char *path, GError **error)
{
    return storage_discard_lazily(path, error) && storage_sync_trash(error);
}

void storage_empty_trash(void)
{
    g_autofree char *trash = pool_path("trash");
    g_auto(GStrv) names = directory_list(trash);
    if (*names)
        storage_sync_trash(NULL);
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(trash, *name);
        g_autoptr(GError) error = NULL;
        if (!tree_remove(path, &error))
            log_warning("%s", error->message);
    }
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

char *digest_bytes(const void *data, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return hex_encode(SHA256(data, size, digest), sizeof digest);
}

/* Not mapped, since a bad block would then end the worker with SIGBUS. */
char *digest_file(const char *path, GError **error)
{
    auto_fd int fd = file_open(path, O_RDONLY, 0, error);
    if (fd < 0)
        return NULL;
    g_autoptr(EVP_MD_CTX) sum = EVP_MD_CTX_new();
    g_autofree char *block = g_malloc(READ_SIZE);
    bool is_good = sum && EVP_DigestInit(sum, EVP_sha256());
    ssize_t count = 0;
    while (is_good && (count = read(fd, block, READ_SIZE)) > 0)
        is_good = EVP_DigestUpdate(sum, block, (size_t)count);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (is_good && count == 0 && EVP_DigestFinal(sum, digest, NULL))
        return hex_encode(digest, sizeof digest);
    error_set_errno(error, "cannot read %s", path);
    return NULL;
}

bool digest_is_valid(const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    return hex_decode(text, digest, sizeof digest);
}
