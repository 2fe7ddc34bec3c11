//! The version guard. A snapshot is accepted if its version is above every one accepted for its id.
//!
//! This is a fold and not a maximum: the finality of a sale and the price events depend on every
//! accepted snapshot, in log order. Of two snapshots with one version, the first in the log wins.
//! History that has been overtaken is judged against the history before it alone.
//! Only a revocation lowers the guard, and the revoked event is stale ever after.

use std::cell::RefCell;
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::Hashable;
use talent_sync_model::change::Account;
use talent_sync_model::event::Snapshot;
use talent_sync_model::id::{Id, Version};
use talent_sync_model::input::{Action, Input};
use talent_sync_model::kind::{Domain, EntityRef, Parents};
use talent_sync_model::revocation::Revocation;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::vec::Map;

use crate::by_id::ById;
use crate::steps::{Collection, Stream, each_step, nothing, to_collection};

pub struct Accepted<'s> {
    /// All inputs but the chessboard's stale snapshots, on their id's worker.
    pub inputs: Stream<'s, Input>,
    /// `(parent, child)`, each time a child names a parent that its previous snapshot did not.
    pub links: Collection<'s, (EntityRef, Id)>,
    /// Every possible parent that has an accepted snapshot, whether it shows or waits.
    pub received: Collection<'s, EntityRef>,
    /// One record for each stale snapshot or redelivery.
    pub stale: Stream<'s, Account>,
}

#[derive(Default)]
struct Verdicts {
    inputs: Vec<Input>,
    links: Vec<((EntityRef, Id), isize)>,
    received: Vec<(EntityRef, isize)>,
    stale: Vec<Account>,
}

impl Verdicts {
    fn link(&mut self, child: &Snapshot, linked: Parents) {
        let new_parents = child.body.parents().iter().filter(|parent| !linked.contains(*parent));
        self.links.extend(new_parents.map(|parent| ((parent, child.id), 1)));
    }
}

pub fn accept(inputs: Stream<'_, Input>) -> Accepted<'_> {
    let no_updates = nothing::<()>(inputs.scope());
    let inputs = inputs.exchange(|input| input.entity.id.hashed());
    let mut guard = Guard::default();

    let verdicts = each_step("Versions", inputs, no_updates, move |_, mut inputs: Vec<Input>, _| {
        inputs.sort_unstable_by_key(|input| input.position);
        let mut verdicts = Verdicts::default();
        inputs.retain_mut(|input| guard.admit(input, &mut verdicts));
        vec![Rc::new(RefCell::new(Verdicts { inputs, ..verdicts }))]
    });

    // Each part has one reader, which can take it instead of copying it.
    Accepted {
        inputs: verdicts.clone().flat_map(|verdicts| take(&mut verdicts.borrow_mut().inputs)),
        links: to_collection(verdicts.clone(), |verdicts| take(&mut verdicts.borrow_mut().links)),
        received: to_collection(verdicts.clone(), |verdicts| take(&mut verdicts.borrow_mut().received)),
        stale: verdicts.flat_map(|verdicts| take(&mut verdicts.borrow_mut().stale)),
    }
}

#[derive(Default)]
struct Guard {
    /// Shared with the entity, which shows it or keeps it waiting. `None` if the only one was revoked.
    newest: ById<Option<Arc<Snapshot>>>,
    /// The highest version in the history so far, of each entity that live events have overtaken.
    overtaken: foldhash::HashMap<Id, Option<Version>>,
    /// `(entity, event)`
    revoked: foldhash::HashSet<(Id, Id)>,
}

impl Guard {
    /// Whether the input goes on to its entity.
    fn admit(&mut self, input: &mut Input, verdicts: &mut Verdicts) -> bool {
        let (entity, domain) = (input.entity, input.entity.kind.domain());
        match &mut input.action {
            Action::Snapshot(snapshot) | Action::Overtaking(snapshot) | Action::History(snapshot) => {
                let snapshot = snapshot.clone();
                let is_revoked = self.revoked.contains(&(entity.id, snapshot.event_id));
                if is_revoked || !self.accepts(&mut input.action, &snapshot, verdicts) {
                    verdicts.stale.push((input.command, domain));
                    input.action = Action::Stale(snapshot);
                    return domain == Domain::Handbook && !is_revoked;
                }
            }
            Action::HistoryLoaded => return self.overtaken.remove(&entity.id).is_some(),
            // What waits can be below a revoked version that still shows.
            Action::StoredSnapshot(snapshot) => _ = self.set(entity, Some(snapshot), |_| true, verdicts),
            Action::StoredBacklog(backlog) => {
                self.revoked.extend(backlog.revoked.event_ids.iter().map(|event_id| (entity.id, *event_id)));
                if let Some(overtaking) = &backlog.overtaking {
                    self.overtaken.insert(entity.id, overtaking.history_version());
                    overtaking.snapshots().for_each(|snapshot| verdicts.link(snapshot, Parents::default()));
                }
                if backlog.revoked.is_vacant {
                    self.set(entity, None, |_| true, verdicts);
                }
            }
            Action::Revoke(revocation) => {
                if !self.revoked.insert((entity.id, revocation.event_id)) {
                    return false;
                }
                self.overtaken.remove(&entity.id);
                let Revocation { replacement, version, is_overtaken, .. } = Arc::make_mut(revocation);
                replacement.take_if(|other| self.revoked.contains(&(entity.id, other.event_id)));
                *is_overtaken = !self.set(entity, replacement.as_ref(), |newest| newest <= Some(*version), verdicts);
            }
            _ => {}
        }
        true
    }

    fn accepts(&mut self, action: &mut Action, snapshot: &Arc<Snapshot>, verdicts: &mut Verdicts) -> bool {
        let (entity, version) = (snapshot.entity(), Some(snapshot.version));
        if let Action::History(_) = action {
            match self.overtaken.get_mut(&entity.id) {
                None => *action = Action::Snapshot(snapshot.clone()),
                Some(history) if *history >= version => return false,
                Some(history) => {
                    *history = version;
                    verdicts.link(snapshot, Parents::default());
                    self.set(entity, Some(snapshot), |newest| newest <= version, verdicts);
                    return true;
                }
            }
        }
        let mut before = None;
        let is_accepted = self.set(entity, Some(snapshot), |newest| *before.insert(newest) < version, verdicts);
        if is_accepted && let Action::Overtaking(_) = action {
            self.overtaken.entry(entity.id).or_insert(before.flatten());
        }
        is_accepted
    }

    /// Makes `snapshot` the entity's newest, if `gives_way` says so of the version that is.
    fn set(
        &mut self,
        entity: EntityRef,
        snapshot: Option<&Arc<Snapshot>>,
        gives_way: impl FnOnce(Option<Version>) -> bool,
        verdicts: &mut Verdicts,
    ) -> bool {
        let newest = self.newest.get_or_insert_with(entity.id, || {
            verdicts.received.extend(entity.kind.has_children().then_some((entity, 1)));
            None
        });
        if !gives_way(newest.as_ref().map(|newest| newest.version)) {
            return false;
        }
        let linked = std::mem::replace(newest, snapshot.cloned()).map(|earlier| earlier.body.parents());
        snapshot.into_iter().for_each(|snapshot| verdicts.link(snapshot, linked.unwrap_or_default()));
        true
    }
}
