//! The lowest and highest amount of each group.
//!
//! `reduce` reads a whole group again on every change. An ordered map of each group's amounts
//! makes a change cost the logarithm of the group's size.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;

use differential_dataflow::{AsCollection, ExchangeData, Hashable};
use foldhash::HashMap;
use talent_sync_model::amount::Amount;
use talent_sync_model::measures::Range;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::generic::operator::empty;

use crate::steps::{Collection, each_step, replace};

pub fn range<K: ExchangeData + Hash>(amounts: Collection<'_, (K, Amount)>) -> Collection<'_, (K, Range)> {
    let no_events = empty::<_, Vec<()>>(amounts.scope());
    let amounts = amounts.inner.exchange(|((group, _), _, _)| group.hashed()).as_collection();
    let mut groups: HashMap<K, BTreeMap<Amount, isize>> = HashMap::default();

    each_step("Extremes", no_events, amounts, move |step, _, updates| {
        let mut output = Vec::new();
        for updates in updates.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let ((group, _), _) = &updates[0];
            let counts = groups.entry(group.clone()).or_default();
            let old = ends(counts);
            for ((_, amount), diff) in updates {
                match counts.entry(*amount) {
                    Entry::Occupied(count) if count.get() + diff == 0 => _ = count.remove(),
                    count => *count.or_default() += diff,
                }
            }
            output.extend(replace(old, ends(counts)).map(|(range, diff)| ((group.clone(), range), step, diff)));
        }
        output
    })
    .as_collection()
}

fn ends(counts: &BTreeMap<Amount, isize>) -> Option<Range> {
    Some((*counts.first_key_value()?.0, *counts.last_key_value()?.0))
}
