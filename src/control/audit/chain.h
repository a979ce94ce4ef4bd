/* An organization's audit records, as a hash chain.
 *
 * A record's hash covers its row and the hash before it. The chain's two ends are sealed with the
 * master key, so without that key no record can be changed, added or removed unnoticed: not the
 * newest, nor the oldest ahead of retention. What remains is to put back an older copy of the whole
 * chain, or to remove it, which only an anchor kept elsewhere shows.
 *
 * A record may be marked as surplus. Those are counted by themselves, so a flood of them pushes out
 * only older ones of their kind. Each hash also covers the last record that is not surplus, so the
 * others still form a chain when those between them are gone.
 *
 * Writing never stops at damage and never hides it: a fault is sealed into the ends. */
#pragma once

#include "base/json.h"
#include "store/store.h"

/* On the bus, by organization id: it has new records. */
#define TOPIC_AUDIT "audit"

/* Inside a transaction. Each record has `record_id`, `kind` and perhaps `sandbox_id`. One whose id
 * is known is skipped. Those after the first `regular_count` are surplus. */
bool chain_append(const char *organization_id, const json_t *records, size_t regular_count,
                  GError **error);

/* A record that an earlier verification reported as the newest. */
typedef struct {
    int64_t sequence; /* 0 for none */
    const char *hash;
} ChainAnchor;

/* {count, last, hash, [fault]}: how many records there are, the newest one's number and hash, and a
 * sentence about the first thing that is wrong. */
json_t *chain_verify(const char *organization_id, ChainAnchor anchor, GError **error);

typedef struct {
    int64_t horizon;   /* records from before it go */
    int64_t max_count; /* of surplus records, and of the others; beyond it the oldest go */
} ChainLimits;

bool chain_prune(const char *organization_id, ChainLimits limits, GError **error);

/* A transaction that waits for no writer of the organization's but those of its chain. */
Transaction *chain_begin(const char *organization_id, StoreDurability durability, GError **error);
