CREATE TABLE file_keys (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    result_json TEXT,
    held_until BIGINT, -- with a result it is replayed until then; without one, it is still running
    used_at BIGINT NOT NULL
);
CREATE INDEX file_keys_by_use ON file_keys (used_at);
