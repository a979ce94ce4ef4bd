-- Requests for access that wait, or have waited, for a person.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    organization_id TEXT NOT NULL,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    request TEXT NOT NULL, -- a Need as JSON, in one spelling; '' if an agent's tool asked
    rule TEXT NOT NULL, -- the destination that would allow it for good, likewise
    note TEXT, -- the agent's own words
    state TEXT NOT NULL, -- pending, approved or rejected
    scope TEXT, -- of the answer: once or sandbox
    answered_by TEXT,
    used_by TEXT, -- the ticket of the one request that an answer for once has let through
    created_at BIGINT NOT NULL,
    deadline_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL -- of the question, and then of the answer's use
);
CREATE INDEX approvals_by_sandbox ON approvals (sandbox_id, id);
CREATE INDEX approvals_by_expiry ON approvals (organization_id, expires_at);
