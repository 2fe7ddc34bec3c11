//! An epoch as it comes together from the workers' reports.

use std::collections::BTreeMap;

use talent_sync_model::change::Tally;
use talent_sync_model::event::{Cause, Warning};
use talent_sync_model::id::CommandId;
use talent_sync_model::kind::{Domain, EntityRef};
use talent_sync_sinks::epoch::Epoch;
use talent_sync_sources::decode::Occurrences;

use super::orders::Done;
use super::worker::Report;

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
    pub history_records: u64,
    pub bulk_records: usize,
    pub pin_changes: usize,
    pub redone_objects: usize,
}

impl Computed {
    /// Takes in one step's answers, which are in the order of the processes.
    pub fn absorb(&mut self, answers: Vec<Done>) {
        let (mut reports, mut pause) = (Vec::new(), None);
        for done in answers {
            self.epoch.checkpoints.extend(done.checkpoints);
            self.facts.bulk_records += done.bulk_records;
            reports.extend(done.reports);
        }
        self.epoch.aggregates.clear();
        for (worker, report) in reports.into_iter().enumerate() {
            let Report { findings, share, .. } = report;
            pause = pause.max(findings.pause);
            self.epoch.log.extend(report.log);
            self.epoch.aggregates.extend(report.aggregates);
            self.epoch.waits.extend(report.waits);
            self.epoch.letters.extend(findings.letters);
            self.epoch.claims.extend(findings.claims);
            self.facts.warnings.extend(findings.warnings);
            self.facts.kafka_timestamps_ms.extend(findings.kafka_timestamps_ms);
            self.facts.history_records += findings.history_records;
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
        self.epoch.is_paused = pause.map(|(_, is_paused)| is_paused).or(self.epoch.is_paused);
    }

    fn count(&mut self, command: Option<CommandId>, tally: Tally) {
        if let Some(command) = command {
            *self.epoch.tallies.entry(command).or_default() += tally;
        }
    }
}
