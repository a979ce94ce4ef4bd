-- The spans of time in which at least one api was up. See control/idle/uptime.h.
CREATE TABLE uptime_spans (
    began_at BIGINT PRIMARY KEY,
    ended_at BIGINT NOT NULL
);

-- The last time at which a version that kept no spans is known to have been up.
INSERT INTO uptime_spans (began_at, ended_at)
SELECT updated_at, updated_at FROM operations ORDER BY updated_at DESC LIMIT 1;
