/* Loading OpenSSL and libarchive takes three times as long as the rest of the CLI's start, and most
 * commands use neither. So the CLI links stubs (stubs.py), and each calls this the first time. */
#include "cli/common/output.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    void *_Atomic address; /* where the stub jumps */
    const char *name, *library;
} LazyFunction;

void *lazy_bind(LazyFunction *function);

void *lazy_bind(LazyFunction *function)
{
    int saved = errno;
    void *library = dlopen(function->library, RTLD_NOW);
    void *address = library ? dlsym(library, function->name) : NULL;
    if (!address) {
        output_note("%s", dlerror());
        exit(EXIT_FAILURE);
    }
    atomic_store(&function->address, address);
    errno = saved;
    return address;
}
