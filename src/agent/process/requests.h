/* The handlers of the requests about processes; wire/messages.h says what each does. */
#pragma once

#include "agent/connection.h"

void serve_spawn(Connection *connection, Frame *request);
void serve_attach(Connection *connection, Frame *request);
void serve_input(Connection *connection, Frame *request);
void serve_signal(Connection *connection, Frame *request);
void serve_tether(Connection *connection, Frame *request);
void serve_resize(Connection *connection, Frame *request);
void serve_process(Connection *connection, Frame *request);
void serve_processes(Connection *connection, Frame *request);
void serve_activity(Connection *connection, Frame *request);
