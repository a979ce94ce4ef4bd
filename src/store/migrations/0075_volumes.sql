CREATE TABLE volumes (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL REFERENCES organizations (id),
    name TEXT NOT NULL,
    state TEXT NOT NULL, -- creating, ready or deleting
    size_mib BIGINT NOT NULL,
    storage_id TEXT NOT NULL, -- the workers that have it report this id
    created_at BIGINT NOT NULL,
    UNIQUE (organization_id, name)
);

-- Who mounts what. The sandbox's spec has the details. A deleted sandbox's rows do not count.
CREATE TABLE volume_mounts (
    volume_id TEXT NOT NULL REFERENCES volumes (id) ON DELETE CASCADE,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    PRIMARY KEY (volume_id, sandbox_id)
);
CREATE INDEX volume_mounts_by_sandbox ON volume_mounts (sandbox_id);
