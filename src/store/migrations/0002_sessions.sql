CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    target_json TEXT,
    secret_sealed TEXT, -- until the first attach
    token_hash TEXT NOT NULL,
    token_expires_at BIGINT NOT NULL,
    attach_count BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id, created_at, id);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);
