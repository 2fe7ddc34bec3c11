-- The job in Flink SQL. Ids, times, arrays and JSON go to Postgres as text, which it reads by the column's type.

CREATE TEMPORARY SYSTEM FUNCTION NEWEST AS 'Newest';

-- Talent's topics

CREATE TABLE talent (eventId STRING, occurredAt STRING, correlationId STRING) WITH (
    'connector' = 'kafka', 'properties.bootstrap.servers' = '${peer.brokers}', 'scan.startup.mode' = 'earliest-offset',
    'properties.group.id' = '${peer.prefix}flink', 'properties.max.poll.records' = '5000', 'format' = 'json');

CREATE TABLE talent_developers (payload ROW<
    id STRING, version BIGINT, name STRING, tenantId STRING, inn STRING, website STRING>
) WITH ('topic' = '${peer.prefix}talent.chessboard.developers.v1') LIKE talent;

CREATE TABLE talent_projects (payload ROW<
    id STRING, version BIGINT, developerId STRING, name STRING, `type` STRING, `class` STRING,
    constructionStatus STRING, address STRING, countryId INT, cityId BIGINT, currencyId INT>
) WITH ('topic' = '${peer.prefix}talent.chessboard.projects.v1') LIKE talent;

CREATE TABLE talent_buildings (payload ROW<
    id STRING, version BIGINT, projectId STRING, name STRING, floors INT, constructionStatus STRING,
    completionDate STRING>
) WITH ('topic' = '${peer.prefix}talent.chessboard.buildings.v1') LIKE talent;

CREATE TABLE talent_layout_groups (payload ROW<
    id STRING, version BIGINT, projectId STRING, name STRING>
) WITH ('topic' = '${peer.prefix}talent.chessboard.layout-groups.v1') LIKE talent;

CREATE TABLE talent_layouts (payload ROW<
    id STRING, version BIGINT, layoutGroupId STRING, name STRING, rooms INT, square DECIMAL(17, 2),
    livingSquare DECIMAL(17, 2), `schemas` ARRAY<ROW<kind STRING, url STRING>>>
) WITH ('topic' = '${peer.prefix}talent.chessboard.layouts.v1') LIKE talent;

CREATE TABLE talent_property_objects (payload ROW<
    id STRING, version BIGINT, buildingId STRING, status STRING, `number` STRING, `floor` INT, `section` STRING,
    rooms INT, price DECIMAL(17, 2), windowViews ARRAY<STRING>, capacity INT,
    layout ROW<id STRING, square DECIMAL(17, 2), livingSquare DECIMAL(17, 2)>>
) WITH ('topic' = '${peer.prefix}talent.chessboard.property-objects.v1') LIKE talent;

-- Versions, and the final sale

-- Flink names these fields EXPR$0 to EXPR$3.
SET 'peer.event' = 'ROW(eventId, occurredAt, correlationId, payload)';

CREATE VIEW newest_developers AS
SELECT id, t.n.version AS version, t.n.event.EXPR$0 AS event_id, t.n.event.EXPR$1 AS occurred_at,
    t.n.event.EXPR$2 AS correlation_id, t.n.event.EXPR$3 AS p
FROM (SELECT t.payload.id AS id, NEWEST(${peer.event}, t.payload.version, FALSE) AS n
      FROM talent_developers t GROUP BY t.payload.id) t;

CREATE VIEW newest_projects AS
SELECT id, t.n.version AS version, t.n.event.EXPR$0 AS event_id, t.n.event.EXPR$1 AS occurred_at,
    t.n.event.EXPR$2 AS correlation_id, t.n.event.EXPR$3 AS p
FROM (SELECT t.payload.id AS id, NEWEST(${peer.event}, t.payload.version, FALSE) AS n
      FROM talent_projects t GROUP BY t.payload.id) t;

CREATE VIEW newest_buildings AS
SELECT id, t.n.version AS version, t.n.event.EXPR$0 AS event_id, t.n.event.EXPR$1 AS occurred_at,
    t.n.event.EXPR$2 AS correlation_id, t.n.event.EXPR$3 AS p
