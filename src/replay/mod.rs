//! Derives the tables again from the log alone, for `verify` and `rebuild`.
//!
//! Only each entity's last state is kept. A step of the dataflow has a fixed cost, so neighbouring
//! epochs share one wherever their boundary cannot change the result.

pub mod audit;
mod epochs;
mod letters;
pub mod repair;
mod workers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::Session;
use talent_sync_model::change::{Backlog, WaitChange};
use talent_sync_model::handbook::SyncState;
use talent_sync_model::id::{Id, Version};
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{Domain, EntityRef};
use talent_sync_model::labels::WaitState;
use talent_sync_model::letter::NewLetter;
use talent_sync_model::log::PROJECTOR_VERSION;
use talent_sync_model::measures::Measures;
use talent_sync_model::row::Row;

use self::workers::{Outcome, Running, Workers};
use crate::terminal::Progress;

const STEP_INPUTS: usize = 50_000;

/// What the log leads to.
#[derive(Default)]
struct Derived {
    rows: HashMap<EntityRef, Row>,
    project_aggregates: HashMap<Id, Measures>,
    backlogs: HashMap<EntityRef, Arc<Backlog>>,
    open_waits: HashMap<EntityRef, WaitChange>,
    sync_states: HashMap<EntityRef, SyncState>,
    claims: BTreeSet<Id>,
    /// By fingerprint: the first record that did not decode, with its epoch.
    misfits: BTreeMap<Vec<u8>, (i64, Position, NewLetter)>,
}

impl Derived {
    fn absorb(&mut self, Outcome { changes, project_aggregates, waits }: &Outcome) {
        for change in changes {
            self.rows.extend(change.new.clone().map(|row| (change.entity, row)));
            self.sync_states.extend(change.record.as_ref().and_then(|news| Some((change.entity, news.seen?))));
            match &change.backlog {
                Some([_, Some(backlog)]) => _ = self.backlogs.insert(change.entity, backlog.clone()),
                Some([_, None]) => _ = self.backlogs.remove(&change.entity),
                None => {}
            }
        }
        self.project_aggregates.extend(project_aggregates.iter().copied());
        for wait in waits {
            match wait.state {
                WaitState::Waiting | WaitState::Expired => self.open_waits.insert(wait.parent, *wait),
                _ => self.open_waits.remove(&wait.parent),
            };
        }
    }
}

pub struct Replay {
    workers: Workers,
    running: Running,
    derived: Derived,
    /// Parents whose waits have expired, and which have not come since.
    overdue: HashSet<EntityRef>,
    /// The lowest version that has overtaken each entity's history.
    overtakers: HashMap<EntityRef, Version>,
    epoch: i64,
    pub records: u64,
}

/// The projector version that derived the tables. Fails if it is newer than this program's.
pub async fn stored_projector(session: &Session) -> Result<i32> {
    let stored: i32 = session.query_one("SELECT projector_version FROM sync.writer", &[]).await?.get(0);
    ensure!(
        stored <= PROJECTOR_VERSION,
        "the tables come from projector version {stored}, which needs a newer talent-sync; this one has version {PROJECTOR_VERSION}"
    );
    Ok(stored)
}

/// Begins the transaction in which the log and the tables are read as of one moment.
pub async fn begin_snapshot(session: &Session) -> Result<()> {
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL work_mem = '64MB'; SET LOCAL jit = off;
                 SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";
    session.run(begin).await
}

impl Replay {
    pub fn start(workers: usize) -> Result<Self> {
        let (running, derived, overdue, overtakers) = Default::default();
        Ok(Self { workers: Workers::start(workers)?, running, derived, overdue, overtakers, epoch: 0, records: 0 })
    }

    /// Replays the epochs that it has not seen yet.
    pub async fn catch_up(&mut self, session: &Session) -> Result<()> {
        let total = self.records + epochs::count(session, self.epoch).await?;
        let (mut progress, mut step) = (Progress::new("replaying the log"), Vec::new());
        let mut batches = pin!(epochs::read(session, self.epoch, self.workers.count()).await?);
        while let Some(batch) = batches.try_next().await? {
            for mut epoch in batch {
                let is_alone = epoch.inputs.iter().any(|input| self.depends_on_its_step(input));
                if is_alone {
                    self.step(&mut step).await?;
                }
                self.note(&epoch.inputs);
                step.append(&mut epoch.inputs);
                if is_alone || step.len() >= STEP_INPUTS {
                    self.step(&mut step).await?;
                }
                for (position, letter) in epoch.misfits {
                    let fingerprint = letter.fingerprint.clone().unwrap_or_default();
                    self.derived.misfits.entry(fingerprint).or_insert((epoch.number, position, letter));
                }
                (self.epoch, self.records) = (epoch.number, self.records + epoch.records);
            }
            progress.update(self.records, total);
        }
        self.step(&mut step).await?;
        self.follow(Running::default()).await.map(drop)
    }

    /// The chessboard's rows do not depend on where commits fall. The handbook's conflicts do, and so
    /// does an expired wait, which begins anew if it was without children at the end of any commit.
    /// Whether an overtaking snapshot has made a row before history shows it stale depends on them too.
    fn depends_on_its_step(&self, input: &Input) -> bool {
        input.entity.kind.domain() == Domain::Handbook
            || match &input.action {
                Action::Expire | Action::Revoke(_) => true,
                Action::History(snapshot)
                    if self.overtakers.get(&input.entity).is_some_and(|live| *live <= snapshot.version) =>
                {
                    true
                }
                Action::Snapshot(snapshot) | Action::Overtaking(snapshot) | Action::History(snapshot) => {
                    snapshot.body.parents().iter().any(|parent| self.overdue.contains(&parent))
                }
                _ => false,
            }
    }

    fn note(&mut self, inputs: &[Input]) {
        for Input { entity, action, .. } in inputs {
            if let Action::Overtaking(live) = action {
                self.overtakers
                    .entry(*entity)
                    .and_modify(|lowest| *lowest = live.version.min(*lowest))
                    .or_insert(live.version);
            }
            match action {
                Action::Expire => _ = self.overdue.insert(*entity),
                Action::Snapshot(_) | Action::Overtaking(_) | Action::History(_) if entity.kind.has_children() => {
                    _ = self.overdue.remove(entity)
                }
                Action::HistoryLoaded => _ = self.overtakers.remove(entity),
                Action::Claim(true) => _ = self.derived.claims.insert(entity.id),
                Action::Claim(false) => _ = self.derived.claims.remove(&entity.id),
                _ => {}
            }
        }
    }

    async fn step(&mut self, inputs: &mut Vec<Input>) -> Result<()> {
        if !inputs.is_empty() {
            self.follow(self.workers.step(std::mem::take(inputs))).await?;
        }
        Ok(())
    }

    /// Takes in the step before `next`, while that one runs.
    async fn follow(&mut self, next: Running) -> Result<Vec<Outcome>> {
        let outcomes = std::mem::replace(&mut self.running, next).finish().await?;
        outcomes.iter().for_each(|outcome| self.derived.absorb(outcome));
        Ok(outcomes)
    }
}
