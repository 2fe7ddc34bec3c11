//! Where an entity was at each moment of a step.
//!
//! A row needs only the end of the step. A sale is frozen with its project and currency as of its own
//! place in the log, and a parent may move later in the same step. So a placement tells its children
//! what it was earlier in the step that made it, and the result does not depend on batching.

use std::sync::Arc;

use talent_sync_model::event::Snapshot;
use talent_sync_model::row::{Lineage, Moment, Stint};

use super::Fold;

impl Fold {
    pub(super) fn now(&self) -> Moment {
        (self.step, self.position)
    }

    /// Notes a snapshot that shows from now on, as soon as its parents are there.
    pub(super) fn note_candidate(&mut self, snapshot: &Arc<Snapshot>) {
        let site = |snapshot: &Snapshot| (snapshot.body.parents(), Lineage::default().descend(snapshot));
        if self.candidates.last().is_none_or(|(_, last)| site(last) != site(snapshot)) {
            self.candidates.push((self.now(), snapshot.clone()));
        }
    }

    /// The lineages that the entity had in this step, before the one that it ends with.
    pub(super) fn stints(&self, last: Lineage) -> Vec<Stint> {
        let of_parents = self.trouble.present.iter().flat_map(|(_, parent)| &parent.earlier).map(|stint| stint.until);
        let turns = self.candidates.iter().map(|(since, _)| *since).chain(of_parents);
        let mut turns: Vec<_> = turns.filter(|(step, position)| *step == self.step && position.is_some()).collect();
        turns.sort_unstable_by(|one, other| other.cmp(one));

        let mut stints: Vec<Stint> = Vec::new();
        for until in turns {
            let lineage = self.lineage_before(until);
            if lineage != stints.last().map_or(Some(last), |later| later.lineage) {
                stints.push(Stint { until, lineage });
            }
        }
        stints.reverse();
        stints
    }

    fn lineage_before(&self, moment: Moment) -> Option<Lineage> {
        let accepted = &self.candidates[..self.candidates.partition_point(|(since, _)| *since < moment)];
        accepted.iter().rev().find_map(|(_, snapshot)| {
            let (parents, lineage_of) = (snapshot.body.parents(), |parent| self.placement_of(parent)?.before(moment));
            let is_placed = parents.iter().all(|parent| lineage_of(parent).is_some());
            is_placed.then(|| parents.owner.and_then(lineage_of).unwrap_or_default().descend(snapshot))
        })
    }
}