FROM (SELECT t.payload.id AS id, NEWEST(${peer.event}, t.payload.version, FALSE) AS n
      FROM talent_buildings t GROUP BY t.payload.id) t;

CREATE VIEW newest_layout_groups AS
SELECT id, t.n.version AS version, t.n.event.EXPR$0 AS event_id, t.n.event.EXPR$1 AS occurred_at,
    t.n.event.EXPR$2 AS correlation_id, t.n.event.EXPR$3 AS p
FROM (SELECT t.payload.id AS id, NEWEST(${peer.event}, t.payload.version, FALSE) AS n
      FROM talent_layout_groups t GROUP BY t.payload.id) t;

CREATE VIEW newest_layouts AS
SELECT id, t.n.version AS version, t.n.event.EXPR$0 AS event_id, t.n.event.EXPR$1 AS occurred_at,
    t.n.event.EXPR$2 AS correlation_id, t.n.event.EXPR$3 AS p
FROM (SELECT t.payload.id AS id, NEWEST(${peer.event}, t.payload.version, FALSE) AS n
      FROM talent_layouts t GROUP BY t.payload.id) t;

CREATE VIEW newest_property_objects AS
SELECT id, t.n.version AS version, t.n.event.EXPR$0 AS event_id, t.n.event.EXPR$1 AS occurred_at,
    t.n.event.EXPR$2 AS correlation_id, t.n.event.EXPR$3 AS p, t.n.is_sold AS is_sold
FROM (SELECT t.payload.id AS id, NEWEST(${peer.event}, t.payload.version, LOWER(t.payload.status) = 'sold') AS n
      FROM talent_property_objects t GROUP BY t.payload.id) t;

-- Joins. A child waits in its join until the parent comes. Parents are joined first, as they are few.

CREATE VIEW developers AS SELECT
    e.id, e.version, e.event_id, e.occurred_at, e.correlation_id, COALESCE(e.p.tenantId, e.id) AS tenant_id,
    e.p.name, e.p.inn, e.p.website
FROM newest_developers e;

CREATE VIEW projects AS SELECT
    e.id, e.version, e.event_id, e.occurred_at, e.correlation_id, d.tenant_id, e.p.developerId AS developer_id,
    e.p.name, e.p.`type`, e.p.`class`, e.p.constructionStatus AS construction_status, e.p.address,
    e.p.cityId AS city_id, e.p.currencyId AS currency_id, COALESCE(e.p.countryId, 1) AS country_id
FROM newest_projects e JOIN developers d ON d.id = e.p.developerId;

CREATE VIEW buildings AS SELECT
    e.id, e.version, e.event_id, e.occurred_at, e.correlation_id, j.tenant_id, e.p.projectId AS project_id, e.p.name,
    e.p.floors, e.p.constructionStatus AS construction_status, e.p.completionDate AS completion_date, j.currency_id
FROM newest_buildings e JOIN projects j ON j.id = e.p.projectId;

CREATE VIEW layout_groups AS SELECT
    e.id, e.version, e.event_id, e.occurred_at, e.correlation_id, j.tenant_id, e.p.projectId AS project_id, e.p.name
FROM newest_layout_groups e JOIN projects j ON j.id = e.p.projectId;

CREATE VIEW layouts AS SELECT
    e.id, e.version, e.event_id, e.occurred_at, e.correlation_id, g.tenant_id, g.project_id,
    e.p.layoutGroupId AS layout_group_id, e.p.name, e.p.rooms, e.p.square, e.p.livingSquare AS living_square,
    e.p.`schemas`
FROM newest_layouts e JOIN layout_groups g ON g.id = e.p.layoutGroupId;

