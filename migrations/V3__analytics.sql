CREATE SCHEMA analytics;

CREATE TABLE analytics.project_aggregates (
    project_id uuid PRIMARY KEY,
    objects_total bigint NOT NULL,
    objects_free bigint NOT NULL,
    objects_reserved bigint NOT NULL,
    objects_booked bigint NOT NULL,
    objects_sold bigint NOT NULL,
    objects_hidden bigint NOT NULL,
    min_price numeric(17, 2),
    max_price numeric(17, 2),
    min_area numeric(17, 2),
    max_area numeric(17, 2),
    avg_price_per_m2 numeric(19, 2),
    sell_through numeric(5, 4)
) WITH (fillfactor = 50);
