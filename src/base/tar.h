/* Tar streams, over libarchive (tar_dep). Names are bytes, in no particular encoding. */
#pragma once

#include "base/error.h"

#include <archive.h>
#include <archive_entry.h>

typedef struct archive Archive;
typedef struct archive_entry ArchiveEntry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ArchiveEntry, archive_entry_free)

/* In GNU's format, with nothing held back. Free it with archive_write_free. */
Archive *tar_writer_new(archive_write_callback *write, void *data);
/* Sets the error from the archive's. Returns false. */
bool tar_fail(Archive *archive, GError **error);

/* A member's name without empty parts and "."; "" for the top. NULL if it has a "..". */
char *tar_clean_name(const char *name);

typedef struct TarReader TarReader;
/* Gives at least one byte; 0 at the end; -1 on failure. */
typedef ssize_t (*TarSource)(void *buffer, size_t size, void *data, GError **error);

/* Of a tar, plain or gzipped. A malformed one is ERROR_INVALID. */
TarReader *tar_reader_new(TarSource source, void *data, GError **error);
void tar_reader_free(TarReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TarReader, tar_reader_free)
/* The next member, borrowed. NULL once the archive and the source have both ended. */
bool tar_reader_next(TarReader *reader, ArchiveEntry **ret, GError **error);
/* That member's contents, as a TarSource gives them. */
ssize_t tar_reader_read(TarReader *reader, void *buffer, size_t size, GError **error);
