CREATE TABLE networks (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL REFERENCES organizations (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    metadata_json TEXT NOT NULL,
    is_implicit BIGINT NOT NULL, -- a sandbox's create made it, and it goes with its last member
    created_at BIGINT NOT NULL,
    UNIQUE (organization_id, name)
);

-- A deleted sandbox's rows do not count.
CREATE TABLE network_members (
    network_id TEXT NOT NULL REFERENCES networks (id) ON DELETE CASCADE,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    aliases_json TEXT NOT NULL,
    PRIMARY KEY (network_id, sandbox_id)
);
CREATE INDEX network_members_by_sandbox ON network_members (sandbox_id);

-- All that a member answers to, in lower case: its id, its name and its aliases.
CREATE TABLE network_names (
    network_id TEXT NOT NULL REFERENCES networks (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    PRIMARY KEY (network_id, name, sandbox_id)
);
CREATE INDEX network_names_by_sandbox ON network_names (sandbox_id);
