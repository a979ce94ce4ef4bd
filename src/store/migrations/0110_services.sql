-- Each is an array of services; NULL if there has never been one. A snapshot's is its sandbox's.
ALTER TABLE sandboxes ADD COLUMN services_sealed TEXT;
ALTER TABLE snapshots ADD COLUMN services_sealed TEXT;
ALTER TABLE releases ADD COLUMN services_json TEXT;
