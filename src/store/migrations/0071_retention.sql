ALTER TABLE sandboxes ADD COLUMN retention BIGINT;  -- NULL if it is kept for ever once at rest
ALTER TABLE sandboxes ADD COLUMN discard_at BIGINT; -- NULL unless the retention is running
