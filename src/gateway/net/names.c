#include "gateway/net/names.h"

#include "base/cleanup.h"
#include "model/network/host_name.h"
#include "rpc/gateway_methods.h"

#include <string.h>
#include <sys/stat.h>

#define HEADER "space-names 1\n"
#define RANGE_BASE 0xc6120000U /* 198.18.0.0/15 */
#define RANGE_SIZE 0x20000U

static int table_fd = -1;
static int64_t table_size;
static GPtrArray *names; /* NULL for a line that is damaged */
static GTree *places;    /* from a name to its index, plus one */

static void add_name(char *name)
{
    g_ptr_array_add(names, name);
    if (name)
        g_tree_insert(places, name, GUINT_TO_POINTER(names->len));
}

/* A last line with no end was never answered with, and the next name overwrites it. */
static bool parse_table(const char *text, size_t size, GError **error)
{
    /* A power cut can leave a new file full of zeros. */
    size = text[0] ? size : 0;
    if (size > 0 && !g_str_has_prefix(text, HEADER))
        return fail(error, ERROR_PRECONDITION, "the table of names has an unknown format");
    names = g_ptr_array_new();
    places = g_tree_new((GCompareFunc)strcmp);
    const char *line = size > 0 ? text + strlen(HEADER) : text;
    for (const char *end;
         names->len < NAMES_MAX_COUNT && (end = memchr(line, '\n', size - (size_t)(line - text)));
         line = end + 1) {
        size_t length = (size_t)(end - line);
        add_name(peer_name_normalize(line, length) ?: host_name_normalize(line, length, NULL));
    }
    table_size = line - text;
    return true;
}

bool names_load(int fd, GError **error)
{
    auto_fd int owned = fd;
    if (table_fd >= 0)
        return true;
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read the table of names");
    size_t size = (size_t)MIN(status.st_size, GATEWAY_MAX_FILE_SIZE);
    g_autofree char *text = g_malloc0(size + 1);
    if (pread(fd, text, size, 0) != (ssize_t)size)
        return fail_errno(error, "cannot read the table of names");
    if (!parse_table(text, size, error))
        return false;
    table_fd = g_steal_fd(&owned);
    return true;
}

static bool append_name(const char *name, GError **error)
{
    if (names->len == NAMES_MAX_COUNT)
        return fail(error, ERROR_QUOTA, "the sandbox has looked up %d names, which is the limit",
                    NAMES_MAX_COUNT);
    g_autofree char *line = g_strconcat(table_size == 0 ? HEADER : "", name, "\n", NULL);
    ssize_t size = (ssize_t)strlen(line);
    if (pwrite(table_fd, line, (size_t)size, table_size) != size)
        return fail_errno(error, "cannot write the table of names");
    table_size += size;
    add_name(g_strdup(name));
    return true;
}

bool names_assign(const char *name, Address *ret_address, GError **error)
{
    if (!names)
        return fail(error, ERROR_UNAVAILABLE, "the gateway has no table of names yet");
    if (!g_tree_lookup(places, name) && !append_name(name, error))
        return false;
    *ret_address = address_from_ipv4(RANGE_BASE + GPOINTER_TO_UINT(g_tree_lookup(places, name)));
    return true;
}

bool names_is_synthetic(const Address *address)
{
    return address_is_ipv4(address) && address_to_ipv4(address) - RANGE_BASE < RANGE_SIZE;
}

const char *names_find(const Address *address)
{
    uint32_t index = address_to_ipv4(address) - RANGE_BASE - 1;
    return names && index < names->len ? names->pdata[index] : NULL;
}
