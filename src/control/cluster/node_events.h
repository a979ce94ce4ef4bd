/* What the api does when a worker connects, and with what it reports. */
#pragma once

#include "control/node/node.h"

extern const NodeWatcher node_events_watcher;
