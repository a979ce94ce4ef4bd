#pragma once

/* Sets up both NICs and returns the agent's listening socket, or ends the VM. That socket lives
 * in a network namespace which no process is in, so that no workload's change can cut it off. */
int network_start(void);
