#pragma once

/* Serves each connection to `listener` on a thread of its own. Returns at once. */
void server_start(int listener);
