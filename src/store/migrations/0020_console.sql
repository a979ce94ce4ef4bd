-- One-time tickets, and the tokens that browsers get for them.
CREATE TABLE sign_ins (
    id TEXT PRIMARY KEY,    -- the hash of the ticket or token
    key_hash TEXT NOT NULL, -- of the API key that it stands for, so that it ends with that key
    expires_at BIGINT NOT NULL
);
CREATE INDEX sign_ins_by_key ON sign_ins (key_hash);

CREATE INDEX operations_by_organization ON operations (organization_id, id);

ALTER TABLE sandboxes ADD COLUMN source_snapshot_id TEXT; -- the checkpoint that it was made from
