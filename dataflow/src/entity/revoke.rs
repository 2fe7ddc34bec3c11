//! What a revocation does to its entity: the replacement applies as one ordinary change.

use std::sync::Arc;

use talent_sync_model::entities::Body;
use talent_sync_model::event::Snapshot;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Source;
use talent_sync_model::letter::{Code, NewLetter};
use talent_sync_model::revocation::Revocation;
use talent_sync_model::trade::Trade;

use super::Fold;

impl Fold {
    /// Drops what waits of the revoked event. Returns the snapshot that must take its place.
    pub(super) fn forget<'a>(&mut self, revocation: &'a Revocation) -> Option<&'a Arc<Snapshot>> {
        self.revoked.event_ids.push(revocation.event_id);
        self.waiting.retain(|waiting| waiting.snapshot.event_id != revocation.event_id);
        if revocation.is_overtaken {
            return None;
        }
        let version = revocation.replacement.as_ref().map(|replacement| replacement.version);
        self.waiting.retain(|waiting| Some(waiting.snapshot.version) < version);
        self.revoked.is_vacant = version.is_none();
        revocation.replacement.as_ref()
    }

    pub(super) fn revoke(&mut self, revocation: &Revocation) {
        let was_barred = self.is_barred_by_claim() && !self.waiting.is_empty();
        if let Some(replacement) = self.forget(revocation) {
            self.note_candidate(replacement);
            if !self.shows(replacement) {
                self.show_or_wait(replacement, None);
            }
            if let Body::PropertyObject(object) = &replacement.body {
                self.decided_trade = true;
                self.decide(Source::TalentSync, &revocation.cause, |trade| trade.restated(object, revocation.is_sold));
                if let Some(letter) = self.trade.and_then(|trade| NewLetter::trade_conflict(replacement, trade)) {
                    self.open(letter);
                }
            }
            self.cause = Some(revocation.cause.clone());
        } else if revocation.is_overtaken {
            if self.name.kind == Kind::PropertyObject && !revocation.is_sold {
                self.decided_trade = true;
                self.decide(Source::TalentSync, &revocation.cause, Trade::after_accepting_refused);
            }
        } else if self.shown.is_none() {
            (self.trade, self.events, self.facts) = Default::default();
            if was_barred {
                self.resolve(Code::TalentDuplicate);
            }
        }
    }
}
