//! The worker threads as one: a batch in, an epoch out.

use std::collections::BTreeMap;
use std::sync::{Mutex, mpsc};

use anyhow::{Result, anyhow};
use chrono::Utc;
use futures_util::future::try_join_all;
use talent_sync_model::change::Tally;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::{Cause, Warning};
use talent_sync_model::id::CommandId;
use talent_sync_model::input::Input;
use talent_sync_model::kind::{Domain, EntityRef};
use talent_sync_model::log::Entry;
use talent_sync_model::time::Timestamp;
use talent_sync_model::trade::PinChange;
use talent_sync_sinks::epoch::Epoch;
use talent_sync_sources::decode::Occurrences;
use tokio::sync::oneshot;

use super::feed::{Batch, LogChunk};
use super::worker::{self, Order, Part, Report, Work};

#[derive(Default)]
pub struct Computed {
    pub epoch: Epoch,
    pub facts: Facts,
}

/// What to count and to log once the epoch is committed.
#[derive(Default)]
pub struct Facts {
    pub tallies: BTreeMap<Domain, Tally>,
    pub warnings: Vec<((Domain, Warning), Occurrences)>,
    /// Archived records that Talent's events have brought back.
    pub restores: Vec<(EntityRef, Cause)>,
    pub kafka_timestamps_ms: Vec<i64>,
    pub pin_changes: usize,
    pub redone_objects: usize,
}

pub struct Engine {
    workers: Vec<mpsc::Sender<Order>>,
    next_version: i64,
    restoring: Vec<oneshot::Receiver<Result<Report>>>,
}

impl Engine {
    pub fn start(workers: usize, next_version: i64) -> Result<Self> {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..workers).map(|_| mpsc::channel()).unzip();
        let receivers = Mutex::new(receivers.into_iter().enumerate().collect::<BTreeMap<_, _>>());
        let threads = timely::execute(timely::Config::process(workers), move |timely| {
            let orders = receivers.lock().expect("no panic at the start").remove(&timely.index());
            worker::serve(timely, orders.expect("a queue for each worker"));
        });
        // Joining would hang if one worker had panicked. They end when their queues close.
        std::mem::forget(threads.map_err(|error| anyhow!("cannot start the workers: {error}"))?);
        Ok(Self { workers: senders, next_version, restoring: Vec::new() })
    }

    /// Returns when the *previous* batch is done, so that the next is read meanwhile.
    pub async fn restore(&mut self, mut inputs: Vec<Input>) -> Result<()> {
        let replies = self.order(|_| Work::Restore(std::mem::take(&mut inputs)));
        gather(std::mem::replace(&mut self.restoring, replies)).await.map(drop)
    }

    pub async fn compute(&mut self, batch: Batch) -> Result<Computed> {
        let Batch { chunks, checkpoints, inbox_ids } = batch;
        // The clock keeps versions rising even after a restore from a backup.
        let base_version = self.next_version.max(Utc::now().timestamp_micros());
        let mut computed = Computed {
            epoch: Epoch { base_version, checkpoints, inbox_ids, ..Epoch::default() },
            ..Computed::default()
        };
        self.step(&mut computed, chunks, Work::Epoch).await?;
        Ok(computed)
    }

    /// Folds PIN's changes into the epoch that was computed last.
    pub async fn amend(&mut self, computed: &mut Computed, changes: Vec<PinChange>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        computed.facts.pin_changes = changes.len();
        let chunks = Chunk::split(changes.into_iter().map(Entry::Pin)).map(LogChunk::Fresh).collect();
        self.step(computed, chunks, Work::Amend).await
    }

    async fn step(&mut self, computed: &mut Computed, chunks: Vec<LogChunk>, work: fn(Part) -> Work) -> Result<()> {
        let mut parts: Vec<Vec<_>> = self.workers.iter().map(|_| Vec::new()).collect();
        for (index, chunk) in (computed.epoch.log.len()..).zip(chunks) {
            parts[index % self.workers.len()].push((index as u32, chunk));
        }
        let (now, base_version) = (Timestamp::from(Utc::now()), computed.epoch.base_version);
        let replies = self.order(|worker| work(Part { chunks: std::mem::take(&mut parts[worker]), now, base_version }));
        computed.absorb(gather(replies).await?);
        self.next_version = computed.epoch.next_version();
        Ok(())
    }

    fn order(&self, mut work_for: impl FnMut(usize) -> Work) -> Vec<oneshot::Receiver<Result<Report>>> {
        let order = |(index, worker): (usize, &mpsc::Sender<Order>)| {
            let (reply, report) = oneshot::channel();
            // A worker that has gone drops `reply`, which `gather` reports.
            _ = worker.send(Order { work: work_for(index), reply });
            report
        };
        self.workers.iter().enumerate().map(order).collect()
    }
}

async fn gather(replies: Vec<oneshot::Receiver<Result<Report>>>) -> Result<Vec<Report>> {
    try_join_all(replies.into_iter().map(async |reply| reply.await.map_err(|_| anyhow!("a worker stopped on a bug"))?))
        .await
}

impl Computed {
    /// Takes in one step's reports, which are in the order of the workers.
    fn absorb(&mut self, reports: Vec<Report>) {
        let (mut log, mut pause) = (BTreeMap::new(), None);
        self.epoch.project_aggregates.clear();
        for (worker, report) in reports.into_iter().enumerate() {
            let Report { findings, share, .. } = report;
            log.extend(report.log);
            pause = pause.max(findings.pause);
            self.epoch.project_aggregates.extend(report.project_aggregates);
            self.epoch.waits.extend(report.waits);
            self.epoch.letters.extend(findings.letters);
            self.epoch.claims.extend(findings.claims);
            self.facts.warnings.extend(findings.warnings);
            self.facts.kafka_timestamps_ms.extend(findings.kafka_timestamps_ms);
            self.facts.redone_objects += report.redone_objects;
            for ((command, domain), tally) in findings.tallies {
                *self.facts.tallies.entry(domain).or_default() += tally;
                self.count(command, tally);
            }
            if report.redone_objects > 0 {
                self.epoch.shares[worker] = share;
            } else {
                share.tallies.iter().for_each(|(command, tally)| self.count(Some(*command), *tally));
                for (record, news) in &share.records {
                    self.facts.restores.extend(news.restores.iter().map(|cause| (*record, cause.clone())));
                }
                self.epoch.shares.push(share);
            }
        }
        self.epoch.log.extend(log.into_values());
        self.epoch.is_paused = pause.map(|(_, is_paused)| is_paused).or(self.epoch.is_paused);
    }

    fn count(&mut self, command: Option<CommandId>, tally: Tally) {
        if let Some(command) = command {
            *self.epoch.tallies.entry(command).or_default() += tally;
        }
    }
}
