//! An object's facts: its prices and sales. Like its events, they are kept until it has a row.
//!
//! A sale belongs to the building that the object's newest snapshot names. If that has not come, it
//! belongs where the row is then, or else where the row first appears.

use differential_dataflow::consolidation::consolidate;
use talent_sync_model::change::newest_accepted;
use talent_sync_model::history::{Fact, Place};
use talent_sync_model::labels::Source;
use talent_sync_model::overtaking::Overtaking;
use talent_sync_model::row::Lineage;
use talent_sync_model::time::Timestamp;
use talent_sync_model::trade::Trade;

use super::Fold;

/// What takes back the stored facts that history may yet change.
pub(super) fn retractions(overtaking: Option<&Overtaking>, has_row: bool) -> Vec<(Fact, isize)> {
    let stored = overtaking.filter(|_| has_row).into_iter().flat_map(|overtaking| &overtaking.facts);
    stored.map(|fact| (*fact, -1)).collect()
}

impl Fold {
    pub(super) fn record(&mut self, old: Option<Trade>, new: Trade, actor: Source, occurred_at: Timestamp) {
        let Some(newest) = newest_accepted(&self.waiting, self.shown.as_ref()) else { return };
        let place = || {
            let building = newest.body.parents().owner.and_then(|building| self.placement_of(building));
            building.and_then(|building| building.before(self.now())).map_or(Place::Unknown(self.position), Place::from)
        };
        let facts = Fact::between(old, new, actor, occurred_at, newest, place).into_iter().flatten();
        self.overtaking.as_mut().map_or(&mut self.facts, |overtaking| &mut overtaking.facts).extend(facts);
    }

    /// Returns what the step adds to the stored facts, and takes from them. `lineage` is the row's, if any.
    pub(super) fn settle_facts(&mut self, lineage: Option<Lineage>) -> Vec<(Fact, isize)> {
        let mut overtaking = self.overtaking.take();
        let ahead = overtaking.as_mut().map_or(&mut [][..], |overtaking| &mut overtaking.facts);
        let mut facts = std::mem::take(&mut self.facts);
        self.place_sales(facts.iter_mut().chain(&mut *ahead), lineage);

        let mut changes = std::mem::take(&mut self.stored_ahead);
        let was_ahead = !changes.is_empty();
        if lineage.is_some() {
            changes.extend(facts.iter().chain(&*ahead).map(|fact| (*fact, 1)));
        } else {
            facts.shrink_to_fit();
            self.facts = facts;
        }
        if was_ahead {
            consolidate(&mut changes);
        }
        self.overtaking = overtaking;
        changes
    }

    fn place_sales<'a>(&self, facts: impl Iterator<Item = &'a mut Fact>, lineage: Option<Lineage>) {
        let mut stints = None;
        for place in facts.filter_map(Fact::place_mut) {
            let Place::Unknown(position) = *place else { continue };
            *place = lineage.map_or(Place::Unknown(None), |last| {
                let stints = stints.get_or_insert_with(|| self.stints(last));
                let mut since = stints.iter().filter(|stint| stint.until > (self.step, position));
                since.find_map(|stint| stint.lineage).unwrap_or(last).into()
            });
        }
    }
}
