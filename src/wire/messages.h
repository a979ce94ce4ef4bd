/* The types of frames, with their fields. A connection carries one request: the host sends a
 * REQUEST_ frame without waiting, and the agent answers. REPLY_ERROR can come in place of any frame
 * of the agent's, and is its last. The host gives a request up by closing the connection.
 *
 * Old agents live on in snapshots, so this is a stored format. Never change a number or a field. A
 * reader ignores bytes after the fields that it knows, so a field may be added at the end if
 * ignoring it does no harm. Otherwise add a flag or a type, which an old agent refuses with ENOSYS.
 */
#pragma once

/* Of any request. */
enum {
    REPLY_OK = 1,    /* the fields that the request names */
    REPLY_ERROR = 2, /* u32 errno (EUSERS for an unknown user or group), string message */
    FRAME_DATA = 3,  /* rest; either way */
    FRAME_END = 4,   /* no more FRAME_DATA; either way */
};

/* The guest as a whole. */
enum {
    /* u32 port -> OK: optionally u32 whether the guest lacks its sandbox's variables. Then the
     * connection is joined to that port, with no more framing. */
    REQUEST_DIAL = 0x100,
    /* -> OK: u32 CPUs; u64 each: milliseconds that the CPUs were busy, and idle; bytes of memory in
     * all, available, and cached; bytes of the root disk in all, and used. */
    REQUEST_METRICS = 0x101,
    /* string the root CA as PEM, u32 OpenSSL's hash of its subject, strings more bundles to add it
     * to, u32 whether the next field is given, string public authorities as PEM, rest an NSS
     * database with the root -> OK: u32 whether nothing was done for want of those. wire/trust.h
     * has the paths. */
    REQUEST_TRUST = 0x110,
    /* u32 type -> OK; then the fields of a request of that type in any DATA, and END. It is then
     * served as if it had come in one frame. */
    REQUEST_LONG = 0x111,
    /* strings the sandbox's variables -> OK. A REQUEST_SPAWN brings them too. */
    REQUEST_VARIABLES = 0x112,
    /* string host, u32 port -> OK. Then as REQUEST_DIAL. */
    REQUEST_CONNECT = 0x130,
    /* string a host or the path of a Unix socket, u32 port, string that socket's owner -> OK: u64
     * the listener's id, u32 its port. Then an OK each time that a connection waits, and no other
     * until the host has sent DATA. It listens for as long as this connection lasts. */
    REQUEST_LISTEN = 0x131,
    /* u64 a listener's id -> OK, or EAGAIN. Then as REQUEST_DIAL. */
    REQUEST_ACCEPT = 0x132,
    /* u32 BUILD_MOUNT_ kind, string target, string source, u32 whether it is read-only, u32 uid,
     * u32 gid, u32 mode, u64 size or 0, rest contents -> OK. It lasts until the guest shuts down.
     */
    REQUEST_BUILD_MOUNT = 0x140,
};

enum {
    BUILD_MOUNT_BIND = 1,  /* of the source */
    BUILD_MOUNT_TMPFS = 2, /* of that size */
    BUILD_MOUNT_FILE = 3,  /* in memory, with that owner, mode and contents */
};

/* Processes. wire/process.h has the parts in capitals. */
enum {
    /* SPEC, u64 offset, optionally CONTEXT -> as REQUEST_ATTACH, or only REPLY_STARTED with
     * SPAWN_DETACHED. If there is a process with this id already, that one is meant, so the request
     * is safe to repeat. One with many strings goes in a REQUEST_LONG; see spawn_spec_is_short. */
    REQUEST_SPAWN = 0x200,
    /* SELECTOR, u64 offset, u32 ATTACH_ flags -> STARTED, any OUTPUT from that offset, EXITED. */
    REQUEST_ATTACH = 0x201,
    /* SELECTOR; then each DATA, and END, gets an OK once it is in the process's input. */
    REQUEST_INPUT = 0x202,
    /* SELECTOR, u32 signal, u32 SignalScope -> OK. */
    REQUEST_SIGNAL = 0x203,
    /* SELECTOR, u32 columns, u32 rows -> OK. */
    REQUEST_RESIZE = 0x204,
    /* SELECTOR -> PROCESS. */
    REQUEST_PROCESS = 0x205,
    /* u32 whether to include those that have ended -> any PROCESS, oldest first, then OK. */
    REQUEST_PROCESSES = 0x206,
    /* -> OK: u32 commands running, u64 when the last one ended, in microseconds of real time. */
    REQUEST_ACTIVITY = 0x207,
    /* SELECTOR -> OK. Once this connection has ended, as a restore ends it too, the process's group
     * gets SIGHUP if the process still runs. */
    REQUEST_TETHER = 0x208,

    /* string id, u32 pid, u32 SPAWN_ flags, u64 the offset that output goes on from. That is the
     * oldest kept one if the offset asked for is gone, or is past the end. */
    REPLY_STARTED = 0x280,
    /* u32 OutputChannel, u64 the chunk's number from 1, u64 offset, rest. Offsets count the bytes
     * of all channels together. */
    REPLY_OUTPUT = 0x281,
    /* EXIT. */
    REPLY_EXITED = 0x282,
    /* u32 pid, u64 when it started, EXIT, SPEC. */
    REPLY_PROCESS = 0x283,
};

/* Services. Each is also a process, with the id in its SPEC. wire/service.h has POLICY and STATUS.
 */
enum {
    /* The fields of a REQUEST_SPAWN, POLICY -> STARTED, once its first start has been tried. One
     * with this id and revision stays as it is, and uses the rest from its next start on. */
    REQUEST_SERVICE = 0x210,
    /* string id, u32 ServiceOrder, u32 signal or 0 for its own, u32 milliseconds until it is killed
     * -> OK once that is done, or if there is no such service. */
    REQUEST_SERVICE_ORDER = 0x211,
    /* string id or "" for all, u32 milliseconds to wait for that one to be ready, unhealthy or
     * over -> any SERVICE, then OK. */
    REQUEST_SERVICES = 0x212,

    /* STATUS. */
    REPLY_SERVICE = 0x290,
};

/* Files take 0x300 to 0x3ff: see files.h. Mounts take 0x400 to 0x4ff: see share.h. */
