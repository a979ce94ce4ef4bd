ALTER TABLE sandboxes ADD COLUMN spec_json TEXT; -- the part of its spec that never changes
