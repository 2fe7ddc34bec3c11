//! Decides when an epoch begins, and what goes into it: whatever has come since the last one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::Kind;
use talent_sync_model::log::Entry;
use talent_sync_sources::inbox::Inbox;
use talent_sync_sources::intake::Wanted;
use talent_sync_sources::survey::Survey;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::computed::Computed;
use super::engine::Engine;
use super::orders::LogChunk;
use super::pace::Pace;

/// Deadlines are looked at this often. So is the inbox, should a notification ever go missing.
const TICK: Duration = Duration::from_millis(500);
/// After a first load, overtaken entities forget their history in small batches, this far apart.
const FORGET_EVERY: Duration = Duration::from_millis(25);

/// What an epoch takes from Postgres, in log order, and what it asks of each process's partitions.
pub struct Batch {
    pub chunks: Vec<LogChunk>,
    pub inbox_ids: Vec<i64>,
    pub wanted: Wanted,
}

impl Batch {
    fn push(&mut self, entries: Vec<Entry>) {
        self.chunks.extend(Chunk::split(entries).map(LogChunk::Fresh));
    }
}

pub struct Feed {
    inbox: Inbox,
    surveys: Option<watch::Receiver<Arc<Survey>>>,
    pace: Pace,
    /// Bulk then waits, so that live events do not queue behind it on the way to PIN's topics.
    is_relay_behind: watch::Receiver<bool>,
    /// As of the last epoch, which may not be committed yet.
    checkpoints: Checkpoints,
    inbox_ids_in_flight: Vec<i64>,
    wanted: Wanted,
    is_inbox_due: bool,
    next_tick: Instant,
    next_forgetting: Instant,
    finish: CancellationToken,
    is_finished: bool,
}

impl Feed {
    pub fn new(
        inbox: Inbox,
        surveys: Option<watch::Receiver<Arc<Survey>>>,
        pace: Pace,
        is_relay_behind: watch::Receiver<bool>,
        checkpoints: Checkpoints,
        is_paused: bool,
        finish: CancellationToken,
    ) -> Self {
        Self {
            inbox,
            surveys,
            pace,
            is_relay_behind,
            checkpoints,
            inbox_ids_in_flight: Vec::new(),
            wanted: Wanted { is_paused, bulk_records: 0, has_room_for_bulk: true },
            is_inbox_due: true,
            next_tick: Instant::now(),
            next_forgetting: Instant::now(),
            finish,
            is_finished: false,
        }
    }

    /// Waits until there is something to commit, and computes it. The epoch is empty if that is only
    /// PIN's changes, and there is none once the job is to finish.
    pub async fn next(&mut self, engine: &mut Engine<'_>) -> Result<Option<Computed>> {
        while !self.is_finished {
            self.is_finished = self.finish.is_cancelled();
            let began = Instant::now();
            self.wanted.bulk_records = self.pace.budget(began);
            self.wanted.has_room_for_bulk = !*self.is_relay_behind.borrow_and_update();
            let (batch, has_pin_changes) = self.gather().await?;
            if has_pin_changes || !batch.chunks.is_empty() || engine.has_records(self.wanted) {
                return self.compute(batch, engine, began).await.map(Some);
            }
            tokio::select! {
                filled = engine.filled(self.wanted) => filled?,
                () = self.inbox.notified() => self.is_inbox_due = true,
                () = tokio::time::sleep_until(self.next_tick.min(self.next_forgetting).into()) => {}
                Ok(()) = self.is_relay_behind.changed(), if !self.wanted.has_room_for_bulk => {}
                () = self.finish.cancelled() => {}
            }
        }
        Ok(None)
    }

    async fn compute(&mut self, batch: Batch, engine: &mut Engine<'_>, began: Instant) -> Result<Computed> {
        let queued =
            batch.chunks.iter().map(|chunk| if let LogChunk::Queued(sealed, _) = chunk { sealed.records } else { 0 });
        let queued_records = queued.sum::<i32>() as usize;
        self.inbox_ids_in_flight.clone_from(&batch.inbox_ids);
        let computed = engine.compute(batch).await?;
        self.pace.note(began, computed.facts.bulk_records.max(queued_records));
        self.checkpoints.extend(computed.epoch.checkpoints.clone());
        if let Some(is_paused) = computed.epoch.is_paused {
            tracing::info!("an operator {} the chessboard topics", if is_paused { "paused" } else { "resumed" });
            self.wanted.is_paused = is_paused;
        }
        Ok(computed)
    }

    /// Also tells whether PIN has changed something.
    async fn gather(&mut self) -> Result<(Batch, bool)> {
        let is_tick = self.is_finished || Instant::now() >= self.next_tick;
        let (mut batch, mut has_pin_changes) =
            (Batch { chunks: Vec::new(), inbox_ids: Vec::new(), wanted: self.wanted }, false);
        if self.inbox.notified().now_or_never().is_some() || self.is_inbox_due || is_tick {
            let oldest = self.inbox.queued(
                &self.inbox_ids_in_flight,
                if self.wanted.has_room_for_bulk { self.wanted.bulk_records } else { 0 },
            );
            let (claims, queued);
            (claims, queued, has_pin_changes) =
                tokio::try_join!(self.inbox.claims(), oldest, self.inbox.has_pin_changes())?;
            // One epoch may not have taken it all.
            self.is_inbox_due = !queued.is_empty() || !self.wanted.has_room_for_bulk;
            batch.push(claims);
            batch.inbox_ids = queued.iter().map(|queued| queued.id).collect();
            batch.chunks.extend(queued.into_iter().map(|queued| LogChunk::Queued(queued.chunk, queued.command)));
        }
        if is_tick {
            self.next_tick = Instant::now() + TICK;
            batch.push(self.expiries().await?);
        }
        if is_tick || Instant::now() >= self.next_forgetting {
            let overtakers = self.overtakers().await?;
            self.next_forgetting = if overtakers.is_empty() { self.next_tick } else { Instant::now() + FORGET_EVERY };
            batch.push(overtakers);
        }
        Ok((batch, has_pin_changes))
    }

    async fn overtakers(&self) -> Result<Vec<Entry<'static>>> {
        let is_loading = |kind: Kind| {
            self.checkpoints.iter().any(|((topic, _), at)| at.ahead.is_some() && topic.ends_with(&kind.topic()))
        };
        self.inbox.overtakers(&Kind::with_topics().filter(|kind| !is_loading(*kind)).collect::<Vec<_>>()).await
    }

    /// A wait expires only once the job has read all that its parent's topic held at the deadline.
    /// While Kafka is away the last survey grows old, and no later deadline is reached.
    async fn expiries(&self) -> Result<Vec<Entry<'static>>> {
        let Some(surveys) = self.surveys.as_ref().filter(|_| !self.wanted.is_paused) else { return Ok(Vec::new()) };
        let survey = surveys.borrow().clone();
        let read: Vec<Kind> =
            survey.topics.iter().filter(|(_, topic)| topic.is_read(&self.checkpoints)).map(|(kind, _)| *kind).collect();
        self.inbox.expiries(&read, survey.taken_at).await
    }
}
