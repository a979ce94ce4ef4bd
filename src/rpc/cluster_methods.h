/* What the processes of a cluster ask of each other. On one host none of it is used.
 *
 * Info:    node.info's result, with `warm`: {Name: how many sandboxes of it are ready}
 * Bucket:  {url, region, [access_key, secret_key], [session_token], data_key}
 * Name:    images/<digest>, kernels/<digest>, bundles/<digest>, snapshots/<id> or sandboxes/<id>
 *
 * A sandbox's generation rises each time that it is given to another worker. It is the upper half
 * of its epoch there, so an older copy can be told from the true one. */
#pragma once

#include "base/clock.h"

#define GENERATION_SHIFT 32
/* For a call that moves files to or from the bucket. */
#define ARCHIVE_TIMEOUT HOURS(6)

/* From a worker's link to an api, over TLS. */

/* {node_id, proof} -> {proof}. Each side proves that it has the join token, and from then on knows
 * the other by its key. */
#define API_NODE_JOIN "node.join"
/* {info: Info, port, [address], [sandboxes: [id]], is_leaving}
 * -> {lease_ms, bucket: Bucket, stale, may_leave}
 * A worker without a lease must list its sandboxes, else this is ERROR_CONFLICT. `stale` then has
 * the parameters of a sandbox.evict for each that is no longer its own. A worker that is unknown
 * is ERROR_NOT_FOUND; one that was removed, ERROR_FORBIDDEN. One that is leaving is drained,
 * and `may_leave` once each sandbox has moved, or has nowhere to go and is in the bucket. */
#define API_NODE_HEARTBEAT "node.heartbeat"

/* From the link to its worker. */

/* {} -> {info: Info, sandboxes: [id]} */
#define WORKER_NODE_REPORT "node.report"
/* {until} -> {}: guests may run until then, on the host's monotonic clock. */
#define WORKER_NODE_RENEW "node.renew"

/* From the worker to its link. At each event {file} the worker passes that file's descriptor. */

/* {archive_id, parents: [archive id], files: [{file, mode}]} -> {stored_bytes} */
#define LINK_PACK "pack"
/* {archive_id} -> {}. Its events have a `mode` too. */
#define LINK_UNPACK "unpack"

/* From an api to a worker. */

/* {name} -> {needs: [Name], [image: Name], [machine], [protocol]}: what it cannot run without, the
 * image that it began with, the kind of host that its memory needs, as Info's `machine`, and the
 * least WorkerProtocol that reads it. */
#define WORKER_ARCHIVE_DESCRIBE "archive.describe"
/* {name, archive_id, parents} -> {stored_bytes}, once it is in the bucket. A sandbox must be
 * suspended or stopped, and is stored as a snapshot. */
#define WORKER_ARCHIVE_PUT "archive.put"
/* {name, archive_id, [image]} -> {}. Not for a sandbox. What a disk shares with `image` is not
 * fetched if the worker has that. */
#define WORKER_ARCHIVE_GET "archive.get"
/* {sandbox_id, generation, archive_id, [image], [network], [vcpu]} -> Status
 * Makes it suspended on that snapshot, or stopped if that has no memory, in place of any older
 * copy. A later generation here is ERROR_CONFLICT. */
#define WORKER_SANDBOX_IMPORT "sandbox.import"
/* {sandbox_id, generation} -> {}. Deletes the copy that is here, if it is older. */
#define WORKER_SANDBOX_EVICT "sandbox.evict"
