#include "worker/template/kernel.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/tool.h"
#include "worker/jail/bundle.h"
#include "worker/snapshot/storage.h"
#include "worker/state_dir.h"
#include "worker/template/image.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define SOURCE_MAX 64
#define KERNEL_MAX ((size_t)1 << 30)

/* An ACPI table that ends the VMM when the guest's kernel halts or powers off.
 *
 * Firecracker offers no way to power off, so Linux halts instead, and under either VMM a halted
 * guest would seem to run for ever. Linux loads extra tables from the initramfs, and calls their
 * method _TTS before it halts. This one resets the machine, and both VMMs exit on a reset. */

/* AML, with its source beside it. */
/* clang-format off */
static const char halt_aml[] =
    /* Firecracker's keyboard controller. */
    "\x5b\x80" "KBDR" "\x01\x0a\x64\x01"             /* OperationRegion(KBDR, SystemIO, 0x64, 1) */
    "\x5b\x81\x0b" "KBDR" "\x01" "KBDC" "\x08"       /* Field(KBDR, ByteAcc) {KBDC, 8} */
    /* The reset register of QEMU's microvm. */
    "\x5b\x80" "RSTR" "\x00\x0c\x02\x02\xa0\xfe\x01" /* ... (RSTR, SystemMemory, 0xfea00202, 1) */
    "\x5b\x81\x0b" "RSTR" "\x01" "RSTC" "\x08"       /* Field(RSTR, ByteAcc) {RSTC, 8} */
    "\x14\x1a" "_TTS" "\x01"                         /* Method(_TTS, 1) */
    "\xa0\x13\x93\x68\x0a\x05"                       /*   If (Arg0 == 5), the state "off" */
    "\x70\x0a\xfe" "KBDC"                            /*     KBDC = 0xfe */
    "\x70\x0a\x42" "RSTC";                           /*     RSTC = 0x42 */
/* clang-format on */

/* Offsets in a bzImage, from the kernel's x86 boot protocol. */
#define SETUP_SECTORS_AT 0x1f1
#define SIGNATURE_AT 0x202
#define PAYLOAD_AT 0x248

static const char *const boot_modules[] = {"virtio_mmio", "virtio_blk",     "virtio_net", "ext4",
                                           "crc32c",      "virtio_balloon", "tcp_diag"};

static const struct {
    const char *magic, *tool, *suffix;
    bool ends_with_size; /* the kernel's build appends four bytes that the tool would refuse */
} compressions[] = {
    {"\x02\x21\x4c\x18", "lz4", ".lz4", true},
    {"\x28\xb5\x2f\xfd", "zstd", ".zst", true},
    {"\xfd\x37\x7a\x58", "xz", ".xz", true},
    {"\x1f\x8b\x08", "gzip", ".gz", false},
};

static bool unpack_payload(const char *payload, size_t size, const char *target, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(compressions); i++) {
        if (memcmp(payload, compressions[i].magic, strlen(compressions[i].magic)) != 0)
            continue;
        g_autofree char *packed = g_strconcat(target, compressions[i].suffix, NULL);
        bool is_unpacked =
            file_write(packed, payload, size - (compressions[i].ends_with_size ? 4 : 0), 0444,
                       error) &&
            tool_run(ARGV("sh", "-c", "\"$0\" -dc <\"$1\" >\"$2\"", compressions[i].tool, packed,
                          target),
                     NULL, NULL, error);
        unlink(packed);
        return is_unpacked;
    }
    return fail(error, ERROR_INVALID, "it is not compressed with lz4, zstd, xz or gzip");
}

/* Firecracker boots only the ELF file, which a bzImage holds compressed. */
static bool extract_elf(const char *image, size_t size, const char *target, GError **error)
{
    if (size > SELFMAG && memcmp(image, ELFMAG, SELFMAG) == 0)
        return file_write(target, image, size, 0444, error);
    uint32_t payload[2]; /* offset and size */
    if (size < PAYLOAD_AT + sizeof payload || memcmp(image + SIGNATURE_AT, "HdrS", 4) != 0)
        return fail(error, ERROR_INVALID, "it is neither a bzImage nor an ELF file");
    memcpy(payload, image + PAYLOAD_AT, sizeof payload);
    size_t start = ((size_t)(uint8_t)image[SETUP_SECTORS_AT] + 1) * 512 + payload[0];
    if (payload[1] < 8 || start + payload[1] > size)
        return fail(error, ERROR_INVALID, "it is cut short");
    return unpack_payload(image + start, payload[1], target, error);
}

static char *read_release(const char *elf_path, GError **error)
{
    static const char banner[] = "Linux version ";
    size_t size = 0;
    g_autofree char *elf = file_read(elf_path, KERNEL_MAX, &size, error);
    const char *at = elf ? memmem(elf, size, banner, strlen(banner)) : NULL;
    if (at)
        return g_strndup(at + strlen(banner), strcspn(at + strlen(banner), " /"));
    if (elf)
        error_set(error, ERROR_INVALID, "it is not a Linux kernel");
    return NULL;
}

