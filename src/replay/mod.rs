//! Derives the tables again from the log alone, for `verify` and `rebuild`.
//!
//! Each entity's last state is kept, with its prices and sales. A step of the dataflow has a fixed cost, so neighbouring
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
use talent_sync_model::aggregate::{Figures, Group};
use talent_sync_model::change::{Backlog, WaitChange};
use talent_sync_model::handbook::SyncState;
use talent_sync_model::history::Fact;
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{Domain, EntityRef};
use talent_sync_model::labels::WaitState;
use talent_sync_model::letter::NewLetter;
use talent_sync_model::log::PROJECTOR_VERSION;
use talent_sync_model::row::Row;

use self::workers::{Outcome, Running, Workers};
use crate::terminal::Progress;

const STEP_INPUTS: usize = 50_000;

/// What the log leads to.
#[derive(Default)]
struct Derived {
    rows: HashMap<EntityRef, Row>,
    aggregates: BTreeMap<Group, Figures>,
    facts: HashMap<Id, Vec<Fact>>,
    backlogs: HashMap<EntityRef, Arc<Backlog>>,
    open_waits: HashMap<EntityRef, WaitChange>,
    sync_states: HashMap<EntityRef, SyncState>,
    claims: BTreeSet<Id>,
    /// By fingerprint: the first record that did not decode, with its epoch.
    misfits: BTreeMap<Vec<u8>, (i64, Position, NewLetter)>,
}

impl Derived {
    /// The rows of the relation that `sample` belongs in.
    fn aggregates_like(&self, sample: Group) -> impl Iterator<Item = (Group, Figures)> {
        let rows = self.aggregates.iter().map(|(group, figures)| (*group, *figures));
        rows.filter(move |(group, _)| group.table() == sample.table())
    }

    fn absorb(&mut self, Outcome { changes, aggregates, waits }: &Outcome) {
        for change in changes {
            self.rows.extend(change.new.clone().map(|row| (change.entity, row)));
            self.sync_states.extend(change.record.as_ref().and_then(|news| Some((change.entity, news.seen?))));
            for &(fact, diff) in &change.facts {
                let facts = self.facts.entry(change.entity.id).or_default();
                for _ in 0..diff.abs() {
                    match diff > 0 {
                        true => facts.push(fact),
                        false => _ = facts.remove(facts.iter().rposition(|kept| *kept == fact).expect("it was stored")),
                    }
                }
            }
            match &change.backlog {
                Some([_, Some(backlog)]) => _ = self.backlogs.insert(change.entity, backlog.clone()),
                Some([_, None]) => _ = self.backlogs.remove(&change.entity),
                None => {}
            }
        }
        for (group, figures) in aggregates {
            match figures {
                Some(figures) => self.aggregates.insert(*group, *figures),
                None => self.aggregates.remove(group),
            };
        }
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
    /// The entities whose history has been overtaken.
    overtakers: HashSet<EntityRef>,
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
    /// So does what an overtaking snapshot has done by the time that more history goes in front of it.
    fn depends_on_its_step(&self, input: &Input) -> bool {
        input.entity.kind.domain() == Domain::Handbook
            || match &input.action {
                Action::Expire | Action::Revoke(_) | Action::Claim(_) => true,
                Action::History(_) if self.overtakers.contains(&input.entity) => true,
                Action::Snapshot(snapshot) | Action::Overtaking(snapshot) | Action::History(snapshot) => {
                    snapshot.body.parents().iter().any(|parent| self.overdue.contains(&parent))
                }
                _ => false,
            }
    }

    fn note(&mut self, inputs: &[Input]) {
        for Input { entity, action, .. } in inputs {
            self.overtakers.extend(matches!(action, Action::Overtaking(_)).then_some(*entity));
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
