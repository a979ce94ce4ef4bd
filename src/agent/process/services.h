/* Services: processes that are started again when they end. */
#pragma once

#include "agent/connection.h"

void serve_service(Connection *connection, Frame *request);
void serve_service_order(Connection *connection, Frame *request);
void serve_services(Connection *connection, Frame *request);

/* Stops each with its own signal, and waits for that. */
void services_stop_all(void);
