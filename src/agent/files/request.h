/* What the file requests share. */
#pragma once

#include "agent/system.h"
#include "agent/user.h"
#include "wire/files.h"

#include <sys/stat.h>

/* The names of owners or of groups. Most files have the same one, so the last is kept. */
typedef struct {
    char *text;
    bool has_last;
    uint32_t last_id;
    char last_name[256];
} Names;

typedef struct {
    Connection *connection;
    User user;
    bool is_privileged; /* no permission stands in its way */
    char *path;         /* absolute */
    Names owners, groups;
} FileRequest;

void file_request_done(FileRequest *request);
#define auto_request __attribute__((cleanup(file_request_done)))

/* Reads the user and the path, and acts as that user. On failure this has replied. */
bool file_request_begin(FileRequest *request, Connection *connection, Frame *frame);
/* Acts as root, or as the request's user again. Keeps errno. */
void file_use_root(const FileRequest *request, bool is_wanted);
/* Replies with errno as "cannot <verb> <path>: ...". Returns false. */
bool file_fail(const FileRequest *request, const char *verb, const char *path);

/* The fields of a REPLY_ENTRY for the file at `path`. */
void entry_put(FileRequest *request, const char *path, const struct stat *status);
/* A REPLY_ENTRY with only what an archive needs. */
void entry_reply_brief(FileRequest *request, const char *name, const struct stat *status,
                       const char *link_target);
/* Looks at `path` without following it, and replies with its entry or an error. */
bool entry_reply(FileRequest *request, const char *path);

/* Sends the replies so far if they fill a packet or more. False once the host has gone. */
bool file_flush_if_full(const FileRequest *request);
/* Makes the directories above `path`. */
bool make_parents(const char *path);
/* True for /proc, /sys and the like, whose files have no true size and cannot be replaced. */
bool is_on_virtual_filesystem(int fd);
