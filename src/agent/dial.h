#pragma once

#include "agent/connection.h"

void serve_dial(Connection *connection, Frame *request);
