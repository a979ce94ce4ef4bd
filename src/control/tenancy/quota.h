/* An organization's quotas of memory, vCPUs and stored bytes.
 *
 * Use is summed from the rows each time, so no crash can make it drift. A sandbox counts with its
 * own shape or with the largest that its pending operations have reserved:
 *
 *   memory and vCPUs   while it has a VMM, is set aside, or has a reservation to run
 *   stored             always: its disk and its memory, so that a suspend is never refused
 *
 * Saved memory can exceed the shape. The excess counts as stored once the worker has reported it,
 * and such a sandbox wakes only while the organization is within its quota.
 *
 * Volumes count with their size; checkpoints and releases with what they hold, and as their
 * sandbox does while they are being taken. Only growth is refused, with ERROR_QUOTA.
 *
 * The checks run in the transaction that makes the change. */
#pragma once

#include "control/operation/operation.h"

typedef struct {
    int64_t vcpus, memory_mib, stored_mib;
} ResourceUse;

#define QUOTA_NONE (-1)

typedef struct {
    int64_t sandboxes; /* or QUOTA_NONE, as is each resource */
    ResourceUse resources;
    int64_t sandbox_count; /* that it has now */
} Quotas;

bool quota_find(const char *organization_id, Quotas *ret, GError **error);

bool quota_use(const char *organization_id, ResourceUse *ret, GError **error);
/* What `count` running sandboxes of this shape take. */
ResourceUse quota_use_of(Shape shape, int64_t count);

/* Before something that takes `more` is added. */
bool quota_check(const char *organization_id, ResourceUse more, GError **error);
/* The same, for a transaction that has found the quotas already. */
bool quota_check_under(const Quotas *quotas, const char *organization_id, ResourceUse more,
                       GError **error);
/* Before a checkpoint or a commit is queued. */
bool quota_check_copy(const Sandbox *sandbox, GError **error);
/* Before saved memory is restored: each time that a guest runs, what it has beyond its shape can
 * grow. Queuing checks this too, but cannot know what the operations ahead will save. */
bool quota_check_excess(const Sandbox *sandbox, GError **error);
/* For an operation that has just been queued, after which its sandbox may run in `shape`: a create,
 * a wake, a start, a rollback or a resize. A part that is 0 stays as it is, or takes the default.
 */
bool quota_reserve(const Operation *operation, Shape shape, GError **error);
/* The same, for a transaction that has found the quotas already. */
bool quota_reserve_under(const Quotas *quotas, const Operation *operation, Shape shape,
                         GError **error);
