/* The requests that read and change directories. */
#pragma once

#include "share/session.h"

int serve_look_up(Request *request);
int serve_list(Request *request);
int serve_read_link(Request *request);
int serve_make(Request *request);
int serve_link(Request *request);
int serve_remove(Request *request);
int serve_rename(Request *request);
