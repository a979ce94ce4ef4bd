-- For a template that is built on this one.
ALTER TABLE releases ADD COLUMN start_command TEXT;
ALTER TABLE releases ADD COLUMN ready_command TEXT;
