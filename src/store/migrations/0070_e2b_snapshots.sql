-- The checkpoints that were made through the E2B API.
CREATE TABLE e2b_snapshots (
    id TEXT PRIMARY KEY REFERENCES snapshots (id) ON DELETE CASCADE
);

-- Of the older ones only the sandbox tells. If that is forgotten, it takes the id to delete them.
INSERT INTO e2b_snapshots (id)
SELECT id FROM snapshots WHERE sandbox_id IN (SELECT sandbox_id FROM e2b_sandboxes);
