/* What a volume uses, kept in a small file beside its data. Each mount has a server of its own,
 * perhaps on another host, and a server changes the volume only while it has locked this file. So
 * the count is exact, and whoever holds the lock sees a volume that stands still.
 *
 * A name costs LEDGER_NAME_COST, and a file its length in whole blocks, holes included. Room is
 * charged before it is used, so a server that is killed leaves the count too high, never too low.
 * Counting anew mends that.
 *
 * A removed file keeps its room for as long as any server has it open. Each open file is a read
 * lock on a byte of the ledger, which a read-only server can take too, and which ends with its
 * server. Whoever removes such a file lists it in the ledger, until it is found to have no lock
 * left. */
#pragma once

#include "wire/share.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define LEDGER_NAME_COST 512
#define LEDGER_BLOCK_SIZE 4096

/* The start of the file; the list of removed files follows. An empty file is all zeros. A change
 * needs a new format of volume. */
typedef struct {
    int64_t used;
    int64_t unnamed; /* by the removed files in the list */
} LedgerCounts;

typedef struct {
    int fd;
    int64_t limit;
    int64_t reserve; /* the free bytes that the filesystem must keep */
    int volume_fd;   /* the volume's root, for counting anew; -1 if only a part is in reach */

    LedgerCounts counts; /* as last read */
    int64_t counted_at;
} Ledger;

/* All of these return 0 or an errno. */

/* Waits for the lock, and reads the counts. */
int ledger_lock(Ledger *ledger);
void ledger_unlock(const Ledger *ledger);
/* Reads the counts without the lock. */
int ledger_read(Ledger *ledger);
/* The same, leaving out the removed files that have been closed since. */
int ledger_read_exact(Ledger *ledger);

/* Makes it known that this server has the file open as `fd`, or no longer has. */
int ledger_note_open(const Ledger *ledger, ShareIdentity file, int fd);
void ledger_note_closed(const Ledger *ledger, ShareIdentity file, int fd);

/* With the lock, or while nobody else knows the volume. */
int ledger_store(Ledger *ledger, LedgerCounts counts);
/* With the lock. A negative size gives room back. ENOSPC past the limit. */
int ledger_charge(Ledger *ledger, int64_t size);
/* With the lock. Sets what a file without a name costs, until nobody has it open. This room is in
 * use already, so it is never refused. */
int ledger_charge_unnamed(Ledger *ledger, ShareIdentity file, int64_t cost);
/* With the lock. Whether `size` can be charged, if need be after counting anew. */
bool ledger_has_room(Ledger *ledger, int64_t size);

/* The bytes that can still be charged. */
int64_t ledger_room(const Ledger *ledger);
/* What the contents of a file with this st_mode and length cost. */
int64_t ledger_cost(mode_t mode, uint64_t length);
