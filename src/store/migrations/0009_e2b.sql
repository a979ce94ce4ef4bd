ALTER TABLE sandboxes ADD COLUMN lifetime BIGINT;
ALTER TABLE sandboxes ADD COLUMN expiry_target TEXT; -- NULL if it never expires
ALTER TABLE sandboxes ADD COLUMN expires_at BIGINT;  -- NULL while the clock is stopped

-- The sandboxes that were made through the E2B API.
CREATE TABLE e2b_sandboxes (
    id TEXT PRIMARY KEY, -- random, since it is all that guards a public port
    sandbox_id TEXT NOT NULL UNIQUE REFERENCES sandboxes (id) ON DELETE CASCADE,
    tokens_sealed TEXT NOT NULL,
    settings_json TEXT NOT NULL
);

-- E2B names a build, and gives its tags and shape, before it sends the steps.
CREATE TABLE e2b_builds (
    id TEXT PRIMARY KEY,
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    request_json TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX e2b_builds_by_age ON e2b_builds (created_at);
