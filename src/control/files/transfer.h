/* The contents of files, as streams. They take constant memory, and time out only when idle. */
#pragma once

#include "control/files/files.h"

#define FILE_TO_END INT64_MAX

/* Takes the next piece. */
typedef bool (*FileSink)(const void *bytes, size_t size, void *data, GError **error);
/* Gives at least one byte; 0 at the end; -1 on failure. */
typedef ssize_t (*FileSource)(void *buffer, size_t size, void *data, GError **error);

typedef struct {
    FileInfo *info; /* of the file itself, if the path is a link */
    int64_t offset;
    int64_t size; /* that will come; -1 if the file does not know its own, as those in /proc */
    /* Hex digits and dashes that differ after any change. NULL unless the place wants it, and if
     * the file has no size, is being written, or its agent is of version 0.1. */
    char *version;

    AgentCall *call;
    int64_t most;
} FileReader;

/* At most `length` bytes of a regular file. A negative `offset` counts from its end. */
FileReader *file_reader_open(const FilePlace *place, int64_t offset, int64_t length,
                             GError **error);
void file_reader_free(FileReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FileReader, file_reader_free)
/* One of these two, once. The second is for a reader with a modest `length`. */
bool file_reader_drain(FileReader *reader, FileSink sink, void *data, GError **error);
GBytes *file_reader_gather(FileReader *reader, GError **error);

typedef struct {
    const char *path;
    unsigned flags; /* PUT_ */
    uint32_t mode;  /* st_mode; with no type it is a regular file */
    int64_t modified_at;
    const char *link_target;
    const char *const *metadata; /* keys and values in turn, or NULL; replaces the file's */
} FilePut;

/* Writes files one after another: put, any writes, put, ..., finish. Each takes its place whole, at
 * the next put or the finish. Freeing the writer before that leaves the old file as it was. A
 * refusal may show only in a later call. */
typedef struct FileWriter FileWriter;

/* FILE_PARENTS, and FILE_EXCLUSIVE or FILE_TREE. Only a tree uses the place's path. */
FileWriter *file_writer_open(const FilePlace *place, unsigned flags, GError **error);
void file_writer_free(FileWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FileWriter, file_writer_free)
bool file_writer_put(FileWriter *writer, const FilePut *put, GError **error);
bool file_writer_write(FileWriter *writer, const void *bytes, size_t size, GError **error);
/* Writes all that `source` has, and returns how much that was, or -1. */
int64_t file_writer_pour(FileWriter *writer, FileSource source, void *data, GError **error);
/* Returns the absolute path of the last file. */
char *file_writer_finish(FileWriter *writer, GError **error);
