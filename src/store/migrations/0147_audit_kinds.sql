CREATE INDEX audit_records_by_kind ON audit_records (organization_id, kind, sequence);
