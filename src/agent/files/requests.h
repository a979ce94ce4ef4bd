/* The handlers of wire/files.h. */
#pragma once

#include "agent/connection.h"
#include "wire/files.h"

void serve_stat(Connection *connection, Frame *frame);
void serve_list(Connection *connection, Frame *frame);
void serve_mkdir(Connection *connection, Frame *frame);
void serve_remove(Connection *connection, Frame *frame);
void serve_rename(Connection *connection, Frame *frame);
void serve_read(Connection *connection, Frame *frame);
void serve_read_tree(Connection *connection, Frame *frame);
void serve_write(Connection *connection, Frame *frame);
void serve_watch(Connection *connection, Frame *frame);
void serve_kept_watch(Connection *connection, Frame *frame);
void serve_track(Connection *connection, Frame *frame);
void serve_changes(Connection *connection, Frame *frame);
