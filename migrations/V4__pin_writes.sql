-- PIN writes its own columns with plain SQL. These triggers keep it to them, and tell the job.
-- The job's connection sets talent_sync.writer and is passed over.

-- Changes that the job has yet to log. The old values let a restart begin from before them.
CREATE TABLE sync.pin_changes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    object_id uuid NOT NULL,
    seen_version bigint NOT NULL,
    pin_status text,
    local_price numeric(17, 2),
    old_pin_status text,
    old_local_price numeric(17, 2),
    old_uses_local_price boolean NOT NULL,
    changed_at timestamptz NOT NULL,
    correlation_id text
);

-- The ids that PIN's own developers hold, as far as the job has logged them.
CREATE TABLE sync.developer_claims (id uuid PRIMARY KEY);

CREATE FUNCTION sync.refuse_statement() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE '% on chessboard.% is not allowed: its rows come from Talent', TG_OP, TG_TABLE_NAME
        USING ERRCODE = 'TS002';
END $$;

-- The arguments are the columns that may differ: PIN's, and those that Postgres generates from them.
CREATE FUNCTION sync.guard_row() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    old_columns jsonb;
    new_columns jsonb;
BEGIN
    IF OLD.sync_source IS DISTINCT FROM 'TalentChessboard' AND NEW.sync_source IS DISTINCT FROM 'TalentChessboard' THEN
        RETURN coalesce(NEW, OLD);
    ELSIF TG_OP <> 'UPDATE' THEN
        RAISE '% of a Talent row in chessboard.% is not allowed', TG_OP, TG_TABLE_NAME
            USING ERRCODE = 'TS002', HINT = 'Only the sync creates Talent''s rows, and they are never deleted.';
    END IF;
    old_columns := to_jsonb(OLD) - TG_ARGV;
    new_columns := to_jsonb(NEW) - TG_ARGV;
    IF new_columns <> old_columns THEN
        RAISE 'cannot change % of chessboard.% %: the sync owns it',
            (SELECT string_agg(key, ', ') FROM jsonb_each(new_columns) WHERE value <> old_columns -> key),
            TG_TABLE_NAME, OLD.id
            USING ERRCODE = 'TS001', HINT = 'Change it in Talent.';
    END IF;
    RETURN NEW;
END $$;

DO $$
DECLARE
    name text;
    may_differ text;
    by_pin CONSTANT text := 'WHEN (current_setting(''talent_sync.writer'', true) IS DISTINCT FROM ''on'')';
BEGIN
    FOR name, may_differ IN VALUES
        ('developers', 'description, status, legal_info'),
        ('projects', 'description, status, financing, legal_info, highlights'),
        ('buildings', 'description'),
        ('layout_groups', 'description'),
        ('layouts', 'description'),
        ('property_objects', 'description, pin_status, hold_expires_at, local_price, status, status_source, price')
    LOOP
        EXECUTE format('CREATE TRIGGER guard_row BEFORE %s UPDATE OR DELETE ON chessboard.%I
                        FOR EACH ROW %s EXECUTE FUNCTION sync.guard_row(%s)',
                       CASE name WHEN 'developers' THEN 'INSERT OR' END, name, by_pin, may_differ);
        -- A row trigger on INSERT would make COPY write its rows one by one.
        EXECUTE format('CREATE TRIGGER guard_table BEFORE %s TRUNCATE ON chessboard.%I
                        FOR EACH STATEMENT %s EXECUTE FUNCTION sync.refuse_statement()',
                       CASE WHEN name <> 'developers' THEN 'INSERT OR' END, name, by_pin);
    END LOOP;
END $$;

CREATE FUNCTION sync.check_pin_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.pin_status IS DISTINCT FROM OLD.pin_status AND NEW.pin_status IS NOT NULL THEN
        IF OLD.talent_status = 'Sold' THEN
            RAISE 'cannot set pin_status of object % to %: Talent has sold it', OLD.id, NEW.pin_status
                USING ERRCODE = 'TS003', HINT = 'While talent_status is Sold, pin_status can only be cleared.';
        ELSIF OLD.talent_status = 'Hidden' AND NEW.pin_status <> 'Sold' AND OLD.status NOT IN ('Reserved', 'Booked') THEN
            RAISE 'cannot hold object %: Talent has withdrawn it from sale', OLD.id USING ERRCODE = 'TS004';
        END IF;
    END IF;
    IF NEW.local_price IS DISTINCT FROM OLD.local_price THEN
        NEW.uses_local_price := NEW.local_price IS NOT NULL;
    END IF;
    RETURN NEW;
END $$;

-- Triggers fire in the order of their names. This one follows guard_row, and any that PIN adds.
CREATE TRIGGER zz_check_pin_change BEFORE UPDATE ON chessboard.property_objects FOR EACH ROW
    WHEN (NEW.pin_status IS DISTINCT FROM OLD.pin_status OR NEW.local_price IS DISTINCT FROM OLD.local_price)
    EXECUTE FUNCTION sync.check_pin_change();

-- Runs as its owner, so that PIN's role needs no rights in schema sync.
CREATE FUNCTION sync.record_pin_change() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO sync.pin_changes (object_id, seen_version, pin_status, local_price,
                                  old_pin_status, old_local_price, old_uses_local_price, changed_at, correlation_id)
    VALUES (OLD.id, OLD.replica_version, NEW.pin_status, NEW.local_price,
            OLD.pin_status, OLD.local_price, OLD.uses_local_price, clock_timestamp(),
            left(nullif(current_setting('talent_sync.correlation_id', true), ''), 1000));
    NOTIFY talent_sync;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION sync.record_pin_change FROM PUBLIC;

CREATE TRIGGER record_pin_change AFTER UPDATE ON chessboard.property_objects FOR EACH ROW
    WHEN (NEW.pin_status IS DISTINCT FROM OLD.pin_status OR NEW.local_price IS DISTINCT FROM OLD.local_price)
    EXECUTE FUNCTION sync.record_pin_change();

-- The job takes the same lock, exclusively, before it inserts a developer. So it sees every claim
-- on that id, and never waits for one while it holds a row.
CREATE FUNCTION sync.record_claim() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (NEW.id, NEW.external_talent_id) IS DISTINCT FROM (OLD.id, OLD.external_talent_id) THEN
        PERFORM pg_advisory_xact_lock_shared(1414748483, 4);
        NOTIFY talent_sync;
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    NEW.tenant_id := coalesce(NEW.tenant_id, NEW.id);
    RETURN NEW;
END $$;

CREATE TRIGGER record_claim BEFORE INSERT OR UPDATE OR DELETE ON chessboard.developers FOR EACH ROW
    WHEN (current_setting('talent_sync.writer', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION sync.record_claim();
