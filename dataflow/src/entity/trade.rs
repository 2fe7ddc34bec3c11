//! An object's status and price, and the events and letters that a change of them brings.

use talent_sync_model::entities::Body;
use talent_sync_model::event::{Cause, Snapshot};
use talent_sync_model::labels::Source;
use talent_sync_model::letter::{Code, NewLetter};
use talent_sync_model::trade::Trade;

use super::Fold;

impl Fold {
    pub(super) fn follow_talent(&mut self, snapshot: &Snapshot) {
        let follows_revoked = std::mem::take(&mut self.revoked.is_vacant);
        let Body::PropertyObject(object) = &snapshot.body else { return };
        if self.trade.is_none() {
            self.trade = Some(Trade::first(object));
            self.record(None, Trade::first(object), Source::TalentSync, snapshot.cause.occurred_at);
        }
        self.decided_trade = true;
        self.decide(Source::TalentSync, &snapshot.cause, |trade| {
            if follows_revoked { trade.restated(object, false) } else { trade.after_snapshot(object) }
        });
        if let Some(letter) = self.trade.and_then(|trade| NewLetter::trade_conflict(snapshot, trade)) {
            self.open(letter);
        }
    }

    pub(super) fn decide(&mut self, actor: Source, cause: &Cause, decision: impl FnOnce(Trade) -> Trade) {
        let Some(old) = self.trade else { return };
        let new = decision(old);
        if new != old {
            self.record(Some(old), new, actor, cause.occurred_at);
            self.announce(old, new, actor, cause);
        }
    }

    pub(super) fn announce(&mut self, old: Trade, new: Trade, actor: Source, cause: &Cause) {
        self.trade = Some(new);
        self.cause = Some(cause.clone());
        self.events.extend(old.events_to(new, actor, cause));
        if old.has_hold_conflict() && !new.has_hold_conflict() {
            self.resolve(Code::HoldConflict);
        }
        if old.refused_status.is_some() && new.refused_status.is_none() {
            self.resolve(Code::InvalidStatusTransition);
        }
    }
}
