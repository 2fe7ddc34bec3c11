-- Where an unfinished import from Talent's API goes on. Every page before it is in the inbox or the log.
CREATE TABLE sync.talent_imports (
    url text PRIMARY KEY,
    kind text NOT NULL,
    -- Null for the kind's first page.
    cursor text,
    moved_at timestamptz NOT NULL
);
