//! Compares the tables with what the generator knows.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use serde_json::Value;
use talent_sync_clients::postgres::Session;
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::{Label, Status};
use talent_sync_sources::generate::{Event, Flat};

use super::workload::{CHILDREN_FIRST, Workload};
use crate::threads;

const DIFFERENCES: &str = include_str!("../../../tests/aggregates.sql");

#[derive(Debug, PartialEq)]
struct Object {
    version: i64,
    status: Status,
    kopecks: i64,
    building_id: Id,
}

/// The flats whose rows are below these versions, or absent.
pub async fn behind(session: &Session, flats: &[(Id, u32)]) -> Result<Vec<(Id, u32)>> {
    let mut behind: HashMap<_, _> = flats.iter().copied().collect();
    each_object(session, |id, object| {
        if behind.get(&id).is_some_and(|version| object.version >= (*version).into()) {
            behind.remove(&id);
        }
        Ok(())
    })
    .await?;
    Ok(behind.into_iter().collect())
}

pub async fn whole(session: &Session, flats: &[Flat], parents: &[Event], is_job: bool) -> Result<()> {
    let mut unseen: HashMap<_, _> = flats.iter().map(|flat| (flat.id, flat)).collect();
    each_object(session, |id, object| {
        let &Flat { version, status, roubles, building_id, .. } =
            unseen.remove(&id).with_context(|| format!("object {id} was never sent"))?;
        let expected = Object { version: version.into(), status, kopecks: roubles as i64 * 100, building_id };
        ensure!(object == expected, "object {id} is {object:?}, not {expected:?}");
        Ok(())
    })
    .await?;
    ensure!(unseen.is_empty(), "{} of {} objects have no row", unseen.len(), flats.len());

    for kind in CHILDREN_FIRST.into_iter().filter(|kind| *kind != Kind::PropertyObject) {
        let (table, expected) = (kind.table(), parents.iter().filter(|parent| parent.kind == kind).count());
        let rows = count(session, &table).await?;
        ensure!(rows == expected as i64, "{table} has {rows} rows, not {expected}");
    }
    let strays = "chessboard.property_objects o JOIN chessboard.buildings b ON b.id = o.building_id
                  WHERE (o.project_id, o.tenant_id) <> (b.project_id, b.tenant_id)";
    let strays = count(session, strays).await?;
    ensure!(strays == 0, "{strays} objects are not in their building's project and tenant");
    // A peer keeps only the projects' measures, without the median.
    let of_peer = "WHERE level = 'project' GROUP BY row - 'median_price_per_m2' HAVING count(*) = 1";
    let differences = format!("(SELECT FROM ({DIFFERENCES}) found {}) differences", if is_job { "" } else { of_peer });
    ensure!(count(session, &differences).await? == 0, "the aggregates differ from a GROUP BY");
    let unchained = "chessboard.property_objects o LEFT JOIN (
                         SELECT property_object_id AS id, sum(coalesce(price, 0) - coalesce(old_price, 0)) AS price
                         FROM analytics.price_history GROUP BY 1) h USING (id)
                     WHERE coalesce(o.price, 0) <> coalesce(h.price, 0)";
    ensure!(!is_job || count(session, unchained).await? == 0, "price_history does not lead to every object's price");
    Ok(())
}

/// For a contender that was stopped early: each row must equal one of the events sent for its object.
pub async fn so_far(session: &Session, workload: Workload, live_events: usize) -> Result<()> {
    let mut unmatched = HashMap::default();
    each_object(session, |id, object| {
        unmatched.insert(id, object);
        Ok(())
    })
    .await?;
    ensure!(!unmatched.is_empty(), "it has written no object");
    threads::spawn("check", async move || {
        let mut generator = workload.generator();
        let mut compare = |event: Event| {
            if unmatched.get(&event.id).is_some_and(|object| Some(object) == object_of(&event).as_ref()) {
                unmatched.remove(&event.id);
            }
        };
        generator.by_ref().for_each(&mut compare);
        (0..live_events).for_each(|_| compare(generator.change().1));
        match unmatched.iter().next() {
            Some((id, object)) => anyhow::bail!("object {id} is {object:?}, which no event says"),
            None => Ok(()),
        }
    })
    .await
}

fn object_of(event: &Event) -> Option<Object> {
    let payload = &serde_json::from_str::<Value>(&event.json).ok()?["payload"];
    let status = match payload["status"].as_str()? {
        "sold" => Status::Sold,
        "withdrawn" => Status::Hidden,
        _ => Status::Free,
    };
    // Generated prices are whole roubles, which a float holds exactly.
    let (kopecks, building_id) =
        (payload["price"].as_f64()? as i64 * 100, payload["buildingId"].as_str()?.parse().ok()?);
    Some(Object { version: payload["version"].as_i64()?, status, kopecks, building_id })
}

async fn each_object(session: &Session, mut take: impl FnMut(Id, Object) -> Result<()>) -> Result<()> {
    let select = "SELECT id, replica_version, status, coalesce(price * 100, 0)::bigint, building_id
                  FROM chessboard.property_objects";
    let mut rows = std::pin::pin!(session.client.query_raw(select, [0_i32; 0]).await?);
    while let Some(row) = rows.try_next().await? {
        let status = Status::named(row.get(2)).with_context(|| format!("{:?} is no status", row.get::<_, &str>(2)))?;
        take(row.get(0), Object { version: row.get(1), status, kopecks: row.get(3), building_id: row.get(4) })?;
    }
    Ok(())
}

async fn count(session: &Session, rows: &str) -> Result<i64> {
    Ok(session.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await?.get(0))
}
