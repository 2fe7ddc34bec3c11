//! One entity's state, and what a step does to it.
//!
//! The row shows the highest accepted snapshot whose parents all have rows. A higher one waits,
//! and the row keeps its fields meanwhile. An object's status and price do not wait: they follow
//! every accepted snapshot, and until the object has a row its events are kept.

mod history;
mod overtaking;
pub mod record;
mod revoke;
mod timeline;
mod trade;

use std::sync::Arc;

use smallvec::SmallVec;
use talent_sync_model::change::{Backlog, Change, Waiting, Write};
use talent_sync_model::entities::Body;
use talent_sync_model::event::{Cause, Snapshot};
use talent_sync_model::history::Fact;
use talent_sync_model::id::{CommandId, Id, Version};
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{Domain, EntityRef, Kind};
use talent_sync_model::labels::Source;
use talent_sync_model::letter::{Code, LetterAction, LetterChange, NewLetter};
use talent_sync_model::overtaking::Overtaking;
use talent_sync_model::revocation::Revoked;
use talent_sync_model::row::{Detail, Lineage, Moment, Placement, Row};
use talent_sync_model::trade::{Trade, TradeEvent};

use crate::parents::Present;
use crate::steps::Step;

#[derive(Clone, Default)]
pub struct Entity {
    row: Option<Row>,
    /// Boxed, because nearly every entity has none.
    trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Default, PartialEq)]
struct Trouble {
    backlog: Option<Arc<Backlog>>,
    /// While there is a backlog: the parents with rows that it or the row names.
    present: SmallVec<[Present; 2]>,
    is_claimed_by_pin: bool,
    /// The highest version among this entity's undecodable events that nothing has superseded.
    rejected: Option<Version>,
}

impl Entity {
    /// Whether this is an object with a row, which PIN can write at any time.
    pub fn is_open_to_pin(&self) -> bool {
        self.row.as_ref().is_some_and(|row| row.trade().is_some())
    }

    pub fn into_row(self) -> Option<Row> {
        self.row
    }

    pub fn advance<'a>(
        &mut self,
        name: EntityRef,
        step: Step,
        parents: &[(Id, Present)],
        inputs: impl IntoIterator<Item = (Option<Position>, &'a Input)>,
    ) -> Change {
        let mut fold = Fold::begin(name, step, std::mem::take(self));
        for (_, present) in parents {
            fold.learn(present);
        }
        fold.release_waiting();
        for (position, input) in inputs {
            fold.apply(position, input);
        }
        let change;
        (*self, change) = fold.finish();
        change
    }
}

/// An entity in the middle of a step.
struct Fold {
    name: EntityRef,
    step: Step,
    old: Option<Row>,
    trouble: Trouble,
    shown: Option<Arc<Snapshot>>,
    waiting: Vec<Waiting>,
    revoked: Revoked,
    overtaking: Option<Box<Overtaking>>,
    trade: Option<Trade>,
    is_archived: bool,
    events: Vec<TradeEvent>,
    /// Those that are final, and not yet stored.
    facts: Vec<Fact>,
    stored_ahead: Vec<(Fact, isize)>,
    /// Since when each snapshot that would place the entity anew has been accepted.
    candidates: SmallVec<[(Moment, Arc<Snapshot>); 2]>,
    letters: Vec<LetterChange>,
    position: Option<Position>,
    /// The latest of the entity's own inputs that changed what its row shows.
    cause: Option<Cause>,
    /// What Talent's side decided depends on PIN's columns, so the commit must lock the row.
    decided_trade: bool,
    republish: bool,
}

impl Fold {
    fn begin(name: EntityRef, step: Step, Entity { row, trouble }: Entity) -> Self {
        let mut trouble = trouble.map(|trouble| *trouble).unwrap_or_default();
        let Backlog { waiting, trade, kept_events, kept_facts, revoked, overtaking } =
            trouble.backlog.as_deref().cloned().unwrap_or_default();
        if let (Some(row), [], None) = (&row, &waiting[..], &overtaking) {
            // A row's parents are present, and what it took from its owner is in its own placement.
            trouble.present =
                row.snapshot.body.parents().iter().map(|parent| (parent, row.placement.clone())).collect();
        }
        let accepted = row.iter().map(|row| &row.snapshot).chain(waiting.iter().map(|waiting| &waiting.snapshot));
        Self {
            name,
            step,
            facts: kept_facts,
            stored_ahead: history::retractions(overtaking.as_deref(), row.is_some()),
            candidates: accepted.map(|snapshot| ((step, None), snapshot.clone())).collect(),
            shown: row.as_ref().map(|row| row.snapshot.clone()),
            trade: row.as_ref().map_or(trade, Row::trade),
            is_archived: row.as_ref().is_some_and(Row::is_archived),
            old: row,
            trouble,
            waiting,
            revoked,
            overtaking,
            events: kept_events,
            letters: Vec::new(),
            position: None,
            cause: None,
            decided_trade: false,
            republish: false,
        }
    }

