-- These stay empty on one host. Their times are by the database's clock.

CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL
);

CREATE TABLE claims (
    id TEXT PRIMARY KEY,
    replica_id TEXT NOT NULL REFERENCES replicas (id) ON DELETE CASCADE,
    number BIGINT NOT NULL -- among that replica's
);

-- What each commit told the bus.
CREATE TABLE messages (
    id BIGINT PRIMARY KEY, -- its time, made to rise in the order of commits
    body TEXT NOT NULL
);
