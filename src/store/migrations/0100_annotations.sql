-- What a client keeps with a sandbox. The server does not read it.
CREATE TABLE annotations (
    id TEXT PRIMARY KEY REFERENCES sandboxes (id) ON DELETE CASCADE,
    document_sealed TEXT NOT NULL
);
