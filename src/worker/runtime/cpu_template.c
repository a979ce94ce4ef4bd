#include "worker/runtime/cpu_template.h"

#include "base/file.h"
#include "base/text_lines.h"
#include "worker/snapshot/storage.h"

#include <cpuid.h>
#include <string.h>

/* Firecracker takes requests of 50 KiB, and our own changes need room. */
#define DOCUMENT_MAX 49152
#define CPUID_CHANGES "cpuid_modifiers"
#define LEAF_OF_FEATURES 7

enum {
    EAX,
    EBX,
    ECX,
    EDX
};

/* Features whose state Firecracker leaves out of a snapshot, so that a guest which used them would
 * wake up wrong. Nesting and performance counters also open more of KVM to the guest. */
static const struct {
    unsigned leaf, subleaf, cpu_register, bits;
} hidden_features[] = {
    {0x1, 0, ECX, 1U << 5},                        /* VMX */
    {0x80000001, 0, ECX, 1U << 2 | 1U << 23},      /* SVM; AMD's performance counters */
    {0x7, 0, ECX, 1U << 7},                        /* CET's shadow stacks */
    {0x7, 0, EDX, 1U << 20},                       /* CET's branch tracking */
    {0x7, 0, EDX, 1U << 22 | 1U << 24 | 1U << 25}, /* AMX, for which Linux relies on IA32_XFD */
    {0x7, 1, EAX, 1U << 21},                       /* AMX again */
    {0x7, 1, EAX, 1U << 17},                       /* FRED */
};

static bool check_document(const json_t *document, GError **error)
{
    static const char *const known[] = {CPUID_CHANGES, "msr_modifiers", "kvm_capabilities", NULL};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)document, key, value)
        if (!g_strv_contains(known, key) || !json_is_array(value))
            return fail(error, ERROR_INVALID, "`%.64s` is no list of a Firecracker CPU template",
                        key);
    return json_array_size(json_object_get(document, CPUID_CHANGES)) > 0 ||
           fail(error, ERROR_INVALID, "it has no " CPUID_CHANGES);
}

static bool load_file(const char *path, CpuTemplate *ret, GError **error)
{
    auto_json json_t *document = text_file_read_object(path, error);
    if (!document)
        return false;
    if (!check_document(document, error))
        return fail_prefix(error, "%s", path);
    /* Workers agree on the name however each one's file is laid out. */
    char canonical[DOCUMENT_MAX];
    size_t size = json_dumpb(document, canonical, sizeof canonical, JSON_COMPACT | JSON_SORT_KEYS);
    if (size > sizeof canonical)
        return fail(error, ERROR_INVALID, "%s has over %d bytes of JSON", path, DOCUMENT_MAX);
    g_autofree char *digest = digest_bytes(canonical, size);
    *ret = (CpuTemplate){"firecracker", .document = g_steal_pointer(&document)};
    g_snprintf(ret->name, sizeof ret->name, "%.16s", digest);
    return true;
}

bool cpu_template_load(const char *setting, CpuTemplate *ret, GError **error)
{
    *ret = (CpuTemplate){0};
    if (!setting || !*setting)
        return true;
    if (strchr(setting, '/') || g_str_has_suffix(setting, ".json"))
        return load_file(setting, ret, error);
    /* "host" and "max" differ from host to host, and "+vmx" would outweigh our "vmx=off". */
    if (!g_regex_match_simple("^(?!(host|max)(,|$))\\w[\\w.-]*(,\\w[\\w.-]*=(on|off))*$", setting,
                              G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0) ||
        strlen(setting) >= sizeof ret->name)
        return fail(error, ERROR_INVALID,
                    "cpu-template must be a JSON file for Firecracker, or a fixed model of QEMU's "
                    "such as Cascadelake-Server-v5,md-clear=on");
    ret->runtime = "qemu";
    g_strlcpy(ret->name, setting, sizeof ret->name);
    return true;
}

void cpu_template_done(CpuTemplate *template)
{
    g_clear_pointer(&template->document, json_decref);
}

static json_t *clear_bits(unsigned leaf, unsigned subleaf, unsigned cpu_register, unsigned bits)
{
    static const char *const names[] = {"eax", "ebx", "ecx", "edx"};
    char bitmap[33] = "";
    for (unsigned bit = 0; bit < 32; bit++)
        bitmap[31 - bit] = bits >> bit & 1 ? '0' : 'x';
    /* The flags replace KVM's, in which 1 marks a leaf that has subleaves. */
    return json_pack("{s:o, s:o, s:i, s:[{s:s, s:s+}]}", "leaf", json_sprintf("%#x", leaf),
                     "subleaf", json_sprintf("0x%x", subleaf), "flags", leaf == LEAF_OF_FEATURES,
                     "modifiers", "register", names[cpu_register], "bitmap", "0b", bitmap);
}

json_t *cpu_template_for_firecracker(const CpuTemplate *template)
{
    json_t *config = template->document ? json_deep_copy(template->document)
                                        : json_pack("{s:[]}", CPUID_CHANGES);
    for (size_t i = 0; i < G_N_ELEMENTS(hidden_features); i++) {
        __auto_type feature = &hidden_features[i];
        unsigned own[4] = {0};
        __get_cpuid_count(feature->leaf, feature->subleaf, own, own + EBX, own + ECX, own + EDX);
        /* Firecracker refuses a change to a subleaf that this CPU lacks. */
        if (feature->subleaf == 0 || own[feature->cpu_register] & feature->bits)
            json_array_append_new(
                json_object_get(config, CPUID_CHANGES),
                clear_bits(feature->leaf, feature->subleaf, feature->cpu_register, feature->bits));
    }
    return config;
}

/* Emulation is faster with shallower page tables, and with string copies by the word. Nested
 * virtualization and performance counters weaken the boundary. With "enforce", QEMU refuses a model
 * that this host cannot fully offer. */
char *cpu_template_for_qemu(const char *name, bool is_emulated)
{
    if (*name)
        return g_strconcat(name, ",vmx=off,svm=off,pmu=off,enforce=on", NULL);
    return g_strdup(is_emulated ? "max,la57=off,erms=off,fsrm=off,svm=off"
                                : "host,vmx=off,svm=off,pmu=off");
}
