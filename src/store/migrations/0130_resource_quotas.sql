-- NULL is no limit.
ALTER TABLE organizations ADD COLUMN max_memory_mib BIGINT;
ALTER TABLE organizations ADD COLUMN max_vcpus BIGINT;
ALTER TABLE organizations ADD COLUMN max_stored_mib BIGINT;

-- The shape in which a sandbox may run once an operation is complete. It counts until then.
CREATE TABLE reservations (
    operation_id TEXT PRIMARY KEY REFERENCES operations (id) ON DELETE CASCADE,
    vcpu BIGINT NOT NULL,
    memory_mib BIGINT NOT NULL,
    disk_mib BIGINT NOT NULL
);

-- See control/tenancy/removal.h.
ALTER TABLE organizations ADD COLUMN state TEXT NOT NULL DEFAULT 'active';
ALTER TABLE organizations ADD COLUMN emptied_at BIGINT;
