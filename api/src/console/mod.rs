//! What the console shows. Postgres builds most of the JSON, with amounts and 64-bit ids as text.
//! `api/console/js/answers.d.ts` gives its shapes.

pub mod market;
pub mod operations;
pub mod pool;
pub mod project;
pub mod samples;

use anyhow::Result;
use talent_sync_clients::postgres::{Lock, Params, Session};

/// Of the aggregates named `a`.
const MEASURES: &str = r#"
    a.objects_total AS total, a.objects_free AS free, a.objects_reserved AS reserved, a.objects_booked AS booked,
    a.objects_sold AS sold, a.objects_hidden AS hidden, a.min_price::text AS "minPrice", a.max_price::text AS "maxPrice",
    a.min_area::text AS "minArea", a.max_area::text AS "maxArea", a.avg_price_per_m2::text AS "avgPricePerM2",
    a.sell_through::text AS "sellThrough""#;

/// The code of the currency with this id. Projects do not wait for the handbook, which may lack it.
fn currency(id: &str) -> String {
    format!("coalesce((SELECT iso_code FROM handbook.currencies WHERE id = {id}), 'currency ' || {id}) AS currency")
}

/// The one row of `select` as JSON, with `freshness` beside its columns.
async fn answer(session: &Session, select: &str, params: Params<'_>) -> Result<Option<String>> {
    let select = format!(
        r#"SELECT row_to_json(answer)::text FROM (
               SELECT page.*, freshness FROM ({select}) page, (
                   SELECT now() AS "readAt", committed_at AS "committedAt", newest_event_at AS "newestEventAt",
                          caught_up AS "caughtUp", EXISTS ({}) AS running
                   FROM analytics.freshness) freshness) answer"#,
        Lock::Lease.holders()
    );
    Ok(session.query(&select, params).await?.first().map(|row| row.get(0)))
}

/// The rows of `select` as a JSON array, in their order.
fn list(select: &str) -> String {
    format!("array_to_json(ARRAY(SELECT item FROM ({select}) item))")
}
