/* The disk editor is the only program that reads what is in an image or an archive. It runs in a
 * jail for one request (rpc/image_methods.h), and changes an ext4 filesystem through a descriptor,
 * with no mount and no privilege. Paths are resolved inside that filesystem, so none leads out. */
#pragma once

enum {
    EDITOR_SOCKET_FD = 3, /* the request comes in, and the reply goes out */
    EDITOR_TARGET_FD,
    EDITOR_SOURCE_FD,
};

/* The reply's first byte, which is all that the worker reads of it. JSON follows. */
#define EDITOR_SUCCEEDED '+'
#define EDITOR_FAILED '-'
#define EDITOR_REPLY_BYTES_MAX 4096
