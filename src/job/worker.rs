//! One worker thread: it decodes its part of an epoch, steps the dataflow, and encodes its share.

use std::sync::mpsc::Receiver;

use anyhow::Result;
use talent_sync_dataflow::{Outputs, Replica};
use talent_sync_model::aggregate::AggregateChange;
use talent_sync_model::change::WaitChange;
use talent_sync_model::chunk::SealedChunk;
use talent_sync_model::input::Input;
use talent_sync_model::time::Timestamp;
use talent_sync_sinks::share::Share;
use talent_sync_sources::decode::{Findings, Placed};
use tokio::sync::oneshot;

use super::orders::{LogChunk, Part};

pub struct Task {
    pub work: Work,
    pub reply: oneshot::Sender<Result<Report>>,
}

pub enum Work {
    Restore(Vec<Input>),
    Epoch(Part),
    /// The PIN step of the epoch just computed.
    Amend(Part),
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Report {
    pub log: Vec<(u32, SealedChunk)>,
    pub findings: Findings,
    pub share: Share,
    /// If there are any, `share` takes the place of this worker's earlier one.
    pub redone_objects: usize,
    /// For the whole epoch so far.
    pub aggregates: Vec<AggregateChange>,
    pub waits: Vec<WaitChange>,
}

pub fn serve(timely: &mut timely::worker::Worker, tasks: Receiver<Task>) {
    let mut worker = Worker { replica: Replica::new(timely), timely, epoch: Outputs::default() };
    for Task { work, reply } in tasks {
        // The job may have stopped waiting.
        _ = reply.send(worker.work(work));
    }
}

struct Worker<'a> {
    timely: &'a mut timely::worker::Worker,
    replica: Replica,
    /// Kept in case PIN's changes amend it.
    epoch: Outputs,
}

impl Worker<'_> {
    fn work(&mut self, work: Work) -> Result<Report> {
        let (Part { chunks, now, base_version }, is_amendment) = match work {
            Work::Restore(inputs) => {
                inputs.into_iter().for_each(|input| self.replica.push(input));
                self.replica.step(self.timely);
                return Ok(Report::default());
            }
            Work::Epoch(part) => (part, false),
            Work::Amend(part) => (part, true),
        };
        if !is_amendment {
            self.epoch = Outputs::default();
        }
        let mut report = Report::default();
        let decoded = chunks.into_iter().try_for_each(|(index, chunk)| self.decode(index, chunk, now, &mut report));
        // The other workers wait for this step, even if a chunk was damaged.
        let mut outputs = self.replica.step(self.timely);
        decoded?;

        for account in outputs.stale.drain(..) {
            let tally = report.findings.tallies.entry(account).or_default();
            (tally.applied, tally.stale) = (tally.applied - 1, tally.stale + 1);
        }
        report.waits = std::mem::take(&mut outputs.waits);
        report.redone_objects = outputs.changes.iter().filter(|change| change.is_redone).count();
        let already_encoded = if report.redone_objects == 0 { self.epoch.changes.len() } else { 0 };
        self.epoch.amend(outputs);
        report.share =
            Share::encode(self.epoch.changes[already_encoded..].iter().map(|change| &**change), base_version);
        report.aggregates = self.epoch.aggregates();
        Ok(report)
    }

    fn decode(&mut self, index: u32, chunk: LogChunk, now: Timestamp, report: &mut Report) -> Result<()> {
        let (sealed, chunk, command) = match chunk {
            LogChunk::Fresh(chunk) => (chunk.seal(), chunk, None),
            LogChunk::Queued(sealed, command) => {
                let chunk = sealed.open()?;
                (sealed, chunk, Some(command))
            }
        };
        report.log.push((index, sealed));
        report.findings.decode(Placed { chunk: &chunk, index, command, now }, |input| self.replica.push(input))
    }
}
