-- Times are microseconds since the epoch. Ids sort by the time that they were made.

CREATE TABLE master_keys (id TEXT PRIMARY KEY); -- those that sealed values may need

CREATE TABLE organizations (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL
);

CREATE TABLE users (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL REFERENCES organizations (id),
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (organization_id, name)
);

CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    token_hash TEXT NOT NULL UNIQUE,
    organization_id TEXT NOT NULL REFERENCES organizations (id),
    user_id TEXT NOT NULL REFERENCES users (id),
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE idempotency_keys (
    id TEXT PRIMARY KEY, -- a hash of organization, scope and key
    record_sealed TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);

CREATE TABLE templates (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL, -- '' for one that every organization may use
    name TEXT NOT NULL,
    description TEXT,
    auto_lifecycle_json TEXT,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (organization_id, name)
);

CREATE TABLE releases (
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    digest TEXT NOT NULL,
    image TEXT NOT NULL,
    snapshot_id TEXT, -- the worker's, if sandboxes start from one
    shape_json TEXT,
    env_json TEXT,
    default_user TEXT,
    workdir TEXT,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (template_id, digest)
);

CREATE TABLE tags (
    template_id TEXT NOT NULL,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (template_id, name),
    FOREIGN KEY (template_id, digest) REFERENCES releases (template_id, digest) ON DELETE CASCADE
);

CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL,
    user_id TEXT NOT NULL,
    node_id TEXT NOT NULL,
    name TEXT,
    parent_id TEXT,
    state TEXT NOT NULL, -- creating, or a resting state
    reason TEXT,
    template TEXT,
    template_digest TEXT,
    runtime TEXT,
    accelerator TEXT,
    default_user TEXT,
    workdir TEXT,
    resources_json TEXT,
    shape_json TEXT,
    metadata_json TEXT NOT NULL,
    env_sealed TEXT,
    auto_lifecycle_json TEXT NOT NULL,
    template_auto_lifecycle_json TEXT,
    access_at BIGINT NOT NULL DEFAULT 0,
    command_started_at BIGINT NOT NULL DEFAULT 0,
    command_at BIGINT NOT NULL DEFAULT 0, -- when a command was last known to run
    cpu_at BIGINT NOT NULL DEFAULT 0,     -- when the guest was last seen at work
    idle_check_at BIGINT,
    operation_count BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    deleted_at BIGINT
);
CREATE INDEX sandboxes_live ON sandboxes (organization_id, id) WHERE deleted_at IS NULL;
CREATE INDEX sandboxes_deleted ON sandboxes (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX sandboxes_by_idle_check ON sandboxes (idle_check_at) WHERE idle_check_at IS NOT NULL;

CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    position BIGINT NOT NULL, -- among the sandbox's, from 1
    verb TEXT NOT NULL,
    state TEXT NOT NULL,
    snapshot_id TEXT, -- one that it needs until it is complete
    params_json TEXT,
    events_json TEXT NOT NULL,
    result_json TEXT,
    error_json TEXT,
    phases_json TEXT,
    created_at BIGINT NOT NULL,
    started_at BIGINT,
    completed_at BIGINT,
    updated_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX operations_in_order ON operations (sandbox_id, position);
CREATE INDEX operations_pending ON operations (sandbox_id, position) WHERE completed_at IS NULL;
CREATE INDEX operations_by_age ON operations (completed_at) WHERE completed_at IS NOT NULL;

CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    node_id TEXT NOT NULL,
    state TEXT NOT NULL, -- creating, ready, or unused once only its files remain to be removed
    label TEXT,
    has_memory BIGINT NOT NULL,
    size_bytes BIGINT,
    -- What a sandbox that is made from it inherits.
    template TEXT,
    template_digest TEXT,
    default_user TEXT,
    workdir TEXT,
    shape_json TEXT,
    env_sealed TEXT, -- sealed for its sandbox
    auto_lifecycle_json TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX snapshots_by_organization ON snapshots (organization_id, id);
CREATE INDEX snapshots_unused ON snapshots (id) WHERE state = 'unused';
