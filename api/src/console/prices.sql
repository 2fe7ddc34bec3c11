-- The average price of a square metre among a project's unsold flats, at the end of each UTC day that moved it.
-- Holds and withdrawals have no history, so flats that are held or hidden now are left out of every day.
-- Of a project above 2,000 objects, each building gives its share of 2,000: the lowest ids among its share of 25,000.
WITH flats AS (
    SELECT f.*
    FROM analytics.project_aggregates p
    JOIN chessboard.buildings b USING (project_id)
    JOIN analytics.building_aggregates a ON a.building_id = b.id,
    LATERAL (SELECT * FROM (SELECT id, status, total_area AS area FROM chessboard.property_objects
                            WHERE project_id = $1 AND building_id = b.id
                            LIMIT ceil(25000.0 * a.objects_total / p.objects_total)) candidates
             ORDER BY id LIMIT ceil(2000.0 * a.objects_total / p.objects_total)) f
    WHERE p.project_id = $1
), states AS (
    -- A flat that came Sold has no sale, so whether it was sold is counted back from now.
    SELECT f.id, f.area, s.*
    FROM flats f, LATERAL (
        SELECT day, sum(sum(price)) OVER so_far AS price,
               sum(sum(priced)) OVER so_far = 1
                   AND (f.status = 'Sold')::int - sum(sum(units)) OVER () + sum(sum(units)) OVER so_far < 1 AS is_offered
        FROM (SELECT occurred_at, coalesce(price, 0) - coalesce(old_price, 0) AS price,
                     num_nonnulls(price) - num_nonnulls(old_price) AS priced, 0 AS units
              FROM analytics.price_history WHERE property_object_id = f.id
              UNION ALL SELECT occurred_at, 0, 0, units FROM analytics.sales WHERE property_object_id = f.id) changes,
             least(greatest(occurred_at::date, current_date - 5 * 365), current_date) day
        GROUP BY day WINDOW so_far AS (ORDER BY day)) s
    WHERE f.area > 0 AND f.status IN ('Free', 'Sold')
), stays AS (
    SELECT *, lead(day) OVER (PARTITION BY id ORDER BY day) AS until FROM states
), days AS (
    SELECT step.day, sum(sum(sign * price)) OVER so_far AS price, sum(sum(sign * area)) OVER so_far AS area
    FROM stays, LATERAL (VALUES (day, 1), (until, -1)) step (day, sign)
    WHERE is_offered AND step.day IS NOT NULL
    GROUP BY step.day WINDOW so_far AS (ORDER BY step.day)
)
SELECT objects_total AS total, (SELECT count(*) FROM flats) AS sampled,
       array_to_json(ARRAY(SELECT point FROM (
           SELECT day, round(price::numeric(50, 20) / nullif(area, 0), 2)::text AS "pricePerM2" FROM days ORDER BY day
       ) point)) AS days
FROM analytics.project_aggregates WHERE project_id = $1
