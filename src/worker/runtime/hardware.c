#include "worker/runtime/hardware.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "wire/link.h"
#include "worker/state_dir.h"

#include <string.h>

#define KERNEL_ARGUMENTS                                                                           \
    "console=ttyS0 quiet panic=-1 nowatchdog pci=off i8042.noaux i8042.nomux i8042.dumbkbd "       \
    "swiotlb=noforce transparent_hugepage=madvise"
/* The kernel keeps three quarters of the memory movable, and so can give that up again. */
#define HOTPLUG_ARGUMENTS                                                                          \
    " memhp_default_state=offline memory_hotplug.memmap_on_memory=1"                               \
    " memory_hotplug.online_policy=auto-movable"
#define KERNEL_MAX ((size_t)1 << 30)

/* Both VMMs put this much memory below a gap for devices, and the rest above. In MiB. */
#define LOW_MEMORY 3072
#define GAP 1024
/* They load the initramfs and tables at the top of low memory, so the guest boots with this block.
 */
#define TOP_BLOCK (LOW_MEMORY - LINK_MEMORY_BLOCK_MIB)

/* Each is the ceiling of one size and the floor of the next. A save looks at every page below the
 * ceiling, and the kernel sizes its hash tables by the floor, so neither may be far off. */
static const int64_t memory_steps[] = {MEMORY_MIB_MIN, 8192, 32768, MEMORY_MIB_MAX};
#define MEDIUM_VCPU 8

static bool search_for_hotplug(const char *kernel)
{
    g_autofree char *path = pool_path("kernels", kernel, "vmlinux");
    size_t size = 0;
    g_autofree char *elf = file_read(path, KERNEL_MAX, &size, NULL);
    static const char *const signs[] = {"PNP0C80", "memory_hotplug.memmap_on_memory",
                                        "memory_hotplug.online_policy", "kernel/firmware/acpi/"};
    for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
        if (!elf || !memmem(elf, size, signs[i], strlen(signs[i])))
            return false;
    return true;
}

/* An operator's own kernel may lack it, and is then booted once for each memory size. Guests boot
 * only on the current kernel, so one answer is remembered. */
static bool has_hotplug(const Machine *machine)
{
    static GMutex lock;
    static char kernel[sizeof machine->kernel];
    static bool answer;
    SCOPE_LOCK(&lock);
    if (!g_str_equal(kernel, machine->kernel)) {
        g_strlcpy(kernel, machine->kernel, sizeof kernel);
        answer = search_for_hotplug(kernel);
    }
    return answer;
}

static size_t memory_step(int64_t memory_mib)
{
    size_t step = 1;
    while (step + 1 < G_N_ELEMENTS(memory_steps) && memory_steps[step] < memory_mib)
        step++;
    return step;
}

/* Spare vCPUs slow each restore, and all emulation, so shapes up to the default have none. */
Shape hardware_ceiling(const Machine *machine, Shape shape)
{
    Shape ceiling = {shape.vcpu, shape.memory_mib};
    if (shape.vcpu > machine_default_shape(machine).vcpu)
        ceiling.vcpu = shape.vcpu <= MEDIUM_VCPU ? MEDIUM_VCPU : VCPU_MAX;
    if (has_hotplug(machine))
        ceiling.memory_mib = memory_steps[memory_step(shape.memory_mib)];
    return ceiling;
}

Shape hardware_floor(const Machine *machine, Shape ceiling)
{
    Shape floor = ceiling;
    int64_t default_vcpu = machine_default_shape(machine).vcpu;
    if (ceiling.vcpu > default_vcpu)
        floor.vcpu = (ceiling.vcpu > MEDIUM_VCPU ? MEDIUM_VCPU : default_vcpu) + 1;
    if (has_hotplug(machine))
        floor.memory_mib = memory_steps[memory_step(ceiling.memory_mib) - 1];
    return floor;
}

bool hardware_read_ceiling(const json_t *document, Shape shape, Shape *ret, GError **error)
{
    *ret = (Shape){shape.vcpu, shape.memory_mib};
    return shape_update(json_object_get(document, "ceiling"), ret, error);
}

/* Where in the VM's memory the blocks begin that the guest does not boot with. */
static int64_t first_offline_mib(Shape floor)
{
    return floor.memory_mib - (floor.memory_mib < LOW_MEMORY ? LINK_MEMORY_BLOCK_MIB : 0);
}

/* Takes those addresses out of the memory map that the VMM hands the kernel. */
static void hide_memory(GString *arguments, int64_t start_mib, int64_t end_mib)
{
    if (start_mib < end_mib)
        g_string_append_printf(arguments, " memmap=%" PRId64 "M%%%" PRId64 "M-1",
                               end_mib - start_mib, start_mib);
}

char *hardware_kernel_arguments(const Machine *machine, Shape ceiling)
{
    Shape floor = hardware_floor(machine, ceiling);
    GString *arguments = g_string_new(KERNEL_ARGUMENTS);
    if (floor.vcpu < ceiling.vcpu)
        g_string_append_printf(arguments, " maxcpus=%" PRId64, floor.vcpu);
    if (floor.memory_mib < ceiling.memory_mib) {
        int64_t first = first_offline_mib(floor);
        g_string_append(arguments, HOTPLUG_ARGUMENTS);
        hide_memory(arguments, first, TOP_BLOCK);
        hide_memory(arguments, MAX(first, LOW_MEMORY) + GAP, ceiling.memory_mib + GAP);
    }
    return g_string_free(arguments, FALSE);
}

static void add_memory_device(GByteArray *aml, int64_t address_mib)
{
    /* clang-format off */
    static const char opening[] = "\x5b\x82\x40\x05";    /* Device, of 80 bytes; its name follows */
    static const char body[] =
        "\x08" "_HID" "\x0c\x41\xd0\x0c\x80"             /* Name(_HID, EisaId("PNP0C80")) */
        "\x08" "_STA" "\x0a\x0f"                         /* Name(_STA, present and working) */
        "\x08" "_CRS" "\x11\x33\x0a\x30"                 /* Name(_CRS, ResourceTemplate { */
        "\x8a\x2b\x00\x00\x0c\x03";                      /*   QWordMemory(fixed, cacheable, ...) */
    static const char closing[] = "\x79\x00";            /* }) */
    /* clang-format on */
    char name[5];
    g_snprintf(name, sizeof name, "M%03X", (unsigned)(address_mib / LINK_MEMORY_BLOCK_MIB));
    int64_t size = MIB(LINK_MEMORY_BLOCK_MIB);
    /* Granularity, first and last address, translation, length. */
    int64_t range[] = {0, MIB(address_mib), MIB(address_mib) + size - 1, 0, size};
    g_byte_array_append(aml, (const guint8 *)opening, sizeof opening - 1);
    g_byte_array_append(aml, (const guint8 *)name, sizeof name - 1);
    g_byte_array_append(aml, (const guint8 *)body, sizeof body - 1);
    g_byte_array_append(aml, (const guint8 *)range, sizeof range);
    g_byte_array_append(aml, (const guint8 *)closing, sizeof closing - 1);
}

GByteArray *hardware_describe_memory(const Machine *machine, Shape ceiling)
{
    Shape floor = hardware_floor(machine, ceiling);
    GByteArray *aml = g_byte_array_new();
    if (floor.memory_mib == ceiling.memory_mib)
        return aml;
    for (int64_t at = first_offline_mib(floor); at < ceiling.memory_mib;
         at += LINK_MEMORY_BLOCK_MIB)
        if (at != TOP_BLOCK)
            add_memory_device(aml, at < LOW_MEMORY ? at : at + GAP);
    return aml;
}
