//! A handbook record in the middle of a step.
//!
//! It is an entity that can be archived, and whose snapshots need more than their parents: they
//! wait until [`crate::records`] admits them, as they may conflict with other records.

use std::sync::Arc;

use talent_sync_model::change::{Change, Waiting};
use talent_sync_model::entities::Body;
use talent_sync_model::event::Snapshot;
use talent_sync_model::handbook::{Archiving, Audit, Mention, RecordNews, SyncState, Weight};
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::ArchiveOutcome;
use talent_sync_model::letter::{Code, LetterAction, NewLetter};

use super::{Entity, Fold};
use crate::parents::Present;
use crate::steps::Step;

/// What a conflict with other records depends on.
#[derive(Clone, Default)]
pub struct Standing {
    pub row: Option<Stance>,
    /// The highest snapshot that waits for nothing but its admission.
    pub candidate: Option<Stance>,
    /// The highest accepted snapshot.
    pub newest: Option<Stance>,
}

#[derive(Clone)]
pub struct Stance {
    pub snapshot: Arc<Snapshot>,
    /// Whether the record is archived with this snapshot showing.
    pub is_archived: bool,
}

/// Where the step is: at which log entry, if any, and how many mentions it has made.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub position: Option<Position>,
    mentions: usize,
}

pub struct Record {
    fold: Fold,
    conflict: Code,
    has_open_letter: bool,
    is_seen: bool,
    news: RecordNews,
}

impl Record {
    pub fn begin(name: EntityRef, entity: Entity, conflict: Code) -> Self {
        let fold = Fold::begin(name, Step::default(), entity);
        let has_open_letter = fold.waiting.iter().any(|waiting| waiting.is_barred);
        Self { fold, conflict, has_open_letter, is_seen: false, news: RecordNews::default() }
    }

    pub fn learn(&mut self, country: &Present) {
        self.fold.learn(country);
    }

    pub fn standing(&self) -> Standing {
        let Fold { shown, waiting, is_archived, .. } = &self.fold;
        let row = shown.clone().map(|snapshot| Stance { snapshot, is_archived: *is_archived });
        let stance = |waiting: &Waiting| Stance {
            snapshot: waiting.snapshot.clone(),
            is_archived: *is_archived && waiting.precedes_archive,
        };
        let candidate = self.fold.releasable().map(|index| stance(&waiting[index]));
        Standing { candidate, newest: waiting.last().map(stance).or(row.clone()), row }
    }

    /// `objection` is why the record could not leave the archive now, if the input asks for that.
    pub fn apply(&mut self, input: &Input, objection: Option<String>, turn: &mut Turn) {
        self.fold.position = turn.position;
        self.is_seen |=
            matches!(input.action, Action::Snapshot(_) | Action::Stale(_) | Action::Rejected(_) | Action::Revoke(_));
        match &input.action {
            Action::Snapshot(snapshot) | Action::StoredSnapshot(snapshot) => {
                self.fold.revoked.is_vacant = false;
                self.fold.wait(snapshot, input.command);
            }
            Action::Revoke(revocation) => {
                if let Some(replacement) = self.fold.forget(revocation) {
                    // It is no newer event, so it restores nothing.
                    self.fold
                        .waiting
                        .push(Waiting { precedes_archive: true, ..Waiting::new(replacement.clone(), None, 1) });
                }
                self.close_letter_if_unbarred();
            }
            Action::Stale(snapshot) => {
                // Talent can mend a city's region, and so its last re-emit, without raising its version.
                if self.fold.shown.as_ref().is_some_and(|shown| shown.version == snapshot.version) {
                    self.fold.supersede(snapshot.version);
                }
                self.note_reemit(snapshot, turn)
            }
            Action::Archive(wish) => {
                let audit = audit(input, wish, self.fold.shown.as_ref().map(|_| self.fold.is_archived), objection);
                if audit.outcome == ArchiveOutcome::Done {
                    (self.fold.is_archived, self.fold.cause) = (wish.is_archived, Some(wish.cause.clone()));
                    self.fold.waiting.iter_mut().for_each(|waiting| waiting.precedes_archive = true);
                }
                self.news.audits.push(audit);
            }
            Action::StoredRecord { is_archived } => {
                self.fold.release(0);
                self.fold.is_archived = *is_archived;
            }
            _ => self.fold.apply(Some(input.position), input),
        }
    }

