-- A NULL policy denies everything.
ALTER TABLE templates ADD COLUMN network_policy_json TEXT;
ALTER TABLE snapshots ADD COLUMN network_policy_json TEXT; -- its template's, never its sandbox's
ALTER TABLE sandboxes ADD COLUMN network_policy_json TEXT;
ALTER TABLE sandboxes ADD COLUMN template_network_policy_json TEXT;
ALTER TABLE sandboxes ADD COLUMN network_revision BIGINT NOT NULL DEFAULT 1;
ALTER TABLE sandboxes ADD COLUMN trusting_epoch BIGINT; -- of the VMM whose guest got the root CA

CREATE TABLE authorities (
    id TEXT PRIMARY KEY,
    certificate TEXT NOT NULL,
    key_sealed TEXT NOT NULL
);

CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL,
    scope TEXT NOT NULL,
    owner_id TEXT NOT NULL, -- the organization, user or sandbox
    name TEXT NOT NULL,
    value_sealed TEXT NOT NULL, -- with its owner and hosts, so that no edit here can widen them
    version BIGINT NOT NULL,
    allowed_hosts_json TEXT NOT NULL,
    rate_requests BIGINT NOT NULL, -- 0 for no limit
    rate_period BIGINT NOT NULL,
    use_count BIGINT NOT NULL DEFAULT 0,
    metadata_json TEXT NOT NULL,
    created_by TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (owner_id, name)
);
CREATE INDEX credentials_by_organization ON credentials (organization_id, id);

-- The names for which a fork's ancestors had credentials of their own. It gets no wider one.
CREATE TABLE narrowed_names (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, name)
);

-- A ring of the last rate_requests uses.
CREATE TABLE credential_uses (
    credential_id TEXT NOT NULL REFERENCES credentials (id) ON DELETE CASCADE,
    slot BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    PRIMARY KEY (credential_id, slot)
);

CREATE TABLE audit_chains (
    id TEXT PRIMARY KEY, -- the organization's
    ends_sealed TEXT
);

CREATE TABLE audit_records (
    organization_id TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    record_id TEXT NOT NULL UNIQUE,
    sandbox_id TEXT NOT NULL, -- '' for none
    kind TEXT NOT NULL,
    recorded_at BIGINT NOT NULL,
    body TEXT NOT NULL, -- JSON, byte for byte as it was hashed
    is_surplus BIGINT NOT NULL, -- 1 if it was beyond its sandbox's share
    surplus_hash TEXT NOT NULL, -- of the record before, if that is surplus and this is not; else ''
    hash TEXT NOT NULL,
    PRIMARY KEY (organization_id, sequence)
);
CREATE INDEX audit_records_by_sandbox ON audit_records (organization_id, sandbox_id, sequence);
