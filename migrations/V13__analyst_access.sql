-- Names beside ids. Every join is a left join on a key, so Postgres drops those that a query does not read.
-- The views read the replica with their owner's rights, and an analyst needs none outside this schema.
CREATE VIEW analytics.projects AS
SELECT p.name AS project_name, d.name AS developer_name, p.city_name, p.region_name, p.country_name, p.currency_code,
       a.*, p.developer_id, p.city_id, p.region_id, p.country_id, p.currency_id, p.tenant_id,
       p.type, p.class, p.construction_status, p.address, p.status AS project_status
FROM analytics.project_aggregates a
LEFT JOIN chessboard.projects p ON p.id = a.project_id
LEFT JOIN chessboard.developers d ON d.id = p.developer_id;

DO $$
DECLARE
    name text;
    own_columns text;
    sources text;
    -- Of the project p and its developer d.
    whereabouts CONSTANT text :=
        'p.name AS project_name, d.name AS developer_name, p.city_name, p.region_name, p.developer_id, p.city_id, p.region_id';
BEGIN
    FOR name, own_columns, sources IN VALUES
        ('project_rooms', 'p.currency_code, p.currency_id, a.*',
         'analytics.project_room_aggregates a LEFT JOIN chessboard.projects p ON p.id = a.project_id'),
        ('buildings', 'p.currency_code, p.currency_id, b.project_id, b.name AS building_name, a.*,
                       b.floors, b.construction_status, b.completion_date',
         'analytics.building_aggregates a LEFT JOIN chessboard.buildings b ON b.id = a.building_id
          LEFT JOIN chessboard.projects p ON p.id = b.project_id'),
        ('flats', 'p.currency_code, o.currency_id, o.project_id, b.name AS building_name, o.building_id,
                   o.id AS property_object_id, o.number, o.floor, o.section, o.rooms, o.total_area, o.living_area,
                   o.status, o.status_source, o.price,
                   round(o.price::numeric(40, 20) / nullif(o.total_area, 0), 2)::numeric(19, 2) AS price_per_m2',
         'chessboard.property_objects o LEFT JOIN chessboard.buildings b ON b.id = o.building_id
          LEFT JOIN chessboard.projects p ON p.id = o.project_id'),
        ('flat_prices', 'p.currency_code, o.currency_id, o.project_id, b.name AS building_name, o.building_id,
                         o.number, o.rooms, o.total_area, o.status, o.price AS current_price, h.*',
         'analytics.price_history h LEFT JOIN chessboard.property_objects o ON o.id = h.property_object_id
          LEFT JOIN chessboard.buildings b ON b.id = o.building_id LEFT JOIN chessboard.projects p ON p.id = o.project_id'),
        ('flat_sales', 'c.iso_code AS currency_code, o.number, o.rooms, s.*',
         'analytics.sales s LEFT JOIN chessboard.property_objects o ON o.id = s.property_object_id
          LEFT JOIN handbook.currencies c ON c.id = s.currency_id LEFT JOIN chessboard.projects p ON p.id = s.project_id'),
        ('monthly_sales', 'c.iso_code AS currency_code, a.*',
         'analytics.project_sales_monthly a LEFT JOIN handbook.currencies c ON c.id = a.currency_id
          LEFT JOIN chessboard.projects p ON p.id = a.project_id')
    LOOP
        EXECUTE format('CREATE VIEW analytics.%I AS SELECT %s, %s FROM %s
                        LEFT JOIN chessboard.developers d ON d.id = p.developer_id', name, whereabouts, own_columns, sources);
    END LOOP;
END $$;

CREATE VIEW analytics.developers AS
SELECT d.name AS developer_name, c.iso_code AS currency_code, a.*, d.tenant_id
FROM analytics.developer_aggregates a
LEFT JOIN chessboard.developers d ON d.id = a.developer_id
LEFT JOIN handbook.currencies c ON c.id = a.currency_id;

CREATE VIEW analytics.city_developers AS
SELECT t.name AS city_name, r.name AS region_name, d.name AS developer_name, c.iso_code AS currency_code, a.*, t.region_id
FROM analytics.city_developer_aggregates a
LEFT JOIN handbook.cities t ON t.id = a.city_id
LEFT JOIN handbook.regions r ON r.id = t.region_id
LEFT JOIN chessboard.developers d ON d.id = a.developer_id
LEFT JOIN handbook.currencies c ON c.id = a.currency_id;

CREATE VIEW analytics.cities AS
SELECT t.name AS city_name, r.name AS region_name, n.name AS country_name, c.iso_code AS currency_code, a.*,
       t.region_id, t.country_id
FROM analytics.city_aggregates a
LEFT JOIN handbook.cities t ON t.id = a.city_id
LEFT JOIN handbook.regions r ON r.id = t.region_id
LEFT JOIN handbook.countries n ON n.id = t.country_id
LEFT JOIN handbook.currencies c ON c.id = a.currency_id;

CREATE VIEW analytics.regions AS
SELECT r.name AS region_name, n.name AS country_name, c.iso_code AS currency_code, a.*, r.country_id
FROM analytics.region_aggregates a
LEFT JOIN handbook.regions r ON r.id = a.region_id
LEFT JOIN handbook.countries n ON n.id = r.country_id
LEFT JOIN handbook.currencies c ON c.id = a.currency_id;

-- The rebuild fills in dropped_price from the log. PIN may have dropped a price that is not logged yet.
SET LOCAL talent_sync.writer = on;
UPDATE chessboard.property_objects o SET dropped_price = c.old_local_price
FROM (SELECT DISTINCT ON (object_id) object_id, old_local_price FROM sync.pin_changes
      WHERE old_uses_local_price ORDER BY object_id, id DESC) c
WHERE o.id = c.object_id AND o.price IS NULL;
RESET talent_sync.writer;

-- Finds recent cuts. It holds no first price, so a first load adds next to nothing to it.
CREATE INDEX price_cuts ON analytics.price_history (occurred_at) WHERE price < old_price;

-- A role belongs to the whole server, and a dump that names one cannot be restored without it. So no
-- migration makes one: an administrator calls this. The default name keeps databases' readers apart.
CREATE FUNCTION sync.grant_analytics(reader text DEFAULT current_database() || '_analyst') RETURNS text
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF reader <> reader::name::text THEN
        RAISE 'the role name % is too long for Postgres', reader
            USING ERRCODE = 'name_too_long', HINT = 'Pass a shorter one.';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = reader) THEN
        EXECUTE format('CREATE ROLE %I', reader);
    END IF;
    EXECUTE format('GRANT USAGE ON SCHEMA analytics TO %1$I;
                    GRANT SELECT ON ALL TABLES IN SCHEMA analytics TO %1$I;
                    ALTER DEFAULT PRIVILEGES FOR ROLE %2$s IN SCHEMA analytics GRANT SELECT ON TABLES TO %1$I',
                   reader, (SELECT nspowner::regrole FROM pg_namespace WHERE nspname = 'analytics'));
    RETURN reader;
END $$;
REVOKE ALL ON FUNCTION sync.grant_analytics FROM PUBLIC;
COMMENT ON FUNCTION sync.grant_analytics IS
    'Lets a role read schema analytics of this database and nothing else, and creates the role if there is none.';

COMMENT ON SCHEMA analytics IS 'Stock, prices and sales, exact as of the commit that freshness names.';

-- A view that adds names to a table is described as that table is.
DO $$
DECLARE
    relation text;
    named text;
    meaning text;
BEGIN
    FOR relation, named, meaning IN VALUES
        ('project_aggregates', 'projects', 'Stock and prices now. A row for every project, with zeros if it is empty.'),
        ('project_room_aggregates', 'project_rooms', 'Stock and prices now, for each project and number of rooms that has objects.'),
        ('building_aggregates', 'buildings', 'Stock and prices now, for each building that has objects.'),
        ('developer_aggregates', 'developers', 'Stock and prices now, for each developer and currency that has objects.'),
        ('city_developer_aggregates', 'city_developers', 'Stock and prices now, for each city, developer and currency that has objects.'),
        ('city_aggregates', 'cities', 'Stock and prices now, for each city and currency that has objects. A project with no city is in none.'),
        ('region_aggregates', 'regions', 'Stock and prices now, for each region and currency that has objects. A project with no region is in none.'),
        ('price_history', 'flat_prices', 'The first price of each object, and every change of it.'),
        ('sales', 'flat_sales', 'A row each time an object becomes or stops being Sold, frozen as of then. One that came already Sold has no row for that sale.'),
        ('project_sales_monthly', 'monthly_sales', 'Sales less cancellations, for each project, currency and month that has either.')
    LOOP
        EXECUTE format('COMMENT ON TABLE analytics.%I IS %L', relation, meaning);
        EXECUTE format('COMMENT ON VIEW analytics.%I IS %L', named,
                       format('%s This is %s with names and attributes as they are now.', meaning, relation));
    END LOOP;
END $$;
COMMENT ON VIEW analytics.flats IS 'Every object as it is now, with the names of its building, project, developer and place.';
COMMENT ON VIEW analytics.freshness IS 'One row, which tells how current this schema is.';

-- A column means the same wherever it appears, except in the relations that a line names.
DO $$
DECLARE
    statement text;
    of_prices CONSTANT text[] := '{price_history, flat_prices}';
    of_sales CONSTANT text[] := '{sales, flat_sales}';
    of_months CONSTANT text[] := '{project_sales_monthly, monthly_sales}';
BEGIN
    FOR statement IN
        SELECT DISTINCT ON (relname, attname) format('COMMENT ON COLUMN analytics.%I.%I IS %L', relname, attname, meaning)
        FROM (VALUES
            ('objects_total', 'Objects of any status, Hidden included.', null::text[]),
            ('objects_free', 'Objects that are on sale.', null),
            ('objects_reserved', 'Objects that PIN has Reserved for a buyer.', null),
            ('objects_booked', 'Objects that PIN has Booked for a buyer.', null),
            ('objects_sold', 'Objects that are Sold now, whether or not the date of the sale is known.', null),
            ('objects_hidden', 'Objects that Talent has withdrawn from sale.', null),
            ('min_price', 'The lowest price of a Free object.', null),
            ('max_price', 'The highest price of a Free object.', null),
            ('min_area', 'The smallest total area of a Free object, in square metres.', null),
            ('max_area', 'The largest total area of a Free object, in square metres.', null),
            ('avg_price_per_m2', 'Sum of price / sum of total area, over Free objects with a price and an area above 0. Do not average it over rows.', null),
            ('median_price_per_m2', 'The lower middle value of price / total area, over Free objects with a price and an area above 0.', null),
            ('sell_through', 'objects_sold / (objects_total - objects_hidden), from 0 to 1. Null when that is 0/0.', null),

            ('property_object_id', 'Talent''s id of the object.', null),
            ('building_id', 'Talent''s id of the building.', null),
            ('project_id', 'Talent''s id of the project.', null),
            ('project_id', 'Talent''s id of the project that the object was in at the time.', of_sales || of_months),
            ('developer_id', 'Talent''s id of the developer.', null),
            ('tenant_id', 'The tenant of the developer.', null),
            ('city_id', 'The id of the city in the handbook.', null),
            ('region_id', 'The id of the region in the handbook.', null),
            ('country_id', 'The id of the country in the handbook.', null),
            ('currency_id', 'The currency of the money in this row; null if the project names none. Group by it before adding money up.', null),
            ('currency_id', 'The currency that the project has now. An earlier price may have been in another.', '{flat_prices}'),
            ('building_name', 'The name of the building.', null),
            ('project_name', 'The name of the project. Two projects may share one.', null),
            ('developer_name', 'The name of the developer. Two developers may share one.', null),
            ('city_name', 'The name of the city; null until the handbook has it.', null),
            ('region_name', 'The name of the region; null until the handbook has it.', null),
            ('country_name', 'The name of the country; null until the handbook has it.', null),
            ('currency_code', 'The ISO code of currency_id; null until the handbook has it.', null),

            ('type', 'ResidentialComplex, ApartmentComplex, CottageVillage or BusinessCenter.', null),
            ('class', 'Economy, Comfort, Business, Premium or Elite.', null),
            ('construction_status', 'Planned, UnderConstruction, Completed or Suspended.', null),
            ('address', 'The address of the project.', null),
            ('project_status', 'PIN''s status of the project, which starts as Draft. No measure depends on it.', null),
            ('floors', 'How many floors the building has.', null),
            ('completion_date', 'When the building is, or was, to be completed.', null),
            ('number', 'The number of the flat, as text.', null),
            ('floor', 'The floor, which may be 0 or negative.', null),
            ('section', 'The section of the building, as text.', null),
            ('rooms', 'The number of rooms: 0 is a studio, and null is unknown.', null),
            ('total_area', 'The total area of the object now, in square metres.', null),
            ('living_area', 'The living area of the object now, in square metres.', null),
            ('status', 'The status now: Free, Reserved, Booked, Sold or Hidden.', null),
            ('status_source', 'Who set the status: TalentSync or Crm.', null),
            ('price', 'The price now, Talent''s or PIN''s; null if there is none.', null),
            ('price_per_m2', 'price / total_area; null without a price or an area above 0.', null),
            ('current_price', 'The price that the object has now.', null),

            ('occurred_at', 'The occurredAt of Talent''s event, or the time of PIN''s write.', null),
            ('price', 'The price from then on; null if it was dropped.', of_prices),
            ('old_price', 'The price until then; null if there was none.', null),
            ('source', 'Who changed the price: TalentSync or Crm.', of_prices),
            ('replica_version', 'The highest version of the object that had been accepted from Talent by then.', null),
            ('units', '1 for a sale, and -1 for a cancellation.', null),
            ('price', 'The last price known at the time. It is positive for a cancellation too: multiply by units.', of_sales),
            ('area', 'The total area at the time, in square metres. Multiply by units.', null),
            ('source', 'Whose sale began or ended: TalentSync or Crm.', of_sales),
            ('month', 'The first day of the month, in UTC.', null),
            ('objects_sold', 'Sales less cancellations in the month. It may be negative.', of_months),
            ('area_sold', 'Square metres sold less those cancelled. An unknown area counts as 0.', null),
            ('revenue', 'The prices of sales less those of cancellations. An unknown price counts as 0.', null),
            ('cancellations', 'Sales that were cancelled in the month.', null),

            ('committed_at', 'When the job last committed.', null),
            ('newest_event_at', 'The newest occurredAt of any event on the chessboard.', null),
            ('caught_up', 'Whether every partition, history included, was committed to its end as of checked_at.', null),
            ('checked_at', 'When the job last looked at Kafka. It stands still while no job runs.', null)
        ) meanings (name, meaning, relations)
        JOIN pg_attribute ON attname = name
        JOIN pg_class c ON c.oid = attrelid AND relnamespace = 'analytics'::regnamespace AND relkind IN ('r', 'v')
        WHERE relations IS NULL OR relname = ANY (relations)
        ORDER BY relname, attname, relations NULLS LAST
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
