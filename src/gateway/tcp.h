/* The guest's TCP connections, each on a thread of its own. */
#pragma once

/* Takes `fd`, a connection from the transparent listener. Does not block. */
void tcp_accept(int fd);
