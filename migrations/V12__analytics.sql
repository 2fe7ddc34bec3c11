ALTER TABLE analytics.project_aggregates ADD median_price_per_m2 numeric(19, 2);

-- Every level has the measures of the project's. Half of each page stays free, as most commits
-- rewrite many of these rows.
DO $$
DECLARE
    name text;
    key_columns text;
    measures CONSTANT text := (
        SELECT string_agg(format('%I %s %s', attname, format_type(atttypid, atttypmod),
                                 CASE WHEN attnotnull THEN 'NOT NULL' END), ', ' ORDER BY attnum)
        FROM pg_attribute
        WHERE attrelid = 'analytics.project_aggregates'::regclass AND attnum > 1 AND attname <> 'median_price_per_m2');
BEGIN
    FOR name, key_columns IN VALUES
        ('project_room', 'project_id uuid NOT NULL, rooms integer, UNIQUE NULLS NOT DISTINCT (project_id, rooms)'),
        ('building', 'building_id uuid PRIMARY KEY'),
        ('developer', 'developer_id uuid NOT NULL, currency_id smallint,
                       UNIQUE NULLS NOT DISTINCT (developer_id, currency_id)'),
        ('city_developer', 'city_id bigint NOT NULL, developer_id uuid NOT NULL, currency_id smallint,
                            UNIQUE NULLS NOT DISTINCT (city_id, developer_id, currency_id)'),
        ('city', 'city_id bigint NOT NULL, currency_id smallint, UNIQUE NULLS NOT DISTINCT (city_id, currency_id)'),
        ('region', 'region_id bigint NOT NULL, currency_id smallint, UNIQUE NULLS NOT DISTINCT (region_id, currency_id)')
    LOOP
        EXECUTE format('CREATE TABLE analytics.%s_aggregates (%s, %s) WITH (fillfactor = 50)', name, key_columns, measures);
    END LOOP;
END $$;

CREATE TABLE analytics.price_history (
    property_object_id uuid NOT NULL,
    occurred_at timestamptz NOT NULL,
    price numeric(17, 2),
    source text NOT NULL,
    replica_version bigint NOT NULL,
    old_price numeric(17, 2)
);
CREATE INDEX ON analytics.price_history (property_object_id);

CREATE TABLE analytics.sales (
    property_object_id uuid NOT NULL,
    project_id uuid NOT NULL,
    currency_id smallint,
    occurred_at timestamptz NOT NULL,
    units smallint NOT NULL,
    price numeric(17, 2),
    area numeric(17, 2),
    source text NOT NULL
);
CREATE INDEX ON analytics.sales (property_object_id);

CREATE TABLE analytics.project_sales_monthly (
    project_id uuid NOT NULL,
    currency_id smallint,
    month date NOT NULL,
    objects_sold bigint NOT NULL,
    area_sold numeric(28, 2) NOT NULL,
    revenue numeric(28, 2) NOT NULL,
    cancellations bigint NOT NULL,
    UNIQUE NULLS NOT DISTINCT (project_id, month, currency_id)
) WITH (fillfactor = 70);

-- A sale takes the last price known. While an object has none, this column holds the one before.
ALTER TABLE chessboard.property_objects ADD dropped_price numeric(17, 2);
ALTER TABLE sync.pin_changes ADD old_dropped_price numeric(17, 2);

CREATE FUNCTION sync.keep_dropped_price() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.dropped_price := CASE WHEN coalesce(NEW.local_price, OLD.talent_price) IS NULL
                              THEN coalesce(OLD.price, OLD.dropped_price) END;
    RETURN NEW;
END $$;

CREATE TRIGGER zz_keep_dropped_price BEFORE UPDATE ON chessboard.property_objects FOR EACH ROW
    WHEN (NEW.local_price IS DISTINCT FROM OLD.local_price) EXECUTE FUNCTION sync.keep_dropped_price();

CREATE OR REPLACE FUNCTION sync.record_pin_change() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO sync.pin_changes (object_id, seen_version, pin_status, local_price, old_pin_status, old_local_price,
                                  old_uses_local_price, old_dropped_price, changed_at, correlation_id)
    VALUES (OLD.id, OLD.replica_version, NEW.pin_status, NEW.local_price, OLD.pin_status, OLD.local_price,
            OLD.uses_local_price, OLD.dropped_price, clock_timestamp(),
            left(nullif(current_setting('talent_sync.correlation_id', true), ''), 1000));
    NOTIFY talent_sync;
    RETURN NULL;
END $$;

-- The backlog of an overtaken object is rewritten often and is soon gone, so compressing it would not pay.
ALTER TABLE sync.backlogs SET (toast_tuple_target = 8000);
