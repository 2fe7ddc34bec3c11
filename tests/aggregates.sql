-- The rows in which the relations of aggregates differ from a computation from scratch. There should be none.
WITH objects AS NOT MATERIALIZED (
    SELECT project_id, building_id, rooms, status,
           CASE status WHEN 'Free' THEN price END AS price, CASE status WHEN 'Free' THEN total_area END AS area
    FROM chessboard.property_objects
), parts AS (
    SELECT project_id, building_id, rooms, status, count(*) AS objects,
           min(price) AS min_price, max(price) AS max_price, min(area) AS min_area, max(area) AS max_area,
           sum(price) FILTER (WHERE area > 0) AS prices, sum(area) FILTER (WHERE area > 0 AND price > 0) AS areas
    FROM objects GROUP BY 1, 2, 3, 4
), medians AS (
    SELECT project_id, percentile_disc(0.5) WITHIN GROUP (ORDER BY round(price::numeric(40, 20) / area, 2)) AS median
    FROM objects WHERE area > 0 AND price > 0 GROUP BY 1
), levels AS (
    SELECT level, key, l.median, coalesce(sum(objects), 0) AS total,
           coalesce(sum(objects) FILTER (WHERE o.status = 'Free'), 0) AS free,
           coalesce(sum(objects) FILTER (WHERE o.status = 'Reserved'), 0) AS reserved,
           coalesce(sum(objects) FILTER (WHERE o.status = 'Booked'), 0) AS booked,
           coalesce(sum(objects) FILTER (WHERE o.status = 'Sold'), 0) AS sold,
           coalesce(sum(objects) FILTER (WHERE o.status = 'Hidden'), 0) AS hidden,
           min(min_price) AS min_price, max(max_price) AS max_price, min(min_area) AS min_area, max(max_area) AS max_area,
           round(sum(prices)::numeric(50, 20) / sum(areas), 2) AS average
    FROM chessboard.projects p LEFT JOIN parts o ON o.project_id = p.id LEFT JOIN medians m ON m.project_id = p.id,
         LATERAL (VALUES
             ('project', jsonb_build_object('project_id', p.id), m.median),
             ('project_room', jsonb_build_object('project_id', p.id, 'rooms', rooms), null),
             ('building', jsonb_build_object('building_id', building_id), null),
             ('developer', jsonb_build_object('developer_id', developer_id, 'currency_id', currency_id), null),
             ('city_developer', jsonb_build_object('city_id', city_id, 'developer_id', developer_id, 'currency_id', currency_id), null),
             ('city', jsonb_build_object('city_id', city_id, 'currency_id', currency_id), null),
             ('region', jsonb_build_object('region_id', region_id, 'currency_id', currency_id), null)
         ) l (level, key, median)
    WHERE (level = 'project' OR objects > 0) AND NOT key @> '{"city_id": null}' AND NOT key @> '{"region_id": null}'
    GROUP BY 1, 2, 3
), expected AS (
    SELECT level, key || jsonb_build_object(
               'objects_total', total, 'objects_free', free, 'objects_reserved', reserved, 'objects_booked', booked,
               'objects_sold', sold, 'objects_hidden', hidden, 'min_price', min_price, 'max_price', max_price,
               'min_area', min_area, 'max_area', max_area, 'avg_price_per_m2', average,
               'sell_through', round(sold / nullif(total - hidden, 0), 4))
           || CASE level WHEN 'project' THEN jsonb_build_object('median_price_per_m2', median) ELSE '{}' END AS row
    FROM levels
    UNION ALL
    SELECT 'month', to_jsonb(m) FROM (
        SELECT project_id, currency_id, date_trunc('month', occurred_at AT TIME ZONE 'UTC')::date AS month,
               sum(units) AS objects_sold, coalesce(sum(units * area), 0) AS area_sold,
               coalesce(sum(units * price), 0) AS revenue, count(*) FILTER (WHERE units < 0) AS cancellations
        FROM analytics.sales GROUP BY 1, 2, 3) m
), kept AS (
    SELECT 'project', to_jsonb(a) FROM analytics.project_aggregates a
    UNION ALL SELECT 'project_room', to_jsonb(a) FROM analytics.project_room_aggregates a
    UNION ALL SELECT 'building', to_jsonb(a) FROM analytics.building_aggregates a
    UNION ALL SELECT 'developer', to_jsonb(a) FROM analytics.developer_aggregates a
    UNION ALL SELECT 'city_developer', to_jsonb(a) FROM analytics.city_developer_aggregates a
    UNION ALL SELECT 'city', to_jsonb(a) FROM analytics.city_aggregates a
    UNION ALL SELECT 'region', to_jsonb(a) FROM analytics.region_aggregates a
    UNION ALL SELECT 'month', to_jsonb(a) FROM analytics.project_sales_monthly a
)
SELECT 'missing', * FROM (TABLE expected EXCEPT ALL TABLE kept) missing
UNION ALL
SELECT 'unexpected', * FROM (TABLE kept EXCEPT ALL TABLE expected) unexpected
