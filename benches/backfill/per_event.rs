//! The peer: one transaction an event, with a version check, a parent lookup, an upsert and outbox rows.
//!
//! It gets every advantage that leaves that design intact. Its statements are prepared and sent in
//! two round trips. Its events come from memory, with their parents already loaded. It keeps no
//! log and no aggregates, and publishes nothing.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::try_join_all;
use talent_sync_clients::postgres::Session;
use talent_sync_model::amount::Price;
use talent_sync_model::entities::Body;
use talent_sync_model::event::{Snapshot, decode};
use talent_sync_model::id::{Id, Version};
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Status;
use talent_sync_sources::generate::{Event, Generator};

use crate::figure;
use crate::scratch::Scratch;

const CONNECTIONS: [usize; 5] = [1, 4, 8, 16, 32];
const TRIAL: Duration = Duration::from_secs(4);
/// Events to prepare for each second of the run: well above what the design reaches.
const EVENTS_A_SECOND: u64 = 12_000;

const CURRENT: &str =
    "SELECT replica_version, talent_status, talent_price FROM chessboard.property_objects WHERE id = $1 FOR UPDATE";
const PARENTS: &str = "SELECT b.tenant_id, b.project_id, p.currency_id
                       FROM chessboard.buildings b JOIN chessboard.projects p ON p.id = b.project_id
                       WHERE b.id = $1 AND EXISTS (SELECT FROM chessboard.layouts WHERE id = $2)";
const UPSERT: &str = "
    INSERT INTO chessboard.property_objects (
        id, external_talent_id, sync_source, created_by_user_id, uses_local_price, replica_version, last_synced_at,
        tenant_id, project_id, currency_id, building_id, layout_id, number, floor, section, rooms, capacity,
        window_views, total_area, living_area, talent_status, talent_price)
    VALUES ($1, $1, 'TalentChessboard', 'system-talent-sync', false,
            $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)
    ON CONFLICT (id) DO UPDATE SET (
        replica_version, last_synced_at, tenant_id, project_id, currency_id, building_id, layout_id, number, floor,
        section, rooms, capacity, window_views, total_area, living_area, talent_status, talent_price)
      = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)";
const OUTBOX: &str = "INSERT INTO per_event_outbox (topic, key, payload) SELECT unnest($1::text[]), $2, $3";

/// Returns events a second, on the best number of connections.
pub async fn measure(scratch: &Scratch, slice: Duration) -> Result<f64> {
    let objects = (slice + TRIAL * CONNECTIONS.len() as u32).as_secs() * EVENTS_A_SECOND / 2;
    let (mut events, parents): (Vec<_>, Vec<_>) =
        Generator::new(objects, 2).partition(|event| event.kind == Kind::PropertyObject);
    scratch.import(parents)?;
    let session = scratch.database.connect().await?;
    session.run("CREATE TABLE per_event_outbox (id bigserial PRIMARY KEY, topic text, key uuid, payload text)").await?;
    scratch.settle().await?;

    let (mut versions, mut trials) = (HashMap::new(), Vec::new());
    for connections in CONNECTIONS {
        trials.push((run(scratch, &mut events, connections, TRIAL, &mut versions).await? as u64, connections));
    }
    let (_, connections) = *trials.iter().max().expect("there are trials");
    let rate = run(scratch, &mut events, connections, slice, &mut versions).await?;

    let right = "SELECT count(*) FROM unnest($1::uuid[], $2::bigint[]) v (id, version)
                 JOIN chessboard.property_objects o USING (id) WHERE o.replica_version = v.version";
    let (ids, highest): (Vec<_>, Vec<_>) = versions.into_iter().unzip();
    ensure!(
        session.query_one(right, &[&ids, &highest]).await?.get::<_, i64>(0) == ids.len() as i64,
        "the peer's rows are wrong"
    );
    let trials: Vec<_> = trials.iter().map(|(rate, connections)| format!("{connections}: {rate}")).collect();
    figure(
        &format!("Per-event design, {} s on {connections} connections", slice.as_secs()),
        format!("{rate:.0} events/s"),
    );
    figure("  trials, by connections", trials.join(", "));
    Ok(rate)
}

