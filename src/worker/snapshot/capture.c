#include "worker/snapshot/capture.h"

#include "base/cleanup.h"
#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>

/* The VMM could have left a link or a pipe in the file's place. */
static bool copy_state(const Vm *vm, const Draft *draft, GError **error)
{
    g_autofree char *saved = jail_path(vm->jail, VM_SAVED_STATE);
    auto_fd int fd = file_open(saved, O_PATH | O_NOFOLLOW, 0, error);
    struct stat status;
    if (fd < 0)
        return false;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(error, ERROR_PROTOCOL, "the VMM's saved state is not a file");
    g_autofree char *checked = g_strdup_printf("/proc/self/fd/%d", fd);
    size_t size = 0;
    g_autofree char *state = file_read(checked, VM_STATE_MAX, &size, error);
    g_autofree char *path = path_join(draft, "state");
    unlink(saved);
    return state && file_write(path, state, size, 0444, error);
}

bool capture_memory(Vm *vm, const Snapshot *parent, bool needs_all_pages, const Draft *draft,
                    GError **error)
{
    g_autofree char *path = path_join(draft, "memory");
    g_autofree char *parent_path =
        parent && parent->manifest.has_memory ? path_join(parent->folder, "memory") : NULL;
    g_autoptr(MemoryWriter) memory =
        memory_writer_new(path, parent_path, MIB(vm->ceiling.memory_mib), error);
    return memory && vm->machine.runtime->save(vm, needs_all_pages, memory, error) &&
           copy_state(vm, draft, error);
}

bool capture_file(const char *folder, const char *name, const Draft *draft, GError **error)
{
    g_autofree char *from = path_join(folder, name);
    g_autofree char *to = path_join(draft, name);
    return storage_clone(from, to, 0444, error);
}
