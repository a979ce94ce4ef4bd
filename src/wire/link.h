/* The link between host and guest: its addresses, and the fixed-size messages that open every
 * connection to the agent. The worker speaks only these, so it never parses a guest's bytes.
 *
 * Old agents live on in snapshots, so this is a stored format: add kinds and flags, never change a
 * layout. Integers are little-endian. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Every guest has the same addresses, so a restore reconfigures nothing. */
#define LINK_PREFIX_LENGTH 30
#define LINK_WORKLOAD_GUEST_IP "10.11.0.2"
#define LINK_WORKLOAD_GUEST_MAC "06:00:0a:0b:00:02"
#define LINK_WORKLOAD_HOST_IP "10.11.0.1" /* the guest's router and name server */
#define LINK_WORKLOAD_HOST_MAC "06:00:0a:0b:00:01"
#define LINK_WORKLOAD_TAP "workload"
#define LINK_AGENT_GUEST_IP "10.12.0.2"
#define LINK_AGENT_GUEST_MAC "06:00:0a:0c:00:02"
#define LINK_AGENT_HOST_IP "10.12.0.1"
#define LINK_AGENT_HOST_MAC "06:00:0a:0c:00:01"
#define LINK_AGENT_TAP "agent"
#define LINK_AGENT_PORT 1024

#define LINK_MAGIC 0x47415053U /* "SPAG" */
#define LINK_VERSION 1
#define LINK_TOKEN_SIZE 32

typedef enum {
    LINK_KIND_REQUEST = 1,   /* frames follow in both directions; there is no LinkReply */
    LINK_KIND_HANDSHAKE = 2, /* a LinkHandshake follows */
    LINK_KIND_SYNC = 3,      /* write out all files, freeze workloads until a handshake, reply */
    LINK_KIND_SHUTDOWN = 4,  /* end the workloads, leave the disk clean, then reply */
    LINK_KIND_WARM_UP = 5,   /* run a command, leave no trace, then close; there is no LinkReply */
    LINK_KIND_RESIZE = 6,    /* a LinkSize follows */
    LINK_KIND_TRIM = 7,      /* a LinkTrim follows */
} LinkKind;

/* The first bytes of every connection. The agent closes one whose token is wrong. After a cold
 * boot its token is all zeros, and it takes only a handshake. */
typedef struct {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    uint8_t token[LINK_TOKEN_SIZE];
} LinkPreamble;

enum {
    LINK_HANDSHAKE_RESTORED = 1 << 0,     /* drop older connections and dead outside flows */
    LINK_HANDSHAKE_NEW_IDENTITY = 1 << 1, /* take the hostname and the machine id */
    LINK_HANDSHAKE_KEEP_VOLUMES = 1 << 2, /* without it, a new identity unmounts the volumes */
};

/* Sets the clock, entropy and token. It is also taken when `new_token` is already the agent's, so
 * that the host can repeat one whose reply it lost. */
typedef struct {
    uint32_t flags;
    uint32_t reserved;
    int64_t realtime_ns;
    uint8_t new_token[LINK_TOKEN_SIZE];
    uint8_t entropy[64];
    uint8_t machine_id[16];
    char hostname[64]; /* NUL-terminated */
} LinkHandshake;

#define LINK_MEMORY_BLOCK_MIB 128

/* What the guest is to use; 0 leaves a part as it is. Memory is rounded up to whole blocks, and is
 * the only part that can shrink. EBUSY says that the guest cannot give it up. */
typedef struct {
    uint32_t vcpu;
    uint32_t memory_mib;
    uint64_t disk_size;
} LinkSize;

#define LINK_TRIM_THRESHOLD (32 << 20)
#define LINK_TRIM_UNIT 65536

/* The reply is EALREADY if the guest has freed less than the threshold. Else its filesystem is
 * frozen, and a LinkRange follows the reply for each run of free blocks, then one of length 0. The
 * host discards them and sends another LinkTrim. That, or its hanging up, thaws the filesystem. */
typedef struct {
    int64_t held; /* the bytes of the disk for which the host has storage */
} LinkTrim;

typedef struct {
    uint64_t start, length;
} LinkRange;

typedef struct {
    uint32_t magic;
    uint16_t version; /* the agent's */
    uint16_t error;   /* 0, or an errno */
} LinkReply;

_Static_assert(sizeof(LinkPreamble) == 40, "stored format");
_Static_assert(sizeof(LinkHandshake) == 192, "stored format");
_Static_assert(sizeof(LinkReply) == 8, "stored format");
_Static_assert(sizeof(LinkSize) == 16 && sizeof(LinkRange) == 16, "stored format");

/* Turns one of the MAC addresses above into its six bytes. */
void link_parse_mac(const char *text, uint8_t ret_mac[6]);
