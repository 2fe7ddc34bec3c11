//! What leaves the dataflow.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::{Cause, Snapshot};
use crate::handbook::RecordNews;
use crate::history::Fact;
use crate::id::CommandId;
use crate::kind::{Domain, EntityRef};
use crate::labels::WaitState;
use crate::letter::LetterChange;
use crate::overtaking::Overtaking;
use crate::revocation::Revoked;
use crate::row::Row;
use crate::trade::{Trade, TradeEvent};

/// What one step of the dataflow did to one entity.
#[derive(Clone, Debug)]
pub struct Change {
    pub entity: EntityRef,
    /// The row before and after the step. A retraction and an insertion are one `UPDATE`.
    pub old: Option<Row>,
    pub new: Option<Row>,
    pub write: Option<Write>,
    /// The cause of the `-upserted` event, if one goes out.
    pub upserted: Option<Cause>,
    pub events: Vec<TradeEvent>,
    /// Prices and sales to store, or with -1 to take back.
    pub facts: Vec<(Fact, isize)>,
    pub letters: Vec<LetterChange>,
    /// The backlog before and after the step, if it changed.
    pub backlog: Option<[Option<Arc<Backlog>>; 2]>,
    /// Only in the handbook.
    pub record: Option<Box<RecordNews>>,
    /// PIN reached the row first, so this takes the place of the same epoch's earlier change.
    pub is_redone: bool,
    /// The sales of that earlier change.
    pub undone_sales: Vec<(Fact, isize)>,
}

impl Change {
    /// A change that has nothing to write or publish yet.
    pub fn between(entity: EntityRef, old: Option<Row>, new: Option<Row>) -> Self {
        let (events, facts, letters) = Default::default();
        Self {
            entity,
            old,
            new,
            write: None,
            upserted: None,
            events,
            facts,
            letters,
            backlog: None,
            record: None,
            is_redone: false,
            undone_sales: Vec::new(),
        }
    }

    /// Whether neither the sinks, a replay nor the entity's descendants have anything to learn from this.
    pub fn is_idle(&self) -> bool {
        let unpublished = |row: &Option<Row>| {
            row.as_ref().map(|row| (row.lineage(), row.trade(), row.placement.earlier.last().map(|stint| stint.until)))
        };
        self.write.is_none()
            && self.upserted.is_none()
            && self.events.is_empty()
            && self.facts.is_empty()
            && self.letters.is_empty()
            && self.backlog.is_none()
            && self.record.is_none()
            && unpublished(&self.old) == unpublished(&self.new)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Insert,
    Update,
}

/// The part of an entity's state that no row shows. It is stored as JSON in `sync.backlogs`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// Above the snapshot that shows, the highest for each set of parents, in rising order.
    pub waiting: Vec<Waiting>,
    /// The status and price of an object that has no row yet, and its events and facts so far.
    pub trade: Option<Trade>,
    pub kept_events: Vec<TradeEvent>,
    pub kept_facts: Vec<Fact>,
    pub revoked: Revoked,
    pub overtaking: Option<Box<Overtaking>>,
}

impl Backlog {
    pub const FORMAT: i16 = 1;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub snapshot: Arc<Snapshot>,
    /// The command that brought it, and how many of that command's events it stands for.
    pub command: Option<CommandId>,
    pub events: i64,
    /// In the handbook: its parents are there, but it conflicts with another record.
    pub is_barred: bool,
    /// The record was archived after this came, so it restores nothing.
    pub precedes_archive: bool,
    /// A city's same version as Talent last sent it, for its region.
    pub reemitted: Option<Arc<Snapshot>>,
}

impl Waiting {
    pub fn new(snapshot: Arc<Snapshot>, command: Option<CommandId>, events: i64) -> Self {
        Self { snapshot, command, events, is_barred: false, precedes_archive: false, reemitted: None }
    }
}

pub fn newest_accepted<'a>(waiting: &'a [Waiting], shown: Option<&'a Arc<Snapshot>>) -> Option<&'a Arc<Snapshot>> {
    waiting.last().map(|waiting| &waiting.snapshot).or(shown)
}

/// A step in the wait for one parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WaitChange {
    pub parent: EntityRef,
    /// `None` when the wait begins.
    pub old_state: Option<WaitState>,
    pub state: WaitState,
    /// For a finished wait, the children that it had last.
    pub children: i64,
}

/// What records are counted under: the command that brought them, if any, and their domain.
pub type Account = (Option<CommandId>, Domain);

/// What became of some incoming records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub applied: i64,
    pub stale: i64,
    pub waiting: i64,
    pub dead: i64,
    pub tombstones: i64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.applied += other.applied;
        self.stale += other.stale;
        self.waiting += other.waiting;
        self.dead += other.dead;
        self.tombstones += other.tombstones;
    }
}
