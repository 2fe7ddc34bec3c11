//! Decides what goes into each epoch: whatever has come, from every source, since the last one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::chunk::{Chunk, SealedChunk};
use talent_sync_model::id::CommandId;
use talent_sync_model::kind::Kind;
use talent_sync_model::log::Entry;
use talent_sync_sources::inbox::Inbox;
use talent_sync_sources::intake::{Intake, Records};
use talent_sync_sources::survey::Survey;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Deadlines are looked at this often. So is the inbox, should a notification ever go missing.
const TICK: Duration = Duration::from_millis(500);

pub enum LogChunk {
    Fresh(Chunk),
    Queued(SealedChunk, CommandId),
}

/// One epoch's entries, in log order.
#[derive(Default)]
pub struct Batch {
    pub chunks: Vec<LogChunk>,
    pub checkpoints: Checkpoints,
    pub inbox_ids: Vec<i64>,
}

impl Batch {
    fn push(&mut self, entries: Vec<Entry>) {
        self.chunks.extend(Chunk::split(entries).map(LogChunk::Fresh));
    }
}

pub struct Feed {
    intake: Arc<Intake>,
    inbox: Inbox,
    surveys: Option<watch::Receiver<Arc<Survey>>>,
    /// As of the last batch, which may not be committed yet.
    checkpoints: Checkpoints,
    inbox_ids_in_flight: Vec<i64>,
    is_paused: bool,
    is_inbox_due: bool,
    next_tick: Instant,
    finish: CancellationToken,
    is_finished: bool,
}

impl Feed {
    pub fn new(
        intake: Arc<Intake>,
        inbox: Inbox,
        surveys: Option<watch::Receiver<Arc<Survey>>>,
        checkpoints: Checkpoints,
        is_paused: bool,
        finish: CancellationToken,
    ) -> Self {
        let (inbox_ids_in_flight, next_tick) = (Vec::new(), Instant::now());
        Self {
            intake,
            inbox,
            surveys,
            checkpoints,
            inbox_ids_in_flight,
            is_paused,
            is_inbox_due: true,
            next_tick,
            finish,
            is_finished: false,
        }
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Waits until there is something to commit. The batch is empty if that is only PIN's changes.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        while !self.is_finished {
            self.is_finished = self.finish.is_cancelled();
            if let Some(batch) = self.gather().await? {
                self.inbox_ids_in_flight.clone_from(&batch.inbox_ids);
                return Ok(Some(batch));
            }
            tokio::select! {
                () = self.intake.filled() => {}
                () = self.inbox.notified() => self.is_inbox_due = true,
                () = tokio::time::sleep_until(self.next_tick.into()) => {}
                () = self.finish.cancelled() => {}
            }
        }
        Ok(None)
    }

    async fn gather(&mut self) -> Result<Option<Batch>> {
        let is_tick = self.is_finished || Instant::now() >= self.next_tick;
        let (mut batch, mut has_pin_changes) = (Batch::default(), false);
        if self.inbox.notified().now_or_never().is_some() || self.is_inbox_due || is_tick {
            let oldest = self.inbox.queued(&self.inbox_ids_in_flight, self.intake.epoch_max_records());
            let (claims, queued);
            (claims, queued, has_pin_changes) =
                tokio::try_join!(self.inbox.claims(), oldest, self.inbox.has_pin_changes())?;
            // One epoch may not have taken it all.
            self.is_inbox_due = !queued.is_empty();
            batch.push(claims);
            batch.inbox_ids = queued.iter().map(|queued| queued.id).collect();
            batch.chunks.extend(queued.into_iter().map(|queued| LogChunk::Queued(queued.chunk, queued.command)));
        }
        let Records { chunks, checkpoints } = self.intake.take(self.is_paused);
        batch.chunks.extend(chunks.into_iter().map(LogChunk::Fresh));
        self.checkpoints.extend(checkpoints.clone());
        batch.checkpoints = checkpoints;
        if is_tick {
            self.next_tick = Instant::now() + TICK;
            batch.push(self.expiries().await?);
        }
        Ok((has_pin_changes || !batch.chunks.is_empty() || !batch.checkpoints.is_empty()).then_some(batch))
    }

    /// A wait expires only once the job has read all that its parent's topic held at the deadline.
    /// While Kafka is away the last survey grows old, and no later deadline is reached.
    async fn expiries(&self) -> Result<Vec<Entry<'static>>> {
        let Some(surveys) = self.surveys.as_ref().filter(|_| !self.is_paused) else { return Ok(Vec::new()) };
        let survey = surveys.borrow().clone();
        let read: Vec<Kind> =
            survey.topics.iter().filter(|(_, topic)| topic.is_read(&self.checkpoints)).map(|(kind, _)| *kind).collect();
        self.inbox.expiries(&read, survey.taken_at).await
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.intake.close();
    }
}
