-- NULL leaves a quota to the daemon's setting, and requests unlimited.
ALTER TABLE organizations ADD COLUMN max_sandboxes BIGINT;
ALTER TABLE organizations ADD COLUMN max_snapshots BIGINT;
ALTER TABLE organizations ADD COLUMN requests_per_second BIGINT;
