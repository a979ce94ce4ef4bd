-- The audit records of calls, from the commit that makes them durable until they are in their chain.
CREATE TABLE pending_calls (
    id TEXT PRIMARY KEY, -- the record's
    replica_id TEXT NOT NULL, -- that will append it; '' on SQLite
    call_sealed TEXT NOT NULL -- {organization_id, record}
);
