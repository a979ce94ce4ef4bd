/* What a worker can do, as `protocol` in node.info. Add a level when a release gives workers
 * something that an older one would ignore, and teach it to control/node/protocol.c. */
#pragma once

typedef enum {
    PROTOCOL_0_1, /* it tells none */
    PROTOCOL_0_2,
    PROTOCOL_LATEST = PROTOCOL_0_2,
} WorkerProtocol;
