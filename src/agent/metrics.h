#pragma once

#include "agent/connection.h"

void serve_metrics(Connection *connection, Frame *request);
