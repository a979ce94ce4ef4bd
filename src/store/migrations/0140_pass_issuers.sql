-- So that a preview which a browser opened ends at its sign-out. NULL stands for the key's hash.
ALTER TABLE port_passes ADD COLUMN issuer TEXT;
