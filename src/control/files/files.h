/* A guest's files, with the rights of one of its users. For every front end.
 *
 * Paths are bytes and need not be UTF-8, so use json_text. All in a FileInfo is the guest's word.
 * Errors carry the detail errno=<name>: ENOENT (with resource=path), EISDIR, ENOTDIR, ENOSPC for a
 * full disk, EUSERS for an unknown user. */
#pragma once

#include "control/guest/agent.h"
#include "wire/files.h"

#define FILE_PATH_MAX 4096
#define FILE_LIST_MAX 100000
#define FILE_PAGE_MAX 10000

typedef struct {
    const char *sandbox_id;
    const char *user;   /* NULL: the sandbox's default */
    const char *path;   /* a relative one, and ~, start from the user's home */
    bool is_privileged; /* the user owns what is made, but with root's rights */
    bool wants_version; /* of a file that is read, which can take a tick of the guest's clock */
} FilePlace;

typedef struct {
    char *path;           /* absolute */
    const char *name;     /* its last part */
    uint32_t mode;        /* st_mode; of a link itself */
    uint32_t target_mode; /* of what a link leads to, 0 if to nothing; else the same as `mode` */
    char *link_target;    /* as the link has it; NULL if it is no link */
    char *resolved_path;  /* where a link leads in the end; NULL if to nothing */
    uint32_t uid, gid;
    char *owner, *group; /* names, or else numbers */
    int64_t size, link_count, modified_at;
    char **metadata; /* keys and values in turn, from the user.e2b.* attributes; never NULL */
} FileInfo;

void file_info_free(FileInfo *info);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FileInfo, file_info_free)

FileInfo *files_stat(const FilePlace *place, GError **error);
/* Of FileInfo, depth first and by name. Only the path itself is followed if it is a link. More than
 * FILE_LIST_MAX is ERROR_INVALID. */
GPtrArray *files_list(const FilePlace *place, uint32_t depth, GError **error);

typedef struct {
    const char *after; /* the last path of the page before, or NULL */
    size_t limit;
    bool has_more; /* set by files_list_page; the page is then not empty */
} FilePage;

GPtrArray *files_list_page(const FilePlace *place, uint32_t depth, FilePage *page, GError **error);
/* FILE_PARENTS. A directory that is there already is fine. `ret_is_new` may be NULL. */
FileInfo *files_mkdir(const FilePlace *place, unsigned flags, bool *ret_is_new, GError **error);
/* FILE_RECURSIVE. A path that is not there is fine. */
bool files_remove(const FilePlace *place, unsigned flags, GError **error);
/* FILE_PARENTS. */
FileInfo *files_rename(const FilePlace *place, const char *new_path, unsigned flags,
                       GError **error);

/* For the files of this folder: a request that has its user and path, and wants its other fields.
 */
AgentCall *files_begin(const FilePlace *place, uint32_t type, FrameWriter **ret_fields,
                       GError **error);
bool files_check_path(const char *path, GError **error);
/* agent_receive and agent_expect, with the details that file errors have. */
bool files_receive(AgentCall *call, Frame *ret, GError **error);
bool files_expect(AgentCall *call, uint32_t type, Frame *ret, GError **error);
/* Adds those details. Returns false. */
bool files_explain(GError **error);
/* Reads the fields of a REPLY_ENTRY. */
FileInfo *file_info_get(Frame *frame, GError **error);
FileInfo *files_expect_info(AgentCall *call, GError **error);
/* The next field, held to the range of what can be shown. */
int64_t files_get_time(Frame *frame);