    fn learn(&mut self, news: &Present) {
        self.trouble.present.retain(|(parent, _)| *parent != news.0);
        self.trouble.present.push(news.clone());
    }

    fn apply(&mut self, position: Option<Position>, input: &Input) {
        self.position = position;
        self.keep_ahead(&input.action);
        match &input.action {
            Action::Snapshot(snapshot) | Action::Overtaking(snapshot) => self.accept(snapshot, input.command),
            Action::History(snapshot) => self.insert_history(snapshot),
            Action::HistoryLoaded => {}
            Action::Pin(change) => self.decide(Source::Crm, &change.cause, |trade| trade.after_pin(change)),
            Action::AcceptStatus(cause) => {
                self.decided_trade = true;
                self.decide(Source::TalentSync, cause, Trade::after_accepting_refused);
            }
            Action::Republish(cause) => (self.republish, self.cause) = (true, Some(Cause::clone(cause))),
            Action::Revoke(revocation) => self.revoke(revocation),
            Action::Rejected(version) => self.reject(*version),
            Action::Claim(is_held) => {
                self.trouble.is_claimed_by_pin = *is_held;
                self.release_waiting();
            }
            Action::StoredSnapshot(snapshot) => {
                self.show_or_wait(snapshot, None);
                if let Body::PropertyObject(object) = &snapshot.body {
                    self.trade.get_or_insert(Trade::first(object));
                }
            }
            Action::StoredTrade(trade) => self.trade = Some(*trade),
            Action::StoredBacklog(backlog) => {
                self.waiting.clone_from(&backlog.waiting);
                self.revoked.clone_from(&backlog.revoked);
                self.overtaking.clone_from(&backlog.overtaking);
                self.events.clone_from(&backlog.kept_events);
                self.facts.clone_from(&backlog.kept_facts);
                self.stored_ahead = history::retractions(self.overtaking.as_deref(), self.shown.is_some());
                self.trade = backlog.trade.or(self.trade);
            }
            Action::Expire
            | Action::StoredSales(_)
            | Action::RevokeName(..)
            | Action::Stale(_)
            | Action::Archive(_)
            | Action::StoredRecord { .. } => {
                unreachable!("deadlines and sales have their own operators, and the rest go to a record")
            }
        }
    }

    fn accept(&mut self, snapshot: &Arc<Snapshot>, command: Option<CommandId>) {
        self.show_or_wait(snapshot, command);
        self.follow_talent(snapshot);
    }

    fn shows(&self, snapshot: &Snapshot) -> bool {
        self.shown.as_ref().is_some_and(|shown| shown.shows_as(snapshot))
    }

    fn is_barred_by_claim(&self) -> bool {
        self.trouble.is_claimed_by_pin && self.shown.is_none()
    }

    fn placement_of(&self, parent: EntityRef) -> Option<&Arc<Placement>> {
        self.trouble.present.iter().find(|(present, _)| *present == parent).map(|(_, placement)| placement)
    }

    fn can_show(&self, snapshot: &Snapshot) -> bool {
        !self.is_barred_by_claim() && snapshot.body.parents().iter().all(|parent| self.placement_of(parent).is_some())
    }

    fn show_or_wait(&mut self, snapshot: &Arc<Snapshot>, command: Option<CommandId>) {
        self.note_candidate(snapshot);
        if self.can_show(snapshot) {
            self.waiting.clear();
            return self.show(snapshot.clone());
        }
        self.wait(snapshot, command);
        if self.is_barred_by_claim() {
            self.open(NewLetter::talent_duplicate(snapshot));
        }
    }

    fn wait(&mut self, snapshot: &Arc<Snapshot>, command: Option<CommandId>) {
        // An older snapshot with the same parents could never show before this one.
        let parents = snapshot.body.parents();
        let overtaken = self.waiting.iter().rposition(|waiting| waiting.snapshot.body.parents() == parents);
        let overtaken = overtaken.map(|index| self.waiting.remove(index)).filter(|older| older.command == command);
        let events = 1 + overtaken.map_or(0, |older| older.events);
        self.waiting.push(Waiting::new(snapshot.clone(), command, events));
    }

    /// The place of the highest waiting snapshot whose parents are there.
    fn releasable(&self) -> Option<usize> {
        self.waiting.iter().rposition(|waiting| self.can_show(&waiting.snapshot))
    }

    fn release(&mut self, highest: usize) -> Waiting {
        let released = self.waiting.drain(..=highest).next_back().expect("the range holds a snapshot");
        self.show(released.snapshot.clone());
        released
    }

    fn release_waiting(&mut self) {
        self.release_behind();
        if let Some(highest) = self.releasable() {
            self.release(highest);
            if self.name.kind == Kind::Developer {
                self.resolve(Code::TalentDuplicate);
            }
        }
    }

    /// Closes the letters of the undecodable events up to `version`.
    fn supersede(&mut self, version: Version) {
        if let Some(rejected) = self.trouble.rejected {
            self.note(LetterAction::Supersede { entity: self.name, version, is_new: true });
            self.trouble.rejected = (rejected > version).then_some(rejected);
        }
    }

