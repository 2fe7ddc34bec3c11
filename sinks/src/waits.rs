//! Stores what waits: each entity's backlog, and the wait for each missing parent.

use std::time::Duration;

use anyhow::Result;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::change::{Backlog, WaitChange};
use talent_sync_model::kind::EntityRef;
use talent_sync_model::time::Timestamp;

pub async fn write_backlogs(session: &Session, backlogs: Vec<(EntityRef, Option<String>)>) -> Result<()> {
    let (kept, gone): (Vec<_>, Vec<_>) = backlogs.into_iter().partition(|(_, backlog)| backlog.is_some());
    if !kept.is_empty() {
        let upsert = "INSERT INTO sync.backlogs (id, kind, backlog, format)
                      SELECT *, $4::smallint FROM unnest($1::uuid[], $2::text[], $3::text[])
                      ON CONFLICT (id, kind) DO UPDATE SET backlog = excluded.backlog, format = excluded.format";
        let (ids, kinds) = (array(&kept, |(entity, _)| entity.id), array(&kept, |(entity, _)| entity.kind));
        session.execute(upsert, &[&ids, &kinds, &array(&kept, |(_, backlog)| backlog), &Backlog::FORMAT]).await?;
    }
    if !gone.is_empty() {
        let delete = "DELETE FROM sync.backlogs b USING unnest($1::uuid[], $2::text[]) gone (id, kind)
                      WHERE (b.id, b.kind) = (gone.id, gone.kind)";
        let (ids, kinds) = (array(&gone, |(entity, _)| entity.id), array(&gone, |(entity, _)| entity.kind));
        session.execute(delete, &[&ids, &kinds]).await?;
    }
    Ok(())
}

pub async fn write_waits(session: &Session, waits: &[WaitChange], now: Timestamp, deadline: Duration) -> Result<()> {
    if waits.is_empty() {
        return Ok(());
    }
    // A cancelled wait that a child names again begins anew. Any other keeps its times.
    let upsert = "
        INSERT INTO sync.waits AS w (parent_type, parent_id, state, children, since, deadline_at)
        SELECT *, $5::timestamptz, $5::timestamptz + make_interval(secs => $6)
        FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[])
        ON CONFLICT (parent_id, parent_type) DO UPDATE SET
            state = excluded.state,
            children = excluded.children,
            since = CASE WHEN w.finished_at IS NULL THEN w.since ELSE excluded.since END,
            deadline_at = CASE WHEN w.finished_at IS NULL THEN w.deadline_at ELSE excluded.deadline_at END,
            finished_at = CASE WHEN excluded.state NOT IN ('Waiting', 'Expired') THEN excluded.since END";
    let (kinds, ids) = (array(waits, |wait| wait.parent.kind), array(waits, |wait| wait.parent.key()));
    let (states, children) = (array(waits, |wait| wait.state), array(waits, |wait| wait.children));
    session.execute(upsert, &[&kinds, &ids, &states, &children, &now, &deadline.as_secs_f64()]).await?;
    Ok(())
}
