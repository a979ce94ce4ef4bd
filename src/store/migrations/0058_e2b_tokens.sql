-- Each API key gets tokens of its own for an E2B sandbox, so that they can end with it.
CREATE TABLE e2b_tokens (
    id TEXT PRIMARY KEY,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    issuer TEXT NOT NULL,
    tokens_sealed TEXT NOT NULL, -- {envd, traffic}
    UNIQUE (sandbox_id, issuer)
);

INSERT INTO e2b_tokens (id, sandbox_id, issuer, tokens_sealed)
SELECT e.id, s.id, s.organization_id, e.tokens_sealed
FROM e2b_sandboxes e JOIN sandboxes s ON s.id = e.sandbox_id;

ALTER TABLE e2b_sandboxes DROP COLUMN tokens_sealed;