    fn show(&mut self, snapshot: Arc<Snapshot>) {
        self.supersede(snapshot.version);
        self.cause = None;
        self.shown = Some(snapshot);
    }

    fn reject(&mut self, version: Option<Version>) {
        match version
            .zip(self.shown.as_ref().filter(|_| !self.revoked.is_vacant))
            .filter(|(version, shown)| *version < shown.version)
        {
            Some((version, _)) => self.note(LetterAction::Supersede { entity: self.name, version, is_new: false }),
            None => self.trouble.rejected = self.trouble.rejected.max(Some(version.unwrap_or_default())),
        }
    }

    fn open(&mut self, letter: NewLetter) {
        self.note(LetterAction::Open(Box::new(NewLetter { lineage: self.lineage(), ..letter })));
    }

    fn resolve(&mut self, code: Code) {
        self.note(LetterAction::Resolve { entity: self.name, code });
    }

    fn note(&mut self, action: LetterAction) {
        self.letters.push(LetterChange { position: self.position, action });
    }

    fn owner(&self) -> Option<&Arc<Placement>> {
        self.placement_of(self.shown.as_ref()?.body.parents().owner?)
    }

    fn lineage(&self) -> Option<Lineage> {
        Some(self.owner().map(|owner| owner.lineage).unwrap_or_default().descend(self.shown.as_ref()?))
    }

    /// The event behind this step's change of the row: the entity's own, or else its owner's.
    fn cause_of(&self, shown: &Snapshot) -> Cause {
        let kept_its_snapshot = self.old.as_ref().is_some_and(|old| std::ptr::eq(&*old.snapshot, shown));
        let inherited = self.owner().filter(|_| kept_its_snapshot).map(|owner| &owner.cause);
        self.cause.as_ref().or(inherited).unwrap_or(&shown.cause).clone()
    }

    fn row(&self) -> Option<Row> {
        let (snapshot, lineage) = (self.shown.clone()?, self.lineage()?);
        // Nothing inherits from an object, so the objects of a building share its placement.
        let shared = self.owner().filter(|_| !self.name.kind.has_children());
        let has_sales_below = self.name.kind.has_children() && self.name.kind.domain() == Domain::Chessboard;
        let earlier = if has_sales_below { self.stints(lineage) } else { Vec::new() };
        let old = self.old.as_ref().map(|old| &old.placement);
        let unchanged = old.filter(|old| old.lineage == lineage && earlier.is_empty());
        let placement = match shared.or(unchanged) {
            Some(placement) => placement.clone(),
            None => Arc::new(Placement { lineage, cause: self.cause_of(&snapshot), earlier }),
        };
        let detail = match self.name.kind.domain() {
            Domain::Chessboard => self.trade.map_or(Detail::None, Detail::Object),
            Domain::Handbook => Detail::Record { is_archived: self.is_archived },
        };
        Some(Row { snapshot, placement, detail })
    }

    fn finish(mut self) -> (Entity, Change) {
        let new = self.row();
        let (write, is_upserted) = match (&self.old, &new) {
            (None, Some(_)) => (Some(Write::Insert), true),
            (Some(old), Some(new)) => (
                (self.decided_trade || !old.has_fields_of(new)).then_some(Write::Update),
                self.republish || !old.looks_like(new),
            ),
            (_, None) => (None, false),
        };
        let upserted = new.as_ref().filter(|_| is_upserted).map(|row| self.cause_of(&row.snapshot));

        let facts = self.settle_facts(new.as_ref().map(Row::lineage));
        let mut kept_events = if new.is_none() { std::mem::take(&mut self.events) } else { Vec::new() };
        // A whole catalogue can wait at once, and spare room would add up.
        kept_events.shrink_to_fit();
        self.waiting.shrink_to_fit();
        let backlog = Backlog {
            waiting: self.waiting,
            trade: self.trade.filter(|_| new.is_none()),
            kept_events,
            kept_facts: self.facts,
            revoked: self.revoked,
            overtaking: self.overtaking,
        };
        let is_unsettled = !backlog.waiting.is_empty() || backlog.overtaking.is_some();
        let overtaken = || backlog.overtaking.iter().flat_map(|overtaking| overtaking.snapshots());
        let named = || backlog.waiting.iter().map(|waiting| &waiting.snapshot).chain(&self.shown).chain(overtaken());
        self.trouble
            .present
            .retain(|(parent, _)| is_unsettled && named().any(|snapshot| snapshot.body.parents().contains(*parent)));
        let new_backlog = (is_unsettled || !backlog.revoked.event_ids.is_empty()).then(|| Arc::new(backlog));
        let old_backlog = std::mem::replace(&mut self.trouble.backlog, new_backlog.clone());

        let trouble = (self.trouble != Trouble::default()).then(|| Box::new(self.trouble));
        let change = Change {
            write,
            upserted,
            events: self.events,
            facts,
            letters: self.letters,
            backlog: (old_backlog != new_backlog).then_some([old_backlog, new_backlog]),
            ..Change::between(self.name, self.old, new.clone())
        };
        (Entity { row: new, trouble }, change)
    }
}
