//! One level of the market, read from the aggregates alone.

use anyhow::Result;
use talent_sync_clients::postgres::Session;
use uuid::Uuid;

use super::{MEASURES, answer, currency, list};

/// The browser searches, sorts and exports a level, so it gets all of it.
const MAX_ROWS: usize = 20_000;

/// A level, and the filters that it takes.
#[derive(Clone, Copy)]
pub enum Level {
    Regions,
    Cities { region_id: Option<i64> },
    Developers { city_id: Option<i64> },
    Projects { city_id: Option<i64>, developer_id: Option<Uuid>, has_no_region: bool },
}

pub async fn read(session: &Session, level: Level) -> Result<Option<String>> {
    let developers =
        |aggregates| format!("analytics.{aggregates} a JOIN chessboard.developers n ON n.id = a.developer_id");
    let (region_id, city_id, developer_id, columns, rows) = match level {
        Level::Regions => {
            let rows = "analytics.region_aggregates a LEFT JOIN handbook.regions n ON n.id = a.region_id";
            (None, None, None, "a.region_id::text AS id", rows.to_owned())
        }
        Level::Cities { region_id } => {
            let rows = "analytics.city_aggregates a LEFT JOIN handbook.cities n ON n.id = a.city_id
                        LEFT JOIN handbook.regions r ON r.id = n.region_id WHERE $1::bigint IS NULL OR n.region_id = $1";
            (region_id, None, None, "a.city_id::text AS id, r.name AS region", rows.to_owned())
        }
        Level::Developers { city_id: None } => (None, None, None, "n.id", developers("developer_aggregates")),
        Level::Developers { city_id } => {
            (None, city_id, None, "n.id", developers("city_developer_aggregates") + " WHERE a.city_id = $2::bigint")
        }
        Level::Projects { city_id, developer_id, has_no_region } => {
            let columns =
                r#"n.id, n.city_name AS city, d.name AS developer, a.median_price_per_m2::text AS "medianPricePerM2""#;
            let rows = format!(
                "analytics.project_aggregates a JOIN chessboard.projects n ON n.id = a.project_id
                 LEFT JOIN chessboard.developers d ON d.id = n.developer_id
                 WHERE ($2::bigint IS NULL OR n.city_id = $2) AND ($3::uuid IS NULL OR n.developer_id = $3)
                   AND (NOT {has_no_region} OR n.region_id IS NULL)"
            );
            (None, city_id, developer_id, columns, rows)
        }
    };
    let currency = currency(if matches!(level, Level::Projects { .. }) { "n.currency_id" } else { "a.currency_id" });
    let rows = list(&format!(
        "SELECT {columns}, n.name, {currency}, {MEASURES} FROM {rows} ORDER BY total DESC, id, currency LIMIT {MAX_ROWS}"
    ));
    let select = format!(
        r#"SELECT {rows} AS rows, {MAX_ROWS} AS "maxRows",
                  (SELECT count(*) FROM chessboard.projects WHERE region_id IS NULL) AS "projectsWithoutRegion",
                  r.id::text AS "regionId", r.name AS region, c.name AS city,
                  (SELECT name FROM chessboard.developers WHERE id = $3::uuid) AS developer
           FROM (SELECT) one LEFT JOIN handbook.cities c ON c.id = $2::bigint
                LEFT JOIN handbook.regions r ON r.id = coalesce($1::bigint, c.region_id)"#
    );
    answer(session, &select, &[&region_id, &city_id, &developer_id]).await
}
