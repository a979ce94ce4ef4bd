-- Of those that are not deleted, so that a create need not count them.
ALTER TABLE organizations ADD COLUMN sandbox_count BIGINT NOT NULL DEFAULT 0;
UPDATE organizations SET sandbox_count =
    (SELECT count(*) FROM sandboxes WHERE organization_id = organizations.id AND deleted_at IS NULL);

ALTER TABLE nodes ADD COLUMN is_leaving BIGINT NOT NULL DEFAULT 0; -- it drains before it stops

ALTER TABLE sandboxes ADD COLUMN left_node_id TEXT; -- has the old copy until the import is done
CREATE INDEX sandboxes_to_store ON sandboxes (id)
    WHERE is_archived = 0 AND state IN ('suspended', 'stopped');