/* The agent loads only modules that are not compressed. */
static bool stage_modules(const char *source, const char *stage, const char *release,
                          const char *folder, GError **error)
{
    return tool_run(ARGV("cp", "-a", "--no-target-directory", source, folder), NULL, NULL, error) &&
           tool_run(ARGV("find", folder, "-name", "*.ko.xz", "-exec", "xz", "-d", "{}", "+", "-o",
                         "-name", "*.ko.zst", "-exec", "zstd", "-dq", "--rm", "{}", "+", "-o",
                         "-name", "*.ko.gz", "-exec", "gzip", "-d", "{}", "+"),
                    NULL, NULL, error) &&
           tool_run(ARGV("depmod", "--basedir", stage, release), NULL, NULL, error);
}

static bool pick_boot_modules(const char *stage, const char *release, const char *target,
                              GError **error)
{
    g_autoptr(GHashTable) picked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(boot_modules); i++) {
        g_autofree char *plan = NULL;
        if (!tool_run(ARGV("modprobe", "--config=/dev/null", "--dirname", stage, "--set-version",
                           release, "--show-depends", boot_modules[i]),
                      NULL, &plan, error))
            return false;
        g_auto(GStrv) lines = g_strsplit(plan, "\n", -1);
        for (char **line = lines; *line; line++) {
            /* modprobe appends the options that the host's own command line gives a module. */
            char *end = g_str_has_prefix(*line, "insmod ") ? g_strrstr(*line, ".ko") : NULL;
            if (!end)
                continue;
            end[strlen(".ko")] = '\0';
            const char *module = *line + strlen("insmod ");
            if (strstr(module + strlen(stage), "/arch/") ||
                !g_hash_table_add(picked, g_strdup(module)))
                continue;
            g_autofree char *path = g_strdup_printf("%s/%02u-%s", target, g_hash_table_size(picked),
                                                    strrchr(module, '/') + 1);
            if (!storage_clone(module, path, 0444, error))
                return false;
        }
    }
    return true;
}

static bool add_modules(const char *kernel_path, const char *release, const Draft *draft,
                        GError **error)
{
    g_autoptr(Draft) stage = draft_new(error);
    if (!stage)
        return false;
    g_autofree char *beside = g_path_get_dirname(kernel_path);
    g_autofree char *in_lib = path_join(beside, "../lib/modules", release);
    g_autofree char *in_usr = path_join(beside, "../usr/lib/modules", release);
    const char *source = file_exists(in_usr) ? in_usr : in_lib;
    g_autofree char *staged = path_join(stage, "lib/modules", release);
    g_autofree char *boot = path_join(draft, "boot");
    g_autofree char *disk = path_join(draft, "modules");
    if (!directory_make(staged, 0755, error) || !directory_make(boot, 0755, error))
        return false;
    if (!file_exists(source))
        log_warning("%s does not exist, so the kernel must have its drivers built in", source);
    else if (!stage_modules(source, stage, release, staged, error) ||
             !pick_boot_modules(stage, release, boot, error))
        return false;
    return image_format(staged, disk, false, error);
}

/* The kernel that was made from an image with the digest `source`, or NULL. */
static char *find_import(const char *source)
{
    g_autofree char *folder = pool_path("kernels");
    g_auto(GStrv) names = directory_list(folder);
    for (char **name = names; *name; name++) {
        g_autofree char *path = path_join(folder, *name, "source");
        g_autofree char *own_source = file_read(path, strlen(source), NULL, NULL);
        if (g_strcmp0(own_source, source) == 0)
            return g_strdup(*name);
    }
    return NULL;
}

/* No two imports lay the modules' disk out alike, and a saved guest has it mounted. So that is a
 * part of the name, and a guest that moves to another host takes its own along. */
static char *publish(const Draft *draft, const char *source, GError **error)
{
    g_autofree char *mark = path_join(draft, "source");
    g_autofree char *modules = path_join(draft, "modules");
    g_autofree char *layout = digest_file(modules, error);
    if (!layout || !file_write(mark, source, strlen(source), 0444, error))
        return NULL;
    g_autofree char *both = g_strconcat(source, layout, NULL);
    g_autofree char *name = digest_bytes(both, strlen(both));
    g_autofree char *folder = pool_path("kernels", name);
    return draft_publish(draft, folder, error) ? g_steal_pointer(&name) : NULL;
}

