/* The writers of this process take turns, in order of arrival. One that ends while another waits
 * leaves the database's transaction open for it, so that they share one commit and one fsync.
 *
 * Each member after the first has a savepoint, so it fails alone unless the commit fails. None goes
 * on before the batch has ended, and nobody outside sees their work until then. */
#pragma once

#include "store/driver.h"

typedef struct Batch Batch;

/* Waits for this thread's turn, which lasts until batch_keep or batch_undo. */
Batch *batch_join(StoreDurability durability, GError **error);
void *batch_connection(const Batch *batch);
/* Returns once the turn's work is committed and `messages` are on their way. */
bool batch_keep(Batch *batch, json_t *messages, GError **error);
void batch_undo(Batch *batch);