CREATE VIEW flats AS SELECT
    e.id, e.version, e.event_id, e.occurred_at, e.correlation_id, e.p.buildingId AS building_id,
    e.p.`number`, e.p.`floor`, e.p.`section`, e.p.rooms, e.p.capacity, e.p.windowViews AS window_views,
    COALESCE(e.p.layout.id, '') AS layout_key, e.p.layout.square AS total_area, e.p.layout.livingSquare AS living_area,
    CAST(CASE WHEN is_sold THEN 'Sold' WHEN LOWER(e.p.status) IN ('available', 'free') THEN 'Free' ELSE 'Hidden' END
        AS STRING) AS talent_status,
    NULLIF(e.p.price, 0) AS talent_price
FROM newest_property_objects e;

-- The empty key admits objects that name no layout, and keeps the join an inner one.
CREATE VIEW property_objects AS
SELECT f.*, NULLIF(f.layout_key, '') AS layout_id, b.tenant_id, b.project_id, b.currency_id
FROM flats f
JOIN (SELECT id FROM layouts UNION SELECT '') l ON l.id = f.layout_key
JOIN buildings b ON b.id = f.building_id;

-- Rows in Postgres

SET 'peer.jdbc' = '''connector'' = ''jdbc'', ''sink.buffer-flush.max-rows'' = ''${peer.flush-rows}'',
    ''sink.buffer-flush.interval'' = ''${peer.flush-interval}'',
    ''url'' = ''${peer.url}&reWriteBatchedInserts=true&stringtype=unspecified&options=-c%20talent_sync.writer%3Don''';

CREATE TABLE replica (
    id STRING, external_talent_id STRING, sync_source STRING, created_by_user_id STRING, replica_version BIGINT,
    last_synced_at STRING, PRIMARY KEY (id) NOT ENFORCED
) WITH (${peer.jdbc});
SET 'peer.replica' = 'id, id, ''TalentChessboard'', ''system-talent-sync'', version, occurred_at';

CREATE TABLE stored_developers (
    tenant_id STRING, name STRING, inn STRING, website STRING
) WITH ('table-name' = 'chessboard.developers') LIKE replica;
INSERT INTO stored_developers SELECT
    ${peer.replica}, tenant_id, name, inn, website
FROM developers;

CREATE TABLE stored_projects (
    tenant_id STRING, developer_id STRING, name STRING, `type` STRING, `class` STRING, construction_status STRING,
    address STRING, city_id BIGINT, currency_id INT, country_id INT
) WITH ('table-name' = 'chessboard.projects') LIKE replica;
INSERT INTO stored_projects SELECT
    ${peer.replica}, tenant_id, developer_id, name, `type`, `class`, construction_status, address, city_id,
    currency_id, country_id
FROM projects;

CREATE TABLE stored_buildings (
    tenant_id STRING, project_id STRING, name STRING, floors INT, construction_status STRING, completion_date STRING
) WITH ('table-name' = 'chessboard.buildings') LIKE replica;
INSERT INTO stored_buildings SELECT
    ${peer.replica}, tenant_id, project_id, name, floors, construction_status, completion_date
FROM buildings;

CREATE TABLE stored_layout_groups (
    tenant_id STRING, project_id STRING, name STRING
) WITH ('table-name' = 'chessboard.layout_groups') LIKE replica;
INSERT INTO stored_layout_groups SELECT
    ${peer.replica}, tenant_id, project_id, name
FROM layout_groups;

CREATE TABLE stored_layouts (
    tenant_id STRING, project_id STRING, layout_group_id STRING, name STRING, rooms INT, square DECIMAL(17, 2),
    living_square DECIMAL(17, 2), `schemas` STRING
) WITH ('table-name' = 'chessboard.layouts') LIKE replica;
INSERT INTO stored_layouts SELECT
    ${peer.replica}, tenant_id, project_id, layout_group_id, name, rooms, square, living_square,
    COALESCE(JSON_STRING(`schemas`), '[]')
FROM layouts;

