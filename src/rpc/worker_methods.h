/* What the api may ask of a worker.
 *
 * Every method is safe to repeat, and those on one sandbox run one at a time. A sandbox that the
 * worker does not have is ERROR_NOT_FOUND. A method that does not fit the sandbox's state is
 * ERROR_CONFLICT. A lack of room is ERROR_CAPACITY with reason=node_memory_capacity or
 * node_disk_capacity.
 *
 * sandbox_call.h has the structs: braces below name the members of a SandboxCall, by their keys. */
#pragma once

/* {} -> {node_id, runtime, accelerator, machine, default_shape: Shape, seed_image, volume_storage,
 *        memory: {total_mib, committed_mib, available_mib}, disk: {total_mib, free_mib}} */
#define WORKER_NODE_INFO "node.info"
/* {} -> never returns. The first event is {type: "sandboxes", sandboxes: [SandboxStatus]}. Then
 * come {type: "sandbox", status: SandboxStatus} at each change (state "deleted" too), {type:
 * "memory_pressure"} while the worker wants idle sandboxes suspended, and {type: "ping"}. */
#define WORKER_NODE_WATCH "node.watch"

/* {sandbox_id, a Source, a SandboxSpec, [network], [provenance]} -> SandboxStatus
 * A runtime that the host lacks is ERROR_PRECONDITION. A failure leaves nothing. */
#define WORKER_SANDBOX_CREATE "sandbox.create"
/* The next seven: {sandbox_id} -> SandboxStatus. */
#define WORKER_SANDBOX_STATUS "sandbox.status"
/* From running. */
#define WORKER_SANDBOX_PAUSE "sandbox.pause"
/* From running or paused. Returns when durable; a failure leaves the sandbox as it was. */
#define WORKER_SANDBOX_SUSPEND "sandbox.suspend"
/* From paused or suspended. Memory that this host cannot restore is ERROR_PRECONDITION with
 * reason=snapshot_unusable, and the sandbox stays suspended. */
#define WORKER_SANDBOX_WAKE "sandbox.wake"
#define REASON_SNAPSHOT_UNUSABLE "snapshot_unusable"
/* From any state to stopped, keeping only the disk: stop lets the guest shut down, kill does not.
 */
#define WORKER_SANDBOX_STOP "sandbox.stop"
#define WORKER_SANDBOX_KILL "sandbox.kill"
/* To running. Boots the disk if stopped; else as wake. */
#define WORKER_SANDBOX_START "sandbox.start"
/* {sandbox_id} -> {}, also if there is no such sandbox. */
#define WORKER_SANDBOX_DELETE "sandbox.delete"
/* {sandbox_id} -> {}. Kills its VMM, if it has one, without waiting for a call in progress. */
#define WORKER_SANDBOX_END_VMM "sandbox.end_vmm"
/* The same only if that call is stuck. It must be asked every second or so to find that out. */
#define WORKER_SANDBOX_END_STUCK_VMM "sandbox.end_stuck_vmm"
/* {sandbox_id, snapshot_id, [disk_only], [provenance]} -> SnapshotStatus. From any state, which
 * stays as it is; a stopped sandbox gives a disk-only snapshot. The caller picks the id ("snap_"
 * and a UUID). A fork is a checkpoint, a create from it for each child, and a snapshot.delete. */
#define WORKER_SANDBOX_CHECKPOINT "sandbox.checkpoint"
/* {sandbox_id, snapshot_id} -> SandboxStatus. From any state. Leaves it suspended on that snapshot,
 * or stopped if that has no memory; follow with sandbox.start. */
#define WORKER_SANDBOX_ROLLBACK "sandbox.rollback"
/* {sandbox_id, vcpu} -> SandboxStatus. Sets the CPU quota, not the guest's CPU count. */
#define WORKER_SANDBOX_SET_CPU "sandbox.set_cpu"
/* {sandbox_id, shape: {[memory_mib], [disk_mib]}} -> SandboxStatus. From running or stopped. */
#define WORKER_SANDBOX_RESIZE "sandbox.resize"
/* {sandbox_id} -> {epoch}, and a TCP connection to the agent on which the LinkPreamble of a
 * request has been sent. Waits out a change in progress; then only a running sandbox will do. The
 * connection does not notice its VMM's end: close it when node.watch shows a later epoch, or a
 * state other than running or paused. */
#define WORKER_SANDBOX_DIAL "sandbox.dial"
/* {sandbox_id} -> {cpu_max, memory_max, memory_current, pids_max, pids_current, cpu_usage_usec,
 * network_tx_bytes, network_rx_bytes}. From running or paused. */
#define WORKER_SANDBOX_STATS "sandbox.stats"
/* {sandbox_id} -> {data_base64}: the last of the guest's console. */
#define WORKER_SANDBOX_CONSOLE "sandbox.console"

/* {} -> {budget_mib, pools: [{image, [snapshot_id], shape, runtime, size, target, ready, hits,
 * misses, memory_mib}]}. `size` is what was set; `target` also follows demand. */
#define WORKER_POOL_LIST "pool.list"
/* {size} and a source as for sandbox.create -> as pool.list. It is remembered. */
#define WORKER_POOL_SET "pool.set"

/* {} -> {snapshots: [SnapshotStatus]}: the checkpoints that have not been deleted. */
#define WORKER_SNAPSHOT_LIST "snapshot.list"
/* {snapshot_id} -> SnapshotStatus, with the `provenance` that its checkpoint call had. */
#define WORKER_SNAPSHOT_STATUS "snapshot.status"
/* {snapshot_id} -> {}, also if there is none. Its files go once no sandbox needs them. */
#define WORKER_SNAPSHOT_DELETE "snapshot.delete"
