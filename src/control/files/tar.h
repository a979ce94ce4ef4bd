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

/* The same for trees that lie elsewhere than in a guest. */

typedef struct TarOutput TarOutput;
/* Begins each member in turn, by its name in the archive, and writes a regular file's contents. */
typedef bool (*TarFiller)(TarOutput *output, void *data, GError **error);
bool tar_output_begin(TarOutput *output, const FileInfo *info, GError **error);
bool tar_output_write(const void *bytes, size_t size, void *output, GError **error);
bool tar_pack(TarFiller fill, void *fill_data, FileSink sink, void *data, GError **error);

/* Gets each member, whose names stay within the directory. Returns the size of its contents, or -1.
 */
typedef int64_t (*TarTaker)(void *take_data, const FilePut *put, FileSource source, void *data,
                            GError **error);
bool tar_unpack(FileSource source, void *data, TarTaker take, void *take_data, TarTotals *ret,
                GError **error);