char *kernel_import(const char *path, GError **error)
{
    size_t size = 0;
    g_autofree char *image = file_read(path, KERNEL_MAX, &size, error);
    if (!image)
        return NULL;
    g_autofree char *source = digest_bytes(image, size);
    char *name = find_import(source);
    if (name)
        return name;
    g_autoptr(Draft) draft = draft_new(error);
    if (!draft)
        return NULL;
    g_autofree char *elf = path_join(draft, "vmlinux");
    g_autofree char *release =
        extract_elf(image, size, elf, error) ? read_release(elf, error) : NULL;
    if (release && add_modules(path, release, draft, error) &&
        (name = publish(draft, source, error)))
        return name;
    error_prefix(error, "the kernel %s", path);
    return NULL;
}

char *kernel_copy(const char *folder, GError **error)
{
    g_autofree char *mark = path_join(folder, "source");
    g_autofree char *source = file_read(mark, SOURCE_MAX, NULL, error);
    if (!source)
        return NULL;
    char *name = find_import(source);
    if (name)
        return name;
    g_autoptr(Draft) draft = draft_new(error);
    return draft && tool_run(ARGV("cp", "--recursive", "--no-preserve=mode",
                                  "--no-target-directory", folder, draft),
                             NULL, NULL, error)
               ? publish(draft, source, error)
               : NULL;
}

/* One member of a cpio archive in the "newc" form, which is what the kernel unpacks. */
static void add_member(GString *archive, const char *name, unsigned mode, const void *data,
                       size_t size)
{
    unsigned device[2] = {0, 0};
    if (S_ISCHR(mode))
        memcpy(device, data, sizeof device);
    g_string_append_printf(archive, "070701%08x%08x%016x%08x%08x%08zx%016x%08x%08x%08zx%08x%s",
                           (unsigned)archive->len, mode, 0, 1, 0, size, 0, device[0], device[1],
                           strlen(name) + 1, 0, name);
    g_string_append_len(archive, "\0\0\0\0", (gssize)(4 - archive->len % 4));
    g_string_append_len(archive, data, (gssize)size);
    g_string_append_len(archive, "\0\0\0", (gssize)(-archive->len % 4));
}

/* An ACPI table for the kernel to load. `name` has at most 8 letters. */
static void add_table(GString *archive, const char *name, const void *aml, size_t size)
{
    struct {
        char signature[4];
        uint32_t length;
        uint8_t revision, checksum;
        char maker[6], name[8];
        uint32_t table_revision;
        char compiler[4];
        uint32_t compiler_revision;
    } header = {{'S', 'S', 'D', 'T'}, (uint32_t)(sizeof header + size), 2, .maker = "SPACE"};
    memcpy(header.name, name, MIN(strlen(name), sizeof header.name));
    g_autoptr(GByteArray) table = g_byte_array_new();
    g_byte_array_append(table, (const guint8 *)&header, sizeof header);
    g_byte_array_append(table, aml, (guint)size);
    guint8 sum = 0;
    for (guint i = 0; i < table->len; i++)
        sum += table->data[i];
    table->data[offsetof(typeof(header), checksum)] = (guint8)-sum;
    g_autofree char *path = g_strdup_printf("kernel/firmware/acpi/%s.aml", name);
    add_member(archive, path, S_IFREG | 0644, table->data, table->len);
}

bool kernel_copy_initramfs(const char *path, const GByteArray *aml, GError **error)
{
    g_autofree char *shared = pool_path("initramfs");
    g_autoptr(GString) archive = g_string_new(NULL);
    add_table(archive, "MEMORY", aml->data, aml->len);
    add_member(archive, "TRAILER!!!", 0, "", 0);
    unlink(path);
    auto_fd int fd = storage_clone(shared, path, 0444, error)
                         ? file_open(path, O_WRONLY | O_APPEND, 0, error)
                         : -1;
    return fd >= 0 && file_write_all(fd, archive->str, archive->len, error);
}

char *kernel_make_initramfs(const char *kernel, GError **error)
{
    g_autoptr(GString) archive = g_string_new(NULL);
    add_table(archive, "HALT", halt_aml, sizeof halt_aml - 1);
    add_member(archive, "init", S_IFREG | 0755, embedded_agent->data, embedded_agent->size);
    add_member(archive, "dev", S_IFDIR | 0755, "", 0);
    add_member(archive, "dev/console", S_IFCHR | 0600, (const unsigned[]){5, 1}, 0);
    add_member(archive, "modules", S_IFDIR | 0755, "", 0);
    g_autofree char *boot = pool_path("kernels", kernel, "boot");
    g_auto(GStrv) names = directory_list(boot);
    for (char **name = names; *name; name++) {
        g_autofree char *source = path_join(boot, *name);
        g_autofree char *member = path_join("modules", *name);
        size_t size = 0;
        g_autofree char *module = file_read(source, KERNEL_MAX, &size, error);
        if (!module)
            return NULL;
        add_member(archive, member, S_IFREG | 0644, module, size);
    }
    add_member(archive, "TRAILER!!!", 0, "", 0);

    g_autofree char *path = pool_path("initramfs");
    return file_ensure(path, archive->str, archive->len, 0444, error)
               ? digest_bytes(archive->str, archive->len)
               : NULL;
}
