-- See control/cluster/eviction.h. A copy that is leaving may be gone already.
ALTER TABLE copies ADD COLUMN used_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE copies ADD COLUMN is_leaving BIGINT NOT NULL DEFAULT 0;
CREATE INDEX copies_by_use ON copies (node_id, used_at);

CREATE INDEX sandboxes_displaced ON sandboxes (id) WHERE reason = 'host_shutdown';
