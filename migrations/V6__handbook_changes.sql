-- Which handbook rows each recent statement touched, so that a process can keep its copy in memory
-- current without reading whole tables. A process that cannot find the last change that it saw, by
-- number and token, is too far behind or on another history (a restored backup), and reads everything.
CREATE TABLE sync.handbook_changes (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    token uuid NOT NULL DEFAULT gen_random_uuid(),
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    table_name text,
    ids bigint[]
);
INSERT INTO sync.handbook_changes DEFAULT VALUES;

CREATE FUNCTION sync.note_handbook_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    touched bigint[];
BEGIN
    CASE TG_OP
        WHEN 'INSERT' THEN touched := ARRAY(SELECT id FROM new_rows);
        WHEN 'UPDATE' THEN touched := ARRAY(SELECT id FROM new_rows UNION SELECT id FROM old_rows);
        WHEN 'DELETE' THEN touched := ARRAY(SELECT id FROM old_rows);
        ELSE NULL;
    END CASE;
    IF touched = '{}' THEN
        RETURN NULL;
    END IF;

    -- Makes numbers follow the order of commits, even for a repair beside the running job.
    PERFORM FROM sync.writer FOR NO KEY UPDATE;
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM sync.handbook_changes;
    END IF;
    -- The newest of the old changes stays, as an idle process has stopped at it.
    DELETE FROM sync.handbook_changes WHERE number < (
        SELECT number FROM sync.handbook_changes WHERE changed_at < now() - interval '1 minute'
        ORDER BY changed_at DESC LIMIT 1
    );
    INSERT INTO sync.handbook_changes (table_name, ids) VALUES (TG_TABLE_NAME, touched);
    NOTIFY talent_sync_handbook;
    RETURN NULL;
END $$;

CREATE INDEX ON sync.handbook_changes (changed_at);

DO $$
DECLARE
    name text;
    operation text;
    transition text;
BEGIN
    FOREACH name IN ARRAY ARRAY['countries', 'regions', 'cities', 'currencies', 'languages'] LOOP
        FOR operation, transition IN VALUES
            ('insert', 'REFERENCING NEW TABLE new_rows'),
            ('update', 'REFERENCING NEW TABLE new_rows OLD TABLE old_rows'),
            ('delete', 'REFERENCING OLD TABLE old_rows'),
            ('truncate', '')
        LOOP
            EXECUTE format('CREATE TRIGGER note_%2$s AFTER %2$s ON handbook.%1$I %3$s
                            FOR EACH STATEMENT EXECUTE FUNCTION sync.note_handbook_change()', name, operation, transition);
            -- Also under session_replication_role = replica, which repairs use to pass the guards.
            EXECUTE format('ALTER TABLE handbook.%I ENABLE ALWAYS TRIGGER note_%s', name, operation);
        END LOOP;
    END LOOP;
END $$;
