-- Talent's reference data. Only the sync writes it: `is_archived` changes through the admin API.
-- ISO codes have no unique index, as two records may swap theirs in one statement.
CREATE SCHEMA handbook;

CREATE TABLE handbook.countries (
    id smallint PRIMARY KEY,
    replica_version bigint NOT NULL,
    last_event_at timestamptz NOT NULL,
    is_archived boolean NOT NULL,
    name text NOT NULL,
    iso_alpha2 text NOT NULL,
    iso_alpha3 text,
    default_currency_id smallint,
    default_language_id smallint
);

CREATE TABLE handbook.regions (
    id bigint PRIMARY KEY,
    last_event_at timestamptz NOT NULL,
    is_archived boolean NOT NULL,
    name text NOT NULL,
    country_id smallint NOT NULL,
    -- The city event that gave the name, which settles a tie with the next.
    source_city_id bigint NOT NULL,
    source_city_version bigint NOT NULL
);

CREATE TABLE handbook.cities (
    id bigint PRIMARY KEY,
    replica_version bigint NOT NULL,
    last_event_at timestamptz NOT NULL,
    is_archived boolean NOT NULL,
    name text NOT NULL,
    country_id smallint NOT NULL,
    region_id bigint
);

CREATE TABLE handbook.currencies (
    id smallint PRIMARY KEY,
    replica_version bigint NOT NULL,
    last_event_at timestamptz NOT NULL,
    is_archived boolean NOT NULL,
    name text NOT NULL,
    iso_code text NOT NULL,
    symbol text
);

CREATE TABLE handbook.languages (
    id smallint PRIMARY KEY,
    replica_version bigint NOT NULL,
    last_event_at timestamptz NOT NULL,
    is_archived boolean NOT NULL,
    name text NOT NULL,
    iso_code text NOT NULL
);

-- One row for each record that Talent has sent, whether or not it shows.
CREATE TABLE handbook.talent_sync_states (
    aggregate_type text,
    external_id bigint,
    replica_version bigint,
    last_event_at timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL,
    PRIMARY KEY (external_id, aggregate_type)
);

CREATE TABLE handbook.archive_audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    decided_at timestamptz NOT NULL,
    aggregate_type text NOT NULL,
    external_id bigint NOT NULL,
    action text NOT NULL CHECK (action IN ('Archive', 'Restore')),
    actor text NOT NULL,
    outcome text NOT NULL CHECK (outcome IN ('Done', 'Unchanged', 'Refused', 'NotFound')),
    detail text,
    command_id integer
);
CREATE INDEX ON handbook.archive_audit (command_id);

CREATE FUNCTION sync.refuse_handbook_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE '% on handbook.% is not allowed: only the sync writes it', TG_OP, TG_TABLE_NAME
        USING ERRCODE = 'TS002', HINT = 'Change the record in Talent, or archive it through the admin API.';
END $$;

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY
        ARRAY['countries', 'regions', 'cities', 'currencies', 'languages', 'talent_sync_states', 'archive_audit']
    LOOP
        EXECUTE format('CREATE TRIGGER guard_table BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON handbook.%I
                        FOR EACH STATEMENT WHEN (current_setting(''talent_sync.writer'', true) IS DISTINCT FROM ''on'')
                        EXECUTE FUNCTION sync.refuse_handbook_write()', name);
    END LOOP;
END $$;

ALTER TABLE sync.writer ADD newest_handbook_event_at timestamptz;
