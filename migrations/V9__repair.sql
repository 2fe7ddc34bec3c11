-- A backlog outlives its waiting snapshots if it remembers a revoked event.
ALTER TABLE sync.backlogs
    ADD is_waiting boolean GENERATED ALWAYS AS (NOT starts_with(backlog, '{"waiting":[]')) STORED;

-- The version of the rules that derived the tables from the log.
ALTER TABLE sync.writer ADD projector_version integer NOT NULL DEFAULT 1;
