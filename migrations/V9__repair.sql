-- A backlog outlives its waiting snapshots if it remembers a revoked event.
ALTER TABLE sync.backlogs
    ADD is_waiting boolean GENERATED ALWAYS AS (NOT starts_with(backlog, '{"waiting":[]')) STORED;

-- The version of the rules that derived the tables from the log.
ALTER TABLE sync.writer ADD projector_version integer NOT NULL DEFAULT 1;

-- Epoch and chunk numbers have gaps of their own, so only this list can tell that a chunk is missing.
CREATE TABLE sync.log_epochs (
    epoch bigint PRIMARY KEY,
    chunks integer[] NOT NULL
);
INSERT INTO sync.log_epochs SELECT epoch, array_agg(chunk) FROM sync.log GROUP BY epoch;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON sync.log_epochs
    FOR EACH STATEMENT EXECUTE FUNCTION sync.refuse_log_change();

CREATE FUNCTION sync.list_chunks() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO sync.log_epochs SELECT epoch, array_agg(chunk) FROM logged GROUP BY epoch;
    RETURN NULL;
END $$;
CREATE TRIGGER list_chunks AFTER INSERT ON sync.log REFERENCING NEW TABLE AS logged
    FOR EACH STATEMENT EXECUTE FUNCTION sync.list_chunks();
