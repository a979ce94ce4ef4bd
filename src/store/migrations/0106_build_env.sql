-- Variables that builds from the release get, and its sandboxes do not.
ALTER TABLE releases ADD COLUMN build_env_json TEXT;
