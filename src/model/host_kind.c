#include "model/host_kind.h"

#include <string.h>

char *host_kind_format(const HostKind *kind)
{
    GString *text = g_string_new(kind->is_emulated ? "tcg " : "kvm ");
    g_string_append(text, kind->cpu);
    if (kind->linux_version)
        g_string_append_printf(text, " linux=%u.%u xsave=%x", kind->linux_version >> 8,
                               kind->linux_version & 0xff, kind->xsave_features);
    if (*kind->cpu_template)
        g_string_append_printf(text, " template=%s", kind->cpu_template);
    return g_string_free(text, false);
}

static void take_attribute(HostKind *kind, const char *word)
{
    char *value = strchr(word, '=') + 1;
    if (g_str_has_prefix(word, "template=")) {
        g_strlcpy(kind->cpu_template, value, sizeof kind->cpu_template);
    } else if (g_str_has_prefix(word, "xsave=")) {
        kind->xsave_features = (unsigned)g_ascii_strtoull(value, NULL, 16);
    } else if (g_str_has_prefix(word, "linux=")) {
        guint64 major = g_ascii_strtoull(value, &value, 10);
        kind->linux_version =
            LINUX_VERSION(major, *value == '.' ? g_ascii_strtoull(value + 1, NULL, 10) : 0);
    }
}

HostKind host_kind_parse(const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    HostKind kind = {.is_emulated = g_strcmp0(words[0], "tcg") == 0};
    for (size_t i = 1; words[0] && words[i]; i++) {
        if (strchr(words[i], '=')) {
            take_attribute(&kind, words[i]);
            continue;
        }
        if (i > 1)
            g_strlcat(kind.cpu, " ", sizeof kind.cpu);
        g_strlcat(kind.cpu, words[i], sizeof kind.cpu);
    }
    return kind;
}

/* No template makes one maker's CPU pass for another's. */
static bool share_template(const HostKind *origin, const HostKind *host)
{
    return *origin->cpu_template && g_str_equal(origin->cpu_template, host->cpu_template) &&
           strncmp(origin->cpu, host->cpu, strcspn(origin->cpu, " ") + 1) == 0;
}

static bool check_cpu(const HostKind *origin, const HostKind *host, GError **error)
{
    if (share_template(origin, host))
        return true;
    if (!g_str_equal(origin->cpu, host->cpu))
        return fail(error, ERROR_PRECONDITION, "it was saved on CPU %s%s%s, and this host has %s",
                    origin->cpu, *origin->cpu_template ? " with the CPU template " : "",
                    origin->cpu_template, host->cpu);
    /* A cloud can offer one model with and without AVX-512. */
    return origin->is_emulated || !(origin->xsave_features & ~host->xsave_features) ||
           fail(error, ERROR_PRECONDITION,
                "it was saved on a CPU with the register sets %#x, and this host's has %#x",
                origin->xsave_features, host->xsave_features);
}

bool host_kind_check(const HostKind *origin, const HostKind *host, GError **error)
{
    if (origin->is_emulated != host->is_emulated)
        return fail(error, ERROR_PRECONDITION, "it needs %s",
                    origin->is_emulated ? "--allow-emulation" : "KVM, which this host lacks");
    if (origin->linux_version && !host->linux_version)
        return fail(error, ERROR_PRECONDITION, "it was saved by a later version of space");
    /* KVM refuses the registers that a later KVM has saved. */
    if (!origin->is_emulated && origin->linux_version > host->linux_version)
        return fail(error, ERROR_PRECONDITION,
                    "it was saved under Linux %u.%u, and this host runs the earlier %u.%u",
                    origin->linux_version >> 8, origin->linux_version & 0xff,
                    host->linux_version >> 8, host->linux_version & 0xff);
    return check_cpu(origin, host, error);
}

bool host_kind_fits(const char *origin, const char *host)
{
    if (!host)
        return false;
    if (g_str_equal(origin, host))
        return true;
    HostKind kinds[] = {host_kind_parse(origin), host_kind_parse(host)};
    return host_kind_check(&kinds[0], &kinds[1], NULL);
}

void host_kind_put(json_t *object, const char *text)
{
    HostKind kind = host_kind_parse(text);
    kind.linux_version = 0;
    kind.cpu_template[0] = '\0';
    g_autofree char *short_form = host_kind_format(&kind);
    json_object_set_new(object, "machine", json_text(short_form));
    json_object_set_new(object, "host_kind", json_text(text));
}

const char *host_kind_get(const json_t *object)
{
    return json_get_string(object, "host_kind") ?: json_get_string(object, "machine");
}
