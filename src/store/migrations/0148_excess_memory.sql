-- See control/tenancy/quota.h.
ALTER TABLE sandboxes ADD COLUMN excess_memory_mib BIGINT NOT NULL DEFAULT 0;
