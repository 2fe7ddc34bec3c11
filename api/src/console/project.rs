//! A project, its prices over time, and one of its flats. None reads all of a large project's objects.

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use uuid::Uuid;

use super::{MEASURES, answer, currency, list};

const FLATS_ON_A_PAGE: u32 = 2_000;
const MAX_FLAT_CHANGES: u32 = 500;

/// Of the object named `o`.
const FLAT: &str = "o.id, o.number, o.floor, o.section, o.rooms, o.status, o.price::text, o.total_area::text AS area";

/// With one page of one building's flats: those of `building_id`, or else of the first that has any.
pub async fn read(session: &Session, id: Uuid, building_id: Option<Uuid>, page: u32) -> Result<Option<String>> {
    // The length comes first so that building 2 is before building 10.
    let buildings = r#"SELECT b.id, b.name, b.construction_status AS "constructionStatus", b.completion_date AS "completionDate",
                              coalesce(a.objects_total, 0) AS total, coalesce(a.objects_free, 0) AS free
                       FROM chessboard.buildings b LEFT JOIN analytics.building_aggregates a ON a.building_id = b.id
                       WHERE b.project_id = $1 ORDER BY length(b.name), b.name, b.id"#;
    let rooms =
        format!("SELECT rooms, {MEASURES} FROM analytics.project_room_aggregates a WHERE project_id = $1 ORDER BY 1");
    let sales = format!(
        "SELECT month, {}, objects_sold AS sold, area_sold::text AS area, revenue::text, cancellations
         FROM analytics.project_sales_monthly m WHERE project_id = $1 ORDER BY 1, 2",
        currency("m.currency_id")
    );
    let flats = format!(
        "SELECT {FLAT} FROM chessboard.property_objects o WHERE o.project_id = $1 AND o.building_id = shown.id
         ORDER BY length(o.section), o.section, o.floor, o.id LIMIT {FLATS_ON_A_PAGE} OFFSET (shown.page - 1) * {FLATS_ON_A_PAGE}"
    );
    let [rooms, sales, flats] = [rooms, sales, flats].map(|select| list(&select));
    let select = format!(
        r#"WITH buildings AS ({buildings})
           SELECT p.id, p.name, p.address, p.class, p.construction_status AS "constructionStatus", {},
                  p.region_id::text AS "regionId", p.region_name AS region, p.city_id::text AS "cityId", p.city_name AS city,
                  p.developer_id AS "developerId", d.name AS developer,
                  {MEASURES}, a.median_price_per_m2::text AS "medianPricePerM2",
                  {rooms} AS "byRooms", {sales} AS sales, {} AS buildings,
                  shown.id AS "buildingId", shown.page, shown.pages, {flats} AS flats
           FROM chessboard.projects p JOIN analytics.project_aggregates a ON a.project_id = p.id
                LEFT JOIN chessboard.developers d ON d.id = p.developer_id
                LEFT JOIN (SELECT id, pages, least($3::bigint, pages) AS page
                           FROM buildings, greatest(1, (total - 1) / {FLATS_ON_A_PAGE} + 1) pages
                           ORDER BY id IS DISTINCT FROM $2::uuid, total = 0, length(name), name, id LIMIT 1) shown ON true
           WHERE p.id = $1"#,
        currency("p.currency_id"),
        list("TABLE buildings"),
    );
    answer(session, &select, &[&id, &building_id, &i64::from(page)]).await
}

pub async fn prices(session: &Session, id: Uuid) -> Result<Option<String>> {
    answer(session, include_str!("prices.sql"), &[&id]).await
}

pub async fn flat(session: &Session, id: Uuid) -> Result<Option<String>> {
    let prices = list(&format!(
        r#"SELECT occurred_at AS at, price::text, old_price::text AS "oldPrice", source FROM analytics.price_history
           WHERE property_object_id = $1 ORDER BY occurred_at DESC, replica_version DESC LIMIT {MAX_FLAT_CHANGES}"#
    ));
    let sales = list(&format!(
        "SELECT occurred_at AS at, units, price::text, {}, source FROM analytics.sales s
         WHERE property_object_id = $1 ORDER BY occurred_at DESC LIMIT {MAX_FLAT_CHANGES}",
        currency("s.currency_id")
    ));
    let select = format!(
        r#"SELECT {FLAT}, o.living_area::text AS "livingArea", o.window_views AS views, o.status_source AS "statusSource",
                  o.hold_expires_at AS "holdExpiresAt", o.talent_price::text AS "talentPrice", {},
                  round(o.price::numeric(40, 20) / nullif(o.total_area, 0), 2)::text AS "pricePerM2",
                  (SELECT name FROM chessboard.buildings WHERE id = o.building_id) AS building,
                  {prices} AS prices, {sales} AS sales, {MAX_FLAT_CHANGES} AS "maxChanges"
           FROM chessboard.property_objects o WHERE o.id = $1"#,
        currency("o.currency_id")
    );
    answer(session, &select, &[&id]).await
}
