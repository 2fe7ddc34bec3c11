//! An entity whose live events have overtaken its history.
//!
//! It shows the fold of its history so far, followed by what overtook it. Each further snapshot of
//! the history goes in between, and the rest is folded again. Once the history is whole, that is the
//! fold in offset order. Consumers see only the net change, so their events stay an unbroken chain.
//! The prices and sales of what overtook are stored at once, and replaced when the fold changes them.

use std::collections::{BTreeMap, VecDeque};
use std::mem::{replace, take};
use std::sync::Arc;

use talent_sync_model::event::{Cause, Snapshot};
use talent_sync_model::history::{Fact, Place};
use talent_sync_model::input::Action;
use talent_sync_model::labels::Source;
use talent_sync_model::letter::NewLetter;
use talent_sync_model::overtaking::{Fate, Overtaker, Overtaking};
use talent_sync_model::trade::Trade;

use super::Fold;

impl Fold {
    /// Notes an input, before it applies, if history may yet have to go in front of it.
    pub(super) fn keep_ahead(&mut self, action: &Action) {
        if matches!(action, Action::Overtaking(_)) && self.overtaking.is_none() {
            self.overtaking = Some(Box::new(Overtaking { behind: self.fate(), ahead: Vec::new(), facts: Vec::new() }));
        }
        let Some(overtaking) = &mut self.overtaking else { return };
        match action {
            Action::Snapshot(live) | Action::Overtaking(live) => {
                overtaking.ahead.push(Overtaker::Snapshot(live.clone()))
            }
            Action::Pin(change) => overtaking.ahead.push(Overtaker::Pin(change.clone())),
            Action::AcceptStatus(cause) => overtaking.ahead.push(Overtaker::AcceptStatus(cause.occurred_at)),
            Action::HistoryLoaded | Action::Revoke(_) => {
                self.facts.append(&mut overtaking.facts);
                self.overtaking = None;
            }
            _ => {}
        }
    }

    /// A parent that comes also releases what waits in the history.
    pub(super) fn release_behind(&mut self) {
        let Some(mut overtaking) = self.overtaking.take() else { return };
        let Fate { shown, waiting, .. } = &mut overtaking.behind;
        if let Some(highest) = waiting.iter().rposition(|waiting| self.can_show(&waiting.snapshot)) {
            *shown = waiting.drain(..=highest).next_back().map(|released| released.snapshot);
        }
        self.overtaking = Some(overtaking);
    }

    pub(super) fn insert_history(&mut self, history: &Arc<Snapshot>) {
        let mut overtaking = self.overtaking.take().expect("the version guard knows what is overtaken");
        overtaking.ahead.retain(|step| !matches!(step, Overtaker::Snapshot(live) if live.version <= history.version));

        let before = self.take_on(take(&mut overtaking.behind));
        let unheard =
            (take(&mut self.events), take(&mut self.letters), self.cause.take(), self.trouble.rejected.take());
        let had_decided = self.decided_trade;
        let (candidates, first_new) = (take(&mut self.candidates), self.facts.len());
        self.accept(history, None);
        self.place_where_shown(first_new);
        overtaking.behind = self.fate();
        let first_ahead = self.facts.len();
        for step in &overtaking.ahead {
            match step {
                Overtaker::Snapshot(live) => self.accept(live, None),
                Overtaker::Pin(change) => self.decide(Source::Crm, &change.cause, |trade| trade.after_pin(change)),
                &Overtaker::AcceptStatus(occurred_at) => {
                    let cause = Cause { occurred_at, correlation_id: None };
                    self.decide(Source::TalentSync, &cause, Trade::after_accepting_refused)
                }
            }
        }
        let earlier = replace(&mut overtaking.facts, self.facts.split_off(first_ahead));
        keep_places(earlier, &mut overtaking.facts);
        self.candidates = candidates;
        (self.events, self.letters, self.cause, self.trouble.rejected) = unheard;
        (self.decided_trade, self.overtaking) = (had_decided, Some(overtaking));
        let after = self.take_on(before);
        self.move_to(after, history);
    }

    /// In offset order, the row would now show the history's snapshot.
    fn place_where_shown(&mut self, first: usize) {
        let Some(lineage) = self.lineage() else { return };
        let places = self.facts[first..].iter_mut().filter_map(Fact::place_mut);
        places.filter(|place| matches!(place, Place::Unknown(_))).for_each(|place| *place = lineage.into());
    }

    fn fate(&self) -> Fate {
        Fate { shown: self.shown.clone(), waiting: self.waiting.clone(), trade: self.trade }
    }

    /// Returns the fate that it had.
    fn take_on(&mut self, Fate { shown, waiting, trade }: Fate) -> Fate {
        Fate {
            shown: replace(&mut self.shown, shown),
            waiting: replace(&mut self.waiting, waiting),
            trade: replace(&mut self.trade, trade),
        }
    }

    fn move_to(&mut self, after: Fate, history: &Snapshot) {
        let newest = after.newest().expect("history has just been accepted").clone();
        self.waiting = after.waiting;
        // A row is never deleted, even if the history shows that its snapshot was stale.
        if let Some(shown) = after.shown.filter(|shown| !self.shows(shown)) {
            self.note_candidate(&shown);
            self.show(shown);
        }
        let Some((old, new)) = self.trade.zip(after.trade).filter(|(old, new)| old != new) else { return };
        self.decided_trade = true;
        self.announce(old, new, Source::TalentSync, &history.cause);
        let is_newly_refused = new.refused_status.is_some() && old.refused_status.is_none();
        let is_newly_held = new.has_hold_conflict() && !old.has_hold_conflict();
        let conflicts =
            [is_newly_refused.then_some(new), is_newly_held.then_some(Trade { refused_status: None, ..new })];
        for letter in conflicts.into_iter().flatten().filter_map(|trade| NewLetter::trade_conflict(&newest, trade)) {
            self.open(letter);
        }
    }
}

/// A sale that is folded again stays where it was made, though its building may have moved since.
fn keep_places(earlier: Vec<Fact>, facts: &mut [Fact]) {
    let mut places: BTreeMap<_, VecDeque<_>> = BTreeMap::new();
    for mut sale in earlier {
        if let Some(&mut place) = sale.place_mut() {
            places.entry(sale.occurred_at).or_default().push_back(place);
        }
    }
    for sale in facts {
        if let Some((places, place)) = places.get_mut(&sale.occurred_at).zip(sale.place_mut()) {
            *place = places.pop_front().filter(|kept| matches!(kept, Place::Project(..))).unwrap_or(*place);
        }
    }
}
