/* What the store's own files need of PostgreSQL. */
#pragma once

#include "store/store.h"

#include <libpq-fe.h>

#define POSTGRES_NOW "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PGconn, PQfinish)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PGresult, PQclear)

/* A connection of the caller's own. */
PGconn *postgres_connect(GError **error);
/* One statement that commits by itself, outside the thread's transaction and the writers' queue. */
json_t *postgres_run_apart(Sql sql, GError **error);
/* From now on a transaction begins only while `replicas` has this row. */
void postgres_fence(const char *replica_id);

/* The driver's `publish`. The messages are an array of topics and keys by turns. */
bool relay_publish(void *connection, const json_t *messages, GError **error);
/* The driver's `announce`. It does not wait. */
void relay_ring(void);
/* Starts handing the other replicas' messages to the bus. */
bool relay_start(GError **error);
bool relay_forget_old(GError **error);
