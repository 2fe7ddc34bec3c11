//! Stores what waits: each entity's backlog, and the wait for each missing parent.

use std::time::Duration;

use anyhow::Result;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::change::{Backlog, WaitChange};
use talent_sync_model::kind::EntityRef;
use talent_sync_model::time::Timestamp;

#[derive(serde::Serialize, serde::Deserialize)]
pub struct StoredBacklog {
    json: String,
    is_waiting: bool,
    is_overtaking: bool,
}

impl StoredBacklog {
    pub fn of(backlog: &Backlog) -> Self {
        let json = serde_json::to_string(backlog).expect("a backlog has a JSON form");
        Self { json, is_waiting: !backlog.waiting.is_empty(), is_overtaking: backlog.overtaking.is_some() }
    }
}

pub async fn write_backlogs(session: &Session, backlogs: Vec<(EntityRef, Option<StoredBacklog>)>) -> Result<()> {
    let kept: Vec<_> = backlogs.iter().filter_map(|(entity, backlog)| Some((entity, backlog.as_ref()?))).collect();
    let gone: Vec<_> = backlogs.iter().filter(|(_, backlog)| backlog.is_none()).collect();
    if !kept.is_empty() {
        let upsert = "INSERT INTO sync.backlogs (id, kind, backlog, is_waiting, is_overtaking, format)
                      SELECT *, $6::smallint FROM unnest($1::uuid[], $2::text[], $3::text[], $4::boolean[], $5::boolean[])
                      ON CONFLICT (id, kind) DO UPDATE SET backlog = excluded.backlog, format = excluded.format,
                          is_waiting = excluded.is_waiting, is_overtaking = excluded.is_overtaking";
        let (ids, kinds) = (array(&kept, |(entity, _)| entity.id), array(&kept, |(entity, _)| entity.kind));
        let (jsons, are_waiting) = (array(&kept, |(_, kept)| &kept.json), array(&kept, |(_, kept)| kept.is_waiting));
        let are_overtaking = array(&kept, |(_, kept)| kept.is_overtaking);
        session.execute(upsert, &[&ids, &kinds, &jsons, &are_waiting, &are_overtaking, &Backlog::FORMAT]).await?;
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