CREATE TABLE stored_property_objects (
    tenant_id STRING, project_id STRING, currency_id INT, building_id STRING, `number` STRING, `floor` INT,
    `section` STRING, rooms INT, capacity INT, window_views STRING, layout_id STRING, total_area DECIMAL(17, 2),
    living_area DECIMAL(17, 2), talent_status STRING, talent_price DECIMAL(17, 2), uses_local_price BOOLEAN
) WITH ('table-name' = 'chessboard.property_objects') LIKE replica;
INSERT INTO stored_property_objects SELECT
    ${peer.replica}, tenant_id, project_id, currency_id, building_id, `number`, `floor`, `section`, rooms, capacity,
    '{' || COALESCE(ARRAY_JOIN(window_views, ','), '') || '}', layout_id, total_area, living_area, talent_status,
    talent_price, FALSE
FROM property_objects;

-- Upserted events. A join turns each update into a retraction and a row; the buffer spares Kafka the tombstone.

CREATE TABLE pin (
    id STRING, eventId STRING, occurredAt STRING, correlationId STRING, contractVersion INT,
    PRIMARY KEY (id) NOT ENFORCED
) WITH (
    'connector' = 'upsert-kafka', 'properties.bootstrap.servers' = '${peer.brokers}',
    'key.format' = 'raw', 'value.format' = 'json', 'value.fields-include' = 'EXCEPT_KEY',
    'value.json.encode.decimal-as-plain-number' = 'true', 'sink.delivery-guarantee' = 'at-least-once',
    'properties.compression.type' = 'lz4', 'properties.linger.ms' = '${peer.linger-ms}',
    'properties.batch.size' = '262144', 'sink.buffer-flush.max-rows' = '${peer.flush-rows}',
    'sink.buffer-flush.interval' = '${peer.flush-interval}');

CREATE TABLE upserted_developers (payload ROW<
    id STRING, replicaVersion BIGINT, lastSyncedAt STRING, tenantId STRING, name STRING, inn STRING, website STRING>
) WITH ('topic' = '${peer.prefix}pin.chessboard.developer-upserted.v1') LIKE pin;
INSERT INTO upserted_developers SELECT id, event_id, occurred_at, correlation_id, 1, ROW(
    id, version, occurred_at, tenant_id, name, inn, website
) FROM developers;

CREATE TABLE upserted_projects (payload ROW<
    id STRING, replicaVersion BIGINT, lastSyncedAt STRING, tenantId STRING, developerId STRING, name STRING,
    `type` STRING, `class` STRING, constructionStatus STRING, address STRING, cityId BIGINT, currencyId INT,
    countryId INT>
) WITH ('topic' = '${peer.prefix}pin.chessboard.project-upserted.v1') LIKE pin;
INSERT INTO upserted_projects SELECT id, event_id, occurred_at, correlation_id, 1, ROW(
    id, version, occurred_at, tenant_id, developer_id, name, `type`, `class`, construction_status, address, city_id,
    currency_id, country_id
) FROM projects;

CREATE TABLE upserted_buildings (payload ROW<
    id STRING, replicaVersion BIGINT, lastSyncedAt STRING, tenantId STRING, projectId STRING, name STRING,
    floors INT, constructionStatus STRING, completionDate STRING>
) WITH ('topic' = '${peer.prefix}pin.chessboard.building-upserted.v1') LIKE pin;
INSERT INTO upserted_buildings SELECT id, event_id, occurred_at, correlation_id, 1, ROW(
    id, version, occurred_at, tenant_id, project_id, name, floors, construction_status, completion_date
) FROM buildings;

CREATE TABLE upserted_layout_groups (payload ROW<
    id STRING, replicaVersion BIGINT, lastSyncedAt STRING, tenantId STRING, projectId STRING, name STRING>
) WITH ('topic' = '${peer.prefix}pin.chessboard.layout-group-upserted.v1') LIKE pin;
INSERT INTO upserted_layout_groups SELECT id, event_id, occurred_at, correlation_id, 1, ROW(
    id, version, occurred_at, tenant_id, project_id, name
) FROM layout_groups;

