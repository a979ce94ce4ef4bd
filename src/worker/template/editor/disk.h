/* An ext4 filesystem in a file, and its folders. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/stat.h>

#include <ext2fs/ext2fs.h>

#define DISK_ROOT EXT2_ROOT_INO
#define DISK_BLOCK_SIZE 4096

typedef struct struct_ext2_filsys Disk;
typedef ext2_ino_t Inode; /* 0 for none */

/* Ends the editor unless a call of the library succeeded. */
void disk_check(errcode_t status);
/* Counts an entry, and ends the editor past the limits on entries and on their depth. */
void disk_count_entry(int depth);
/* Counts bytes to be written against the disk's size. Zeros take no room, but they take time. */
void disk_count_bytes(Disk *disk, size_t size);

Disk *disk_open(int fd, bool is_writable);
void disk_close(Disk *disk);
/* Turns the blocks that no file has into holes, so that nothing is left of removed files. */
void disk_trim(Disk *disk);
int64_t disk_used_bytes(Disk *disk);
struct ext2_inode disk_stat(Disk *disk, Inode inode);
bool disk_is_folder(Disk *disk, Inode inode);

typedef struct {
    Inode inode;
    char name[];
} Entry;

/* Of Entry, sorted by name, without "." and "..". */
GPtrArray *disk_list(Disk *disk, Inode folder);
Inode disk_lookup(Disk *disk, Inode folder, const char *name);
/* Gives `inode` one more name, which must be free. */
void disk_link(Disk *disk, Inode folder, const char *name, Inode inode);
/* Takes a name away, with all below it. A missing one is fine. */
void disk_remove(Disk *disk, Inode folder, const char *name);
