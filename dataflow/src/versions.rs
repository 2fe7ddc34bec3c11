//! The version guard. A snapshot is accepted if its version is above every one accepted for its id.
//!
//! This is a fold and not a maximum: the finality of a sale and the price events depend on every
//! accepted snapshot, in log order. Of two snapshots with one version, the first in the log wins.

use std::cell::RefCell;
use std::mem::take;
use std::rc::Rc;

use differential_dataflow::Hashable;
use indexmap::IndexMap;
use indexmap::map::Entry;
use talent_sync_model::change::Account;
use talent_sync_model::id::{Id, Version};
use talent_sync_model::input::{Action, Input};
use talent_sync_model::kind::{Domain, EntityRef, Parents};
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::vec::Map;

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

pub fn accept(inputs: Stream<'_, Input>) -> Accepted<'_> {
    let no_updates = nothing::<()>(inputs.scope());
    let inputs = inputs.exchange(|input| input.entity.id.hashed());
    let mut newest: IndexMap<Id, (Version, Parents), foldhash::fast::RandomState> = IndexMap::default();

    let verdicts = each_step("Versions", inputs, no_updates, move |_, mut inputs: Vec<Input>, _| {
        inputs.sort_unstable_by_key(|input| input.position);
        let mut verdicts = Verdicts::default();
        inputs.retain_mut(|input| {
            let Some(snapshot) = input.action.snapshot() else { return true };
            let parents = snapshot.body.parents();
            let earlier_parents = match newest.entry(snapshot.id) {
                Entry::Occupied(entry) if entry.get().0 >= snapshot.version => {
                    let domain = input.entity.kind.domain();
                    verdicts.stale.push((input.command, domain));
                    input.action = Action::Stale(snapshot.clone());
                    return domain == Domain::Handbook;
                }
                Entry::Occupied(mut entry) => entry.insert((snapshot.version, parents)).1,
                Entry::Vacant(entry) => {
                    entry.insert((snapshot.version, parents));
                    verdicts.received.extend(input.entity.kind.has_children().then_some((input.entity, 1)));
                    Parents::default()
                }
            };
            let new_parents = parents.iter().filter(|parent| !earlier_parents.contains(*parent));
            verdicts.links.extend(new_parents.map(|parent| ((parent, snapshot.id), 1)));
            true
        });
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
