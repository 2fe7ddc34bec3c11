//! The summary of each group, from its objects or from the summaries of its parts.
//!
//! Counts and sums add up. Minima and maxima are the ends of an ordered map, so a change costs the
//! logarithm of the group's size.

use std::hash::Hash;

use differential_dataflow::ExchangeData;
use differential_dataflow::consolidation::consolidate_slice;
use smallvec::SmallVec;
use talent_sync_model::amount::Amount;
use talent_sync_model::measures::{Range, Summary, Totals};

use crate::groups::{Amounts, State, fold};
use crate::steps::Collection;

pub fn summarize<K: ExchangeData + Hash, M: ExchangeData + Copy + Into<Summary>>(
    members: Collection<'_, (K, M)>,
) -> Collection<'_, (K, Summary)> {
    fold::<K, M, Members>(members)
}

#[derive(Default)]
struct Members {
    totals: Totals,
    /// The ends of the members' prices, and of their areas.
    ends: [Amounts; 2],
    ranges: [Option<Range>; 2],
}

impl<M: Copy + Into<Summary>> State<M> for Members {
    type Output = Summary;

    fn update<'a>(&mut self, updates: impl Iterator<Item = (&'a M, isize)>)
    where
        M: 'a,
    {
        let mut changed: [SmallVec<[(Amount, isize); 8]>; 2] = Default::default();
        for (member, diff) in updates {
            let Summary { totals, price, area } = (*member).into();
            self.totals.add(&totals, diff as i64);
            for (changed, range) in changed.iter_mut().zip([price, area]) {
                let Some((lowest, highest)) = range else { continue };
                changed.push((lowest, diff));
                changed.extend((highest != lowest).then_some((highest, diff)));
            }
        }
        // Most changes of a part leave its ends where they were.
        for ((ends, range), mut changed) in self.ends.iter_mut().zip(&mut self.ranges).zip(changed) {
            let kept = consolidate_slice(&mut changed);
            changed[..kept].iter().for_each(|(amount, diff)| ends.add(*amount, *diff));
            if kept > 0 {
                *range = range_of(ends);
            }
        }
    }

    fn output(&self) -> Option<Summary> {
        let [price, area] = self.ranges;
        (self.totals != Totals::default()).then_some(Summary { totals: self.totals, price, area })
    }
}

fn range_of(Amounts(counts): &Amounts) -> Option<Range> {
    Some((*counts.first_key_value()?.0, *counts.last_key_value()?.0))
}
