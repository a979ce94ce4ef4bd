-- A sandbox's credential may be copied to its forks. A copy names the first of its line.
ALTER TABLE credentials ADD COLUMN goes_to_forks BIGINT NOT NULL DEFAULT 0;
ALTER TABLE credentials ADD COLUMN origin_id TEXT;
CREATE INDEX credentials_by_origin ON credentials (origin_id) WHERE origin_id IS NOT NULL;

-- Deleting a credential narrows its name too. `scope` is the widest that the name may still find.
ALTER TABLE narrowed_names ADD COLUMN scope TEXT NOT NULL DEFAULT 'sandbox';
ALTER TABLE narrowed_names ADD COLUMN is_by_fork BIGINT NOT NULL DEFAULT 1;

-- The credential rules of this policy are those that the sandbox's user has set.
CREATE TABLE own_rules (
    sandbox_id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
    policy_json TEXT NOT NULL
);

-- Who set a rule was not recorded. It is certain if the organization has only one user, or if the
-- policy came with the create request and has never been changed.
INSERT INTO own_rules (sandbox_id, policy_json)
SELECT id, network_policy_json FROM sandboxes s
WHERE deleted_at IS NULL AND network_policy_json LIKE '%network_credential_rules%' AND (
    NOT EXISTS (SELECT 1 FROM users WHERE organization_id = s.organization_id AND id <> s.user_id)
    OR (network_revision = 1 AND (parent_id IS NULL OR source_snapshot_id IS NOT NULL)
        AND network_policy_json <> coalesce(template_network_policy_json, '')));
