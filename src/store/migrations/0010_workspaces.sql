CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL,
    key_id TEXT NOT NULL,
    create_sealed TEXT, -- {create, secrets}; NULL if it was given sandboxes, and so makes none
    main_id TEXT,
    keeps BIGINT NOT NULL,
    used_at BIGINT NOT NULL
);
CREATE INDEX workspaces_by_use ON workspaces (used_at);
CREATE INDEX workspaces_by_key ON workspaces (key_id, used_at);

CREATE TABLE holdings (
    workspace_id TEXT NOT NULL REFERENCES workspaces (id) ON DELETE CASCADE,
    id TEXT NOT NULL, -- of a sandbox or a checkpoint
    sandbox_id TEXT NOT NULL,
    is_own BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, id)
);
