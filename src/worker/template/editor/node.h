/* A file of any type: what is said about it, and its contents. */
#pragma once

#include "worker/template/editor/disk.h"

typedef struct {
    uint32_t uid, gid;
} Owner;

typedef struct {
    mode_t mode;
    Owner owner;
    int64_t modified_at; /* seconds */
    dev_t device;
    char *target;      /* of a symbolic link */
    GPtrArray *xattrs; /* of Xattr; may be NULL */
} Node;

typedef struct {
    char *name;
    size_t size;
    char value[];
} Xattr;

void node_done(Node *node);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Node, node_done)
void node_add_xattr(Node *node, const char *name, const void *value, size_t size);
/* With the present time. */
Node node_new(mode_t mode, Owner owner);

Node node_read(Disk *disk, Inode inode);
/* `name` must be free. */
Inode node_create(Disk *disk, Inode folder, const char *name, const Node *node);
/* Sets mode, owner and time, and adds the extended attributes. */
void node_describe(Disk *disk, Inode inode, const Node *node);

/* Calls `take` for each block that is not a hole, in order, and returns the file's size. */
typedef void (*PieceFunc)(void *data, const void *piece, size_t size, uint64_t offset);
uint64_t node_read_pieces(Disk *disk, Inode inode, PieceFunc take, void *data);
/* Of at most one block. */
bool node_piece_is_zeros(const void *piece, size_t size);

/* For a new, empty file. Blocks of zeros become holes. */
ext2_file_t node_begin_writing(Disk *disk, Inode inode);
/* A PieceFunc, whose `file` is an ext2_file_t. */
void node_write_piece(void *file, const void *piece, size_t size, uint64_t offset);
void node_end_writing(ext2_file_t file, uint64_t size);
