#pragma once

#include <stdbool.h>

/* Writes the certificates of a PEM bundle as a JKS trust store, which every Java reads. Its closing
 * checksum is blank, since Java checks that only when it is given a password. */
bool keystore_write(const char *path, const char *bundle);
