CREATE INDEX sandboxes_by_name ON sandboxes (organization_id, name, id)
    WHERE deleted_at IS NULL AND name IS NOT NULL;
