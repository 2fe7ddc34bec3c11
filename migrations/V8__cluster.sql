-- The peers that a cluster is waiting for. Each is noted again for as long as that lasts.
CREATE TABLE sync.absent_peers (
    peer text PRIMARY KEY,
    believed_until timestamptz NOT NULL
);

ALTER TABLE sync.topic_problems ADD partition integer;
