/* The guest's TCP connections, each with a task of its own. */
#pragma once

/* Takes one connection from the transparent listener. */
void tcp_accept(void *unused);
