CREATE TABLE port_exposures (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    port BIGINT NOT NULL,
    protocol TEXT NOT NULL,
    visibility TEXT NOT NULL,
    desired_state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (sandbox_id, port)
);

-- A row starts as a ticket, and becomes the cookie that the ticket is traded for.
CREATE TABLE port_passes (
    id TEXT PRIMARY KEY, -- the hash of the ticket or the cookie
    kind TEXT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    port BIGINT NOT NULL,
    key_id TEXT NOT NULL REFERENCES api_keys (id) ON DELETE CASCADE,
    path TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX port_passes_by_port ON port_passes (sandbox_id, port);
CREATE INDEX port_passes_by_key ON port_passes (key_id);
CREATE INDEX port_passes_by_expiry ON port_passes (expires_at);
