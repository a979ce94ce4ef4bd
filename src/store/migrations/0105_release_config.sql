ALTER TABLE releases ADD COLUMN config_json TEXT; -- ENTRYPOINT, CMD and the like
