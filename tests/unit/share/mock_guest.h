/* A guest that says whatever a test likes to a real file server, which runs on a thread. */
#pragma once

#include "share/server.h"
#include "wire/share.h"

typedef struct {
    Stream *stream;
    GThread *server;
    ShareOptions options;
    Ledger ledger;
    int server_fd;
    FrameWriter output;
    FrameBuffer input;
    Frame reply; /* the fields of the last one */
    uint32_t reply_flags;
    GString *notices; /* "node:change:name " for each so far */
} MockGuest;

/* With a `ledger_path` it is a volume of `limit` bytes, and else a folder. */
MockGuest *guest_start(const char *root, bool is_read_only, const char *ledger_path, int64_t limit);
void guest_free(MockGuest *guest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MockGuest, guest_free)

FrameWriter *guest_begin(MockGuest *guest, uint32_t type, ShareTarget target);
/* Sends the request, and returns the errno of its reply. */
int guest_finish(MockGuest *guest);

#define AT(text) ((ShareTarget){.path = (text)})
#define NODE(number, text) ((ShareTarget){(number), .path = (text)})

/* Each makes one request, and returns its errno. */
int guest_ask(MockGuest *guest, uint32_t type, ShareTarget target);
int guest_look_up(MockGuest *guest, ShareTarget directory, const char *name);
int guest_make(MockGuest *guest, ShareTarget directory, const char *name, uint32_t mode,
               const char *link_target, uint64_t node);
int guest_link(MockGuest *guest, ShareTarget directory, const char *name, ShareTarget file);
int guest_remove(MockGuest *guest, ShareTarget directory, const char *name, bool is_directory);
int guest_rename(MockGuest *guest, ShareTarget from, const char *name, ShareTarget to,
                 const char *new_name);
int guest_set(MockGuest *guest, ShareTarget file, uint32_t flags, ShareStat values);
int guest_open(MockGuest *guest, ShareTarget file, bool writes);
int guest_write(MockGuest *guest, ShareTarget file, uint64_t offset, ShareWriteMode mode,
                const char *text);
int guest_lock(MockGuest *guest, uint64_t node, uint64_t owner, uint32_t flags, uint32_t type,
               uint64_t first, uint64_t last);
