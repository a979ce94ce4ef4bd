ALTER TABLE releases ADD COLUMN id TEXT;
ALTER TABLE releases ADD COLUMN node_id TEXT;
ALTER TABLE releases ADD COLUMN inputs TEXT; -- a digest of all that it was made from
ALTER TABLE releases ADD COLUMN shell_json TEXT;
ALTER TABLE releases ADD COLUMN size_bytes BIGINT;
ALTER TABLE releases ADD COLUMN used_at BIGINT; -- when it last had a tag or a sandbox
CREATE UNIQUE INDEX releases_by_id ON releases (id);

CREATE TABLE builds (
    id TEXT PRIMARY KEY,
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    state TEXT NOT NULL, -- pending, running, succeeded or failed
    is_canceled BIGINT NOT NULL DEFAULT 0,
    sandbox_id TEXT, -- the one that it is using
    steps_run BIGINT NOT NULL DEFAULT 0,
    steps_cached BIGINT NOT NULL DEFAULT 0,
    release_id TEXT,
    digest TEXT,
    error TEXT,
    error_place TEXT,
    created_at BIGINT NOT NULL,
    completed_at BIGINT
);
CREATE INDEX builds_by_template ON builds (template_id, id);
CREATE INDEX builds_by_age ON builds (completed_at);

CREATE TABLE build_logs (
    build_id TEXT NOT NULL REFERENCES builds (id) ON DELETE CASCADE,
    position BIGINT NOT NULL, -- from 0
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (build_id, position)
);

-- The images and blobs on the workers: the cache of builds, and the filesystems of releases.
CREATE TABLE build_files (
    id TEXT PRIMARY KEY, -- the worker's name for it
    organization_id TEXT NOT NULL,
    node_id TEXT NOT NULL,
    state TEXT NOT NULL, -- making, ready, or unused once no build may find it
    cache_key TEXT,
    size_bytes BIGINT NOT NULL DEFAULT 0, -- about what it does not share with another
    facts_json TEXT,
    used_at BIGINT NOT NULL
);
CREATE INDEX build_files_by_key ON build_files (organization_id, cache_key);

-- What a build in progress needs.
CREATE TABLE build_pins (
    file_id TEXT NOT NULL,
    build_id TEXT NOT NULL REFERENCES builds (id) ON DELETE CASCADE,
    PRIMARY KEY (file_id, build_id)
);
