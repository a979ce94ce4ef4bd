/* File locks. Each owner in the guest gets an open file description of its own here, and the host's
 * kernel decides. So locks hold between sandboxes, against programs on a folder's host, and between
 * workers that share their storage. */
#pragma once

#include "share/session.h"

int serve_lock(Request *request);
