/* Trees as tar streams. The host reads and writes the format, so the guest needs no program. */
#pragma once

#include "control/files/transfer.h"

/* A directory's members are named "./" and "./name"; anything else gives one member, by its own
 * name. FILE_FOLLOW. `sink` is first called once the path is known to be there. */
bool files_read_tar(const FilePlace *place, unsigned flags, FileSink sink, void *data,
                    GError **error);

typedef struct {
    int64_t files, bytes;
} TarTotals;

/* Unpacks a tar, plain or gzipped, inside the directory. FILE_PARENTS. Each file is written whole
 * or not at all; a failure leaves those before it. */
bool files_write_tar(const FilePlace *place, unsigned flags, FileSource source, void *data,
                     TarTotals *ret, GError **error);
