//! An entity whose live events have overtaken its history.
//!
//! It shows the fold of its history so far, followed by what overtook it. Each further snapshot of
//! the history goes in between, and the rest is folded again. Once the history is whole, that is the
//! fold in offset order. Consumers see only the net change, so their events stay an unbroken chain.

use std::mem::{replace, take};
use std::sync::Arc;

use talent_sync_model::event::Snapshot;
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
            self.overtaking = Some(Box::new(Overtaking { behind: self.fate(), ahead: Vec::new() }));
        }
        let Some(overtaking) = &mut self.overtaking else { return };
        match action {
            Action::Snapshot(live) | Action::Overtaking(live) => {
                overtaking.ahead.push(Overtaker::Snapshot(live.clone()))
            }
            Action::Pin(change) => overtaking.ahead.push(Overtaker::Pin(change.clone())),
            Action::AcceptStatus(_) => overtaking.ahead.push(Overtaker::AcceptStatus),
            Action::HistoryLoaded | Action::Revoke(_) => self.overtaking = None,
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
        self.accept(history, None);
        overtaking.behind = self.fate();
        for step in &overtaking.ahead {
            match step {
                Overtaker::Snapshot(live) => self.accept(live, None),
                Overtaker::Pin(change) => self.trade = self.trade.map(|trade| trade.after_pin(change)),
                Overtaker::AcceptStatus => self.trade = self.trade.map(Trade::after_accepting_refused),
            }
        }
        (self.events, self.letters, self.cause, self.trouble.rejected) = unheard;
        (self.decided_trade, self.overtaking) = (had_decided, Some(overtaking));
        let after = self.take_on(before);
        self.move_to(after, history);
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
            self.show(shown);
        }
        let Some((old, new)) = self.trade.zip(after.trade).filter(|(old, new)| old != new) else { return };
        self.decided_trade = true;
        self.decide(Source::TalentSync, &history.cause, |_| new);
        let is_newly_refused = new.refused_status.is_some() && old.refused_status.is_none();
        let is_newly_held = new.has_hold_conflict() && !old.has_hold_conflict();
        let conflicts =
            [is_newly_refused.then_some(new), is_newly_held.then_some(Trade { refused_status: None, ..new })];
        for letter in conflicts.into_iter().flatten().filter_map(|trade| NewLetter::trade_conflict(&newest, trade)) {
            self.open(letter);
        }
    }
}
