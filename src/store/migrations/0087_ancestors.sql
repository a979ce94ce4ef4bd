-- The row of a deleted sandbox stays while it links a descendant to its ancestors.
CREATE INDEX sandboxes_by_parent ON sandboxes (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id);
