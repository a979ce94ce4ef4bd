/* Copies between this machine and a sandbox, with the meanings that `docker cp` gives its paths. */
#pragma once

#include "base/tar.h"
#include "client/client.h"

typedef struct Copy Copy;
struct Copy {
    Client *client;
    const char *sandbox_id;
    const char *user; /* NULL: the default */
    const char *source, *destination;
    bool follows; /* the source, if it is a link */
    /* Both may be NULL. With `on_progress`, a local source is first measured for `total`. */
    void (*on_progress)(const Copy *copy);
    void (*note)(const char *format, ...) G_GNUC_PRINTF(1, 2);
    int64_t done, total;   /* bytes; `total` is 0 if it is not known */
    const char *volume_id; /* in place of the sandbox; it has no users, and follows no link */
    /* Paths below a local source that are not sent; or NULL. With it, neither are git's settings if
     * they hold a credential. */
    GHashTable *left_out;
};

/* "-" as the source is a tar on stdin, and as the destination one on stdout. */
bool copy_into_sandbox(Copy *copy, GError **error);
bool copy_out_of_sandbox(Copy *copy, GError **error);
/* Has `consume` read the tar of the source, while another thread uses the copy's client. */
typedef bool (*TarConsumer)(TarSource source, void *source_data, void *data, GError **error);
bool copy_stream_out(Copy *copy, TarConsumer consume, void *data, GError **error);
/* A TarSource, or a request's `upload`, whose data points to a descriptor. */
ssize_t copy_read_fd(void *buffer, size_t size, void *fd, GError **error);

/* Puts the local directory `source` at `destination`, making the parents of that. */
bool copy_directory_in(Copy *copy, GError **error);

void copy_advance(Copy *copy, int64_t size);
/* The URL of the sandbox's or the volume's files, with `rest` added. */
char *copy_files_path(const Copy *copy, const char *rest);
/* The URL of its tar stream at `path`, with the user. */
char *copy_tar_path(const Copy *copy, const char *path, const char *more_query);
/* True for "dir/.", which stands for what is in the directory. */
bool copy_means_contents(const char *path);
/* Where the source goes: the directory, and in *ret_name the name there. NULL and an error if
 * these two paths do not go together. */
typedef enum {
    KIND_ABSENT,
    KIND_FILE,
    KIND_DIRECTORY,
} PathKind;
char *copy_choose_place(const Copy *copy, PathKind source, PathKind destination, char **ret_name,
                        GError **error);
/* For copy_out_of_sandbox. Unpacks what a guest has sent, trusting none of it.
 *
 * The user's arguments alone decide where the first member goes. All others go inside that one, and
 * no link is followed on the way, whether it is new or was there. Only regular files, directories
 * and symbolic links are made, with no set-id bit, and within the umask. */
bool unpack_copy(Copy *copy, TarReader *reader, GError **error);
