-- The Host that the guest sees through the port's preview: 'localhost' or 'preview'.
ALTER TABLE port_exposures ADD COLUMN host_header TEXT NOT NULL DEFAULT 'localhost';
-- A site that is public now goes on seeing its own name.
UPDATE port_exposures SET host_header = 'preview' WHERE visibility = 'public';
