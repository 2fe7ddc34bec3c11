//! Tells how far a contender is through the backlog, and when it has committed and published all of it.
//!
//! For every contender, the topics, the rows and the aggregates must show all that the backlog leads
//! to. Stale events show nowhere, so the job's checkpoints must also be past the backlog, and it must
//! have published all of the outbox that it had by then.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_sources::survey::Surveyor;

use super::processes::Said;
use super::rows;
use super::scratch::Scratch;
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
    job: Option<JobProgress>,
    done: u64,
}

struct JobProgress {
    /// The only topic that gets live events, and where the backlog ends on each of its partitions.
    topic: String,
    ends: Vec<i64>,
    committed_at_start: u64,
    last_outbox_id: Option<i64>,
}

impl JobProgress {
    async fn new(session: &Session, scratch: &Scratch) -> Result<Self> {
        let mut survey = Surveyor::new(&scratch.kafka)?.survey()?;
        let topic = survey.topics.remove(&Kind::PropertyObject).context("the objects' topic was not surveyed")?;
        ensure!(topic.problem.is_none(), "{} does not tell where the backlog ends", topic.name);
        let ends = topic.partitions.values().map(|extent| extent.end).collect();
        let job = Self { topic: topic.name, ends, committed_at_start: 0, last_outbox_id: None };
        Ok(Self { committed_at_start: job.committed(session).await?, ..job })
    }

    /// The backlog is sent without transactions, so each offset is an event. A checkpoint stays with
    /// the history until that is loaded.
    async fn committed(&self, session: &Session) -> Result<u64> {
        let select = "SELECT coalesce(sum(least(next_offset, CASE topic WHEN $1 THEN ($2::bigint[])[partition + 1] END)), 0)::bigint
                      FROM sync.checkpoints";
        Ok(session.query_one(select, &[&self.topic, &self.ends]).await?.get::<_, i64>(0) as u64
            - self.committed_at_start)
    }
}

impl Finish {
    pub async fn new(
        scratch: &Scratch,
        session: Session,
        backlog: &Backlog,
        awaited: Arc<AtomicUsize>,
        is_job: bool,
    ) -> Result<Self> {
        let job = if is_job { Some(JobProgress::new(&session, scratch).await?) } else { None };
        let mut finish = Self {
            session,
            events: backlog.events,
            objects: backlog.generator.flats().len() as i64,
            awaited_at_start: awaited.load(Ordering::Relaxed),
            awaited,
            sentinels: Vec::new(),
            job,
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

    /// About how many of the backlog's events are finished.
    pub async fn done(&mut self, said: Said) -> Result<u64> {
        let done = if let Some(job) = &self.job {
            job.committed(&self.session).await?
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
        if let Some(job) = &mut self.job {
            if self.done < self.events {
                return Ok(false);
            }
            let select = "SELECT coalesce(min(id), $1), coalesce(max(id), 0) FROM sync.outbox";
            let outbox = self.session.query_one(select, &[&i64::MAX]).await?;
            if outbox.get::<_, i64>(0) <= *job.last_outbox_id.get_or_insert(outbox.get(1)) {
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
