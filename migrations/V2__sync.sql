-- The job's own state. The schema itself comes first, with the table that records migrations.

CREATE TABLE sync.writer (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    epoch bigint NOT NULL DEFAULT 0,
    committed_at timestamptz,
    newest_event_at timestamptz,
    -- Every outgoing version so far is below this.
    next_version bigint NOT NULL DEFAULT 0
);
INSERT INTO sync.writer DEFAULT VALUES;

CREATE TABLE sync.flags (
    name text PRIMARY KEY,
    is_enabled boolean NOT NULL
);
INSERT INTO sync.flags VALUES ('chessboard.talent-sync.enabled', true);

CREATE TABLE sync.checkpoints (
    topic text,
    partition integer,
    next_offset bigint NOT NULL,
    PRIMARY KEY (topic, partition)
);

-- Chunks arrive compressed, so Postgres need not try again.
CREATE TABLE sync.log (
    epoch bigint,
    chunk integer,
    logged_at timestamptz NOT NULL,
    format smallint NOT NULL,
    records integer NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (epoch, chunk)
);
ALTER TABLE sync.log ALTER bytes SET STORAGE EXTERNAL;

CREATE FUNCTION sync.refuse_log_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'sync.log is append-only' USING ERRCODE = 'TS002';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON sync.log
    FOR EACH STATEMENT EXECUTE FUNCTION sync.refuse_log_change();

-- Topics are named without the prefix, which the relay adds.
CREATE TABLE sync.outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    epoch bigint NOT NULL,
    topic text NOT NULL,
    queued_at timestamptz NOT NULL,
    format smallint NOT NULL,
    records integer NOT NULL,
    bytes bytea NOT NULL
);
ALTER TABLE sync.outbox ALTER bytes SET STORAGE EXTERNAL;

CREATE TABLE sync.parked_messages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic text NOT NULL,
    key text NOT NULL,
    value bytea NOT NULL,
    cause text NOT NULL,
    parked_at timestamptz NOT NULL DEFAULT now()
);

-- An operator's command puts its log entries in the inbox, and the writer counts what came of them.
CREATE TABLE sync.commands (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    applied bigint NOT NULL DEFAULT 0,
    stale bigint NOT NULL DEFAULT 0,
    waiting bigint NOT NULL DEFAULT 0,
    dead bigint NOT NULL DEFAULT 0,
    tombstones bigint NOT NULL DEFAULT 0
);

CREATE TABLE sync.inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    command_id integer NOT NULL,
    opened_bytes integer NOT NULL,
    format smallint NOT NULL,
    records integer NOT NULL,
    bytes bytea NOT NULL
);
ALTER TABLE sync.inbox ALTER bytes SET STORAGE EXTERNAL;

-- What a restart needs and no replica row shows: waiting snapshots, and an unlisted object's events.
CREATE TABLE sync.backlogs (
    id uuid,
    kind text,
    format smallint NOT NULL,
    backlog text NOT NULL,
    PRIMARY KEY (id, kind)
);

CREATE TABLE sync.waits (
    parent_type text,
    parent_id text,
    state text NOT NULL CHECK (state IN ('Waiting', 'Expired', 'Resolved', 'ResolvedLate', 'Cancelled')),
    children bigint NOT NULL,
    since timestamptz NOT NULL,
    deadline_at timestamptz NOT NULL,
    finished_at timestamptz,
    PRIMARY KEY (parent_id, parent_type)
);
CREATE INDEX ON sync.waits (parent_type, deadline_at) WHERE state = 'Waiting';

CREATE TABLE sync.dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    code text NOT NULL,
    state text NOT NULL DEFAULT 'Open' CHECK (state IN ('Open', 'Resolved', 'Dismissed')),
    topic text,
    entity_id text,
    entity_version bigint,
    event_id uuid,
    correlation_id text,
    tenant_id uuid,
    project_id uuid,
    detail text NOT NULL,
    origin text,
    raw bytea,
    -- Set for a record that did not decode; its redelivery has the same one.
    fingerprint bytea UNIQUE,
    opened_at timestamptz NOT NULL,
    closed_at timestamptz
);
CREATE UNIQUE INDEX one_open_conflict ON sync.dead_letters (entity_id, topic, code)
    WHERE state = 'Open' AND fingerprint IS NULL;
CREATE INDEX ON sync.dead_letters (entity_id);
CREATE INDEX ON sync.dead_letters (code, id) WHERE state = 'Open';

-- What the job last found wrong with Kafka's topics, for `status`.
CREATE TABLE sync.topic_problems (
    topic text NOT NULL,
    kind text NOT NULL,
    detail text NOT NULL
);