/// Applies events for `time`, and leaves the rest in `events`. Notes each id's highest version.
async fn run(
    scratch: &Scratch,
    events: &mut Vec<Event>,
    connections: usize,
    time: Duration,
    versions: &mut HashMap<Id, Version>,
) -> Result<f64> {
    // As with Kafka's partitions, one id's events stay in order on one connection.
    let (hasher, mut lanes) = (RandomState::new(), Vec::new());
    for _ in 0..connections {
        let session = scratch.database.connect().await?;
        session.run("SET talent_sync.writer = on").await?;
        for statement in [CURRENT, PARENTS, UPSERT, OUTBOX] {
            session.prepare(statement).await?;
        }
        lanes.push((session, Vec::new()));
    }
    for (index, event) in events.drain(..).enumerate() {
        lanes[hasher.hash_one(event.id) as usize % connections].1.push((index, event));
    }
    let started = Instant::now();
    let work = lanes.into_iter().map(|(session, mut lane)| {
        tokio::spawn(async move {
            let mut done = Vec::new();
            while started.elapsed() < time {
                let (_, event) = lane.get(done.len()).context("the peer ran out of events; raise EVENTS_A_SECOND")?;
                done.push((event.id, apply(&session, event).await?));
            }
            anyhow::Ok((lane.split_off(done.len()), done))
        })
    });
    let (finished, mut left, mut applied) = (try_join_all(work).await?, Vec::new(), 0);
    let seconds = started.elapsed().as_secs_f64();
    for lane in finished {
        let (rest, done) = lane?;
        left.extend(rest);
        applied += done.len();
        for (id, version) in done {
            versions.entry(id).and_modify(|highest| *highest = version.max(*highest)).or_insert(version);
        }
    }
    left.sort_by_key(|(index, _)| *index);
    events.extend(left.into_iter().map(|(_, event)| event));
    Ok(applied as f64 / seconds)
}

async fn apply(session: &Session, event: &Event) -> Result<Version> {
    let snapshot = decode(event.kind, event.json.as_bytes(), &mut Vec::new()).map_err(|misfit| anyhow!("{misfit}"))?;
    let Snapshot { id, version, cause, body: Body::PropertyObject(o), .. } = &snapshot else {
        unreachable!("only objects")
    };
    let ((), current, parents) = tokio::try_join!(
        biased;
        session.run("BEGIN"),
        async { session.query(CURRENT, &[id]).await },
        async { session.query_one(PARENTS, &[&o.building_id, &o.layout_id]).await },
    )?;
    let current: Option<(Version, Status, Option<Price>)> =
        current.first().map(|row| (row.get(0), row.get(1), row.get(2)));
    if current.is_some_and(|(stored, ..)| stored >= *version) {
        return session.run("COMMIT").await.map(|()| *version);
    }
    let status =
        if current.is_some_and(|(_, status, _)| status == Status::Sold) { Status::Sold } else { o.talent_status };
    let mut topics = vec!["upserted"];
    topics.extend(current.filter(|(_, old, _)| *old != status).map(|_| "status-changed"));
    topics.extend(current.filter(|(.., old)| *old != o.talent_price).map(|_| "price-changed"));
    let (tenant, project, currency): (Id, Id, Option<i16>) = (parents.get(0), parents.get(1), parents.get(2));
    #[rustfmt::skip]
    let row: [&(dyn tokio_postgres::types::ToSql + Sync); 18] = [
        id, version, &cause.occurred_at, &tenant, &project, &currency, &o.building_id, &o.layout_id, &o.number, &o.floor,
        &o.section, &o.rooms, &o.capacity, &o.window_views, &o.total_area, &o.living_area, &status, &o.talent_price,
    ];
    tokio::try_join!(
        biased;
        session.execute(UPSERT, &row),
        async { session.execute(OUTBOX, &[&topics, id, &event.json]).await },
        session.run("COMMIT"),
    )?;
    Ok(*version)
}
