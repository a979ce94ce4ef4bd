-- On one host, these tables stay empty.

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL UNIQUE,
    address TEXT,
    info_json TEXT,
    seed_image TEXT,
    beat BIGINT NOT NULL DEFAULT 0,       -- rises with each heartbeat
    generation BIGINT NOT NULL DEFAULT 0, -- rises each time that it is lost
    is_lost BIGINT NOT NULL DEFAULT 1,
    is_draining BIGINT NOT NULL DEFAULT 0,
    is_removed BIGINT NOT NULL DEFAULT 0, -- the row stays, so that its key is refused
    seen_at BIGINT,
    created_at BIGINT NOT NULL
);

-- What the bucket holds. Names are as in rpc/cluster_methods.h.
CREATE TABLE archives (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    sandbox_id TEXT, -- the one that it was taken of
    state TEXT NOT NULL, -- creating, ready, or unused once only its objects remain to be removed
    depth BIGINT NOT NULL DEFAULT 0, -- how many earlier archives of its sandbox it builds on
    description_json TEXT NOT NULL,
    stored_bytes BIGINT,
    touched_at BIGINT NOT NULL
);
CREATE INDEX archives_by_name ON archives (name);
CREATE INDEX archives_by_sandbox ON archives (sandbox_id, id);

CREATE TABLE archive_needs (
    archive_id TEXT NOT NULL REFERENCES archives (id) ON DELETE CASCADE,
    needed_id TEXT NOT NULL,
    PRIMARY KEY (archive_id, needed_id)
);
CREATE INDEX archive_needs_by_needed ON archive_needs (needed_id);

-- The images and checkpoints that a worker is known to have.
CREATE TABLE copies (
    name TEXT NOT NULL,
    node_id TEXT NOT NULL,
    PRIMARY KEY (name, node_id)
);

ALTER TABLE sandboxes ADD COLUMN generation BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN archive_id TEXT; -- its last
ALTER TABLE sandboxes ADD COLUMN is_archived BIGINT NOT NULL DEFAULT 0; -- that is its present state
ALTER TABLE sandboxes ADD COLUMN arriving_from TEXT; -- what its worker has yet to import it from
CREATE INDEX sandboxes_by_node ON sandboxes (node_id, deleted_at);
