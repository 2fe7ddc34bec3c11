//! Tells how far a contender is through the backlog, and when it has committed and published all of it.
//!
//! For every contender, the topics, the rows and the aggregates must show all that the backlog leads
//! to. Stale events show nowhere, so the job must also have logged every event, and published all of
//! the outbox that it had by then.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::id::Id;

use super::live::Live;
use super::processes::Said;
use super::rows;
use super::workload::Backlog;

const SENTINELS: usize = 500;

pub struct Finish {
    pub session: Session,
    events: u64,
    objects: i64,
    awaited: Arc<AtomicUsize>,
    awaited_at_start: usize,
    /// Flats that are likely to come last. Reading all rows is too dear to repeat.
    sentinels: Vec<(Id, u32)>,
    log: Option<Log>,
    done: u64,
}

#[derive(Default)]
struct Log {
    epoch: i64,
    records: u64,
    last_outbox_id: Option<i64>,
}

impl Finish {
    pub async fn new(session: Session, backlog: &Backlog, awaited: Arc<AtomicUsize>, is_job: bool) -> Result<Self> {
        let epoch = session.query_one("SELECT coalesce(max(epoch), -1) FROM sync.log", &[]).await?.get(0);
        let mut finish = Self {
            session,
            events: backlog.events,
            objects: backlog.generator.flats().len() as i64,
            awaited_at_start: awaited.load(Ordering::Relaxed),
            awaited,
            sentinels: Vec::new(),
            log: is_job.then(|| Log { epoch, ..Log::default() }),
            done: 0,
        };
        finish.wait_for(&backlog.flats);
        Ok(finish)
    }

    pub fn wait_for(&mut self, flats: &[(Id, u32)]) {
        self.sentinels = flats[flats.len().saturating_sub(SENTINELS)..].to_vec();
    }

    /// How many entities the topics still lack at their last version.
    pub fn awaited(&self) -> usize {
        self.awaited.load(Ordering::Relaxed)
    }

    /// The records that the job has committed, live ones included.
    pub fn logged(&self) -> u64 {
        self.log.as_ref().map_or(0, |log| log.records)
    }

    /// About how many of the backlog's events are finished.
    pub async fn done(&mut self, live: &Live, said: Said) -> Result<u64> {
        let done = if let Some(log) = &mut self.log {
            let select =
                "SELECT coalesce(max(epoch), $1), coalesce(sum(records), 0)::bigint FROM sync.log WHERE epoch > $1";
            let row = self.session.query_one(select, &[&log.epoch]).await?;
            (log.epoch, log.records) = (row.get(0), log.records + row.get::<_, i64>(1) as u64);
            log.records.saturating_sub(live.seen()[0] as u64)
        } else if let Some((count, _)) = said.done {
            count
        } else {
            self.events * (self.awaited_at_start - self.awaited()) as u64 / self.awaited_at_start.max(1) as u64
        };
        self.done = done.min(self.events);
        Ok(self.done)
    }

    /// Whether all signs say so. Only [`super::check::behind`] can confirm it.
    pub async fn seems_reached(&mut self) -> Result<bool> {
        if let Some(log) = &mut self.log {
            if self.done < self.events {
                log.last_outbox_id = None;
                return Ok(false);
            }
            let select = "SELECT coalesce(min(id), $1), coalesce(max(id), 0) FROM sync.outbox";
            let outbox = self.session.query_one(select, &[&i64::MAX]).await?;
            if outbox.get::<_, i64>(0) <= *log.last_outbox_id.get_or_insert(outbox.get(1)) {
                return Ok(false);
            }
        }
        if self.awaited() > 0 {
            return Ok(false);
        }
        let versions = rows::versions(&self.session, array(&self.sentinels, |(id, _)| *id)).await?;
        self.sentinels.retain(|(id, version)| versions.get(id).is_none_or(|shown| *shown < (*version).into()));
        let counted = "SELECT coalesce(sum(objects_total), 0)::bigint >= $1 FROM analytics.project_aggregates";
        Ok(self.sentinels.is_empty() && self.session.query_one(counted, &[&self.objects]).await?.get(0))
    }
}