    /// Talent's resync sends a city's version again, with its region's current name.
    fn note_reemit(&mut self, city: &Arc<Snapshot>, turn: &mut Turn) {
        let region = |snapshot: &Snapshot| if let Body::City(city) = &snapshot.body { city.region_id } else { None };
        let is_repeated = |earlier: &Snapshot| {
            earlier.version == city.version && region(earlier).is_some_and(|id| region(city) == Some(id))
        };
        if self.fold.shown.as_deref().is_some_and(is_repeated) {
            self.mention(city.clone(), Weight::Repeated, turn);
        } else if let Some(waiting) = self.fold.waiting.iter_mut().find(|waiting| is_repeated(&waiting.snapshot)) {
            if waiting.reemitted.as_ref().unwrap_or(&waiting.snapshot).cause.occurred_at < city.cause.occurred_at {
                waiting.reemitted = Some(city.clone());
            }
            self.mention(city.clone(), Weight::Waiting, turn);
        }
    }

    fn mention(&mut self, city: Arc<Snapshot>, weight: Weight, turn: &mut Turn) {
        turn.mentions += 1;
        let turn = (turn.position.unwrap_or_default(), turn.mentions);
        self.news.mentions.push(Mention { turn, city, weight });
    }

    /// Shows the candidate.
    pub fn admit(&mut self, turn: &mut Turn) {
        self.fold.position = turn.position;
        let Waiting { snapshot, precedes_archive, reemitted, .. } =
            self.fold.release(self.fold.releasable().expect("only a candidate is admitted"));
        if !precedes_archive && std::mem::take(&mut self.fold.is_archived) {
            self.news.restores.push(snapshot.cause.clone());
        }
        if self.fold.name.kind == Kind::City {
            self.mention(snapshot.clone(), Weight::Accepted, turn);
            reemitted.into_iter().for_each(|city| self.mention(city, Weight::Repeated, turn));
        }
        self.close_letter_if_unbarred();
    }

    fn close_letter_if_unbarred(&mut self) {
        if self.has_open_letter && !self.fold.waiting.iter().any(|waiting| waiting.is_barred) {
            self.has_open_letter = false;
            self.fold.resolve(self.conflict);
        }
    }

    /// Keeps the candidate waiting, under a dead letter.
    pub fn bar(&mut self, detail: String) {
        let index = self.fold.releasable().expect("only a candidate is barred");
        if !std::mem::replace(&mut self.fold.waiting[index].is_barred, true) {
            let letter = NewLetter::conflict(self.conflict, &self.fold.waiting[index].snapshot, detail);
            self.fold.note(LetterAction::Open(Box::new(letter)));
            self.has_open_letter = true;
        }
    }

    pub fn finish(mut self) -> (Entity, Change) {
        let newest = self.standing().newest.filter(|_| self.is_seen).map(|newest| newest.snapshot);
        self.news.seen =
            newest.map(|newest| SyncState { version: Some(newest.version), event_at: newest.cause.occurred_at });
        let (entity, change) = self.fold.finish();
        (entity, Change { record: Some(Box::new(self.news)), ..change })
    }
}

/// Judges an administrator's wish. `is_archived` is `None` for a record that has no row.
pub fn audit(input: &Input, wish: &Arc<Archiving>, is_archived: Option<bool>, objection: Option<String>) -> Audit {
    let (outcome, detail) = match is_archived {
        None => (ArchiveOutcome::NotFound, None),
        Some(is_archived) if is_archived == wish.is_archived => (ArchiveOutcome::Unchanged, None),
        Some(_) if objection.is_some() => (ArchiveOutcome::Refused, objection),
        Some(_) => (ArchiveOutcome::Done, None),
    };
    Audit { wish: wish.clone(), position: input.position, command: input.command, outcome, detail }
}
