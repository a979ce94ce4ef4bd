-- A token's issuer is the hash of the API key that asked for it. Tokens that are older than this
-- migration have their organization as the issuer, and last until any of its keys is revoked.
ALTER TABLE organizations ADD COLUMN has_old_tokens BIGINT NOT NULL DEFAULT 0;
UPDATE organizations SET has_old_tokens = 1;

ALTER TABLE sessions ADD COLUMN issuer TEXT;
UPDATE sessions
    SET issuer = (SELECT organization_id FROM sandboxes WHERE sandboxes.id = sessions.sandbox_id);