CREATE TABLE upserted_layouts (payload ROW<
    id STRING, replicaVersion BIGINT, lastSyncedAt STRING, tenantId STRING, projectId STRING, layoutGroupId STRING,
    name STRING, rooms INT, square DECIMAL(17, 2), livingSquare DECIMAL(17, 2),
    `schemas` ARRAY<ROW<kind STRING, url STRING>>>
) WITH ('topic' = '${peer.prefix}pin.chessboard.layout-upserted.v1') LIKE pin;
INSERT INTO upserted_layouts SELECT id, event_id, occurred_at, correlation_id, 1, ROW(
    id, version, occurred_at, tenant_id, project_id, layout_group_id, name, rooms, square, living_square, `schemas`
) FROM layouts;

CREATE TABLE upserted_property_objects (payload ROW<
    id STRING, replicaVersion BIGINT, lastSyncedAt STRING, tenantId STRING, projectId STRING, currencyId INT,
    buildingId STRING, `number` STRING, `floor` INT, `section` STRING, rooms INT, capacity INT,
    windowViews ARRAY<STRING>, layoutId STRING, totalArea DECIMAL(17, 2), livingArea DECIMAL(17, 2),
    talentStatus STRING, talentPrice DECIMAL(17, 2), status STRING, price DECIMAL(17, 2)>
) WITH ('topic' = '${peer.prefix}pin.chessboard.property-object-upserted.v1') LIKE pin;
INSERT INTO upserted_property_objects SELECT id, event_id, occurred_at, correlation_id, 1, ROW(
    id, version, occurred_at, tenant_id, project_id, currency_id, building_id, `number`, `floor`, `section`, rooms,
    capacity, window_views, layout_id, total_area, living_area, talent_status, talent_price, talent_status,
    talent_price
) FROM property_objects;

-- Project aggregates. They are in hundredths: integer sums are faster than wide decimals, whose
-- quotients Flink would round twice. Each project adds one empty row, so that it shows with zeros.

CREATE VIEW stock AS
SELECT project_id, talent_status AS status,
    CASE WHEN talent_status = 'Free' THEN CAST(talent_price * 100 AS BIGINT) END AS price,
    CASE WHEN talent_status = 'Free' THEN CAST(total_area * 100 AS BIGINT) END AS area
FROM property_objects
UNION ALL SELECT id, CAST(NULL AS STRING), CAST(NULL AS BIGINT), CAST(NULL AS BIGINT) FROM projects;

CREATE TABLE project_aggregates (
    project_id STRING, objects_total BIGINT, objects_free BIGINT, objects_reserved BIGINT, objects_booked BIGINT,
    objects_sold BIGINT, objects_hidden BIGINT, min_price DECIMAL(17, 2), max_price DECIMAL(17, 2),
    min_area DECIMAL(17, 2), max_area DECIMAL(17, 2), avg_price_per_m2 DECIMAL(19, 2), sell_through DECIMAL(5, 4),
    PRIMARY KEY (project_id) NOT ENFORCED
) WITH ('table-name' = 'analytics.project_aggregates', ${peer.jdbc});
INSERT INTO project_aggregates
SELECT project_id, unsold + sold + hidden, unsold, 0, 0, sold, hidden,
    min_price * 0.01, max_price * 0.01, min_area * 0.01, max_area * 0.01,
    (200 * price_sum + area_sum) / NULLIF(2 * area_sum, 0) * 0.01,
    (20000 * sold + unsold + sold) / NULLIF(2 * (unsold + sold), 0) * 0.0001
FROM (
    SELECT project_id, COUNT(*) FILTER (WHERE status = 'Free') AS unsold,
        COUNT(*) FILTER (WHERE status = 'Sold') AS sold, COUNT(*) FILTER (WHERE status = 'Hidden') AS hidden,
        MIN(price) AS min_price, MAX(price) AS max_price, MIN(area) AS min_area, MAX(area) AS max_area,
        SUM(price) FILTER (WHERE price > 0 AND area > 0) AS price_sum,
        SUM(area) FILTER (WHERE price > 0 AND area > 0) AS area_sum
    FROM stock GROUP BY project_id);
