//! A reduction that keeps a state for each group.
//!
//! differential's `reduce` reads a whole group again on every change. Here a change costs only what
//! the state needs to take it in, however large the group is.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;

use differential_dataflow::{AsCollection, Data, ExchangeData, Hashable};
use foldhash::HashMap;
use talent_sync_model::amount::Amount;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::generic::operator::empty;

use crate::steps::{Collection, each_step, replace};

pub trait State<Member>: Default + 'static {
    type Output: Data;

    /// Takes in one step's updates.
    fn update<'a>(&mut self, updates: impl Iterator<Item = (&'a Member, isize)>)
    where
        Member: 'a;

    /// `None` if the group has no members.
    fn output(&self) -> Option<Self::Output>;
}

pub fn fold<K: ExchangeData + Hash, M: ExchangeData, S: State<M>>(
    members: Collection<'_, (K, M)>,
) -> Collection<'_, (K, S::Output)> {
    let no_events = empty::<_, Vec<()>>(members.scope());
    let members = members.inner.exchange(|((group, _), _, _)| group.hashed()).as_collection();
    let mut groups: HashMap<K, S> = HashMap::default();

    each_step("Groups", no_events, members, move |step, _, updates| {
        let mut outputs = Vec::new();
        for updates in updates.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let ((group, _), _) = &updates[0];
            let state = groups.entry(group.clone()).or_default();
            let old = state.output();
            state.update(updates.iter().map(|((_, member), diff)| (member, *diff)));
            let new = state.output();
            if new.is_none() {
                groups.remove(group);
            }
            outputs.extend(replace(old, new).map(|(output, diff)| ((group.clone(), output), step, diff)));
        }
        outputs
    })
    .as_collection()
}

/// How many there are of each amount, in order.
#[derive(Default)]
pub struct Amounts(pub BTreeMap<Amount, isize>);

impl Amounts {
    pub fn add(&mut self, amount: Amount, diff: isize) {
        match self.0.entry(amount) {
            Entry::Occupied(count) if count.get() + diff == 0 => _ = count.remove(),
            count => *count.or_default() += diff,
        }
    }
}
