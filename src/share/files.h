/* The requests on one file: its attributes, and its contents while it is open. */
#pragma once

#include "share/session.h"

int serve_stat(Request *request);
int serve_set(Request *request);
int serve_open(Request *request);
int serve_close(Request *request);
int serve_read(Request *request);
int serve_write(Request *request);
int serve_allocate(Request *request);
int serve_sync(Request *request);
int serve_space(Request *request);

/* Takes `fd`, also on failure. If the node is open, `fd` must be of the same file. */
int open_file_set(Session *session, uint64_t node, int fd, bool is_writable);
void open_files_close_all(Session *session);
/* The bytes that can still be written. */
int64_t session_room(const Session *session);
