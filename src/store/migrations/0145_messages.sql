-- Commits no longer take turns, so a message is known by its transaction and not by its place.
DROP TABLE messages;
CREATE TABLE messages (
    transaction_id BIGINT NOT NULL,
    sender TEXT NOT NULL,
    sent_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX messages_by_transaction ON messages (transaction_id);
CREATE INDEX messages_by_time ON messages (sent_at);
