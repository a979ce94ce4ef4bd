#pragma once

/* Reads a request's first frame from `fd`, which it takes, and runs its handler. */
void requests_serve(int fd);
