-- While a partition's history loads, the live lane has also committed the offsets from
-- live_from_offset up to live_next_offset.
ALTER TABLE sync.checkpoints ADD live_from_offset bigint, ADD live_next_offset bigint;

ALTER TABLE sync.backlogs ALTER is_waiting DROP EXPRESSION, ADD is_overtaking boolean NOT NULL DEFAULT false;
CREATE INDEX ON sync.backlogs (kind) WHERE is_overtaking;

-- Apart from sync.writer, whose row a commit holds while it lasts.
CREATE TABLE sync.kafka_checks (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    is_read boolean NOT NULL,
    checked_at timestamptz NOT NULL
) WITH (fillfactor = 10);

CREATE VIEW analytics.freshness AS
SELECT w.committed_at,
       w.newest_event_at,
       coalesce(k.is_read, true)
           AND NOT EXISTS (SELECT FROM sync.checkpoints WHERE live_from_offset IS NOT NULL)
           AND NOT EXISTS (SELECT FROM sync.inbox) AS caught_up,
       k.checked_at
FROM sync.writer w LEFT JOIN sync.kafka_checks k ON true;
