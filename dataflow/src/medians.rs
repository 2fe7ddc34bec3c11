//! The median amount of each group: of two in the middle, the lower.
//!
//! A cursor rests on the median of an ordered map, and each change moves it by one place at most.

use std::hash::Hash;
use std::ops::Bound::{Excluded, Unbounded};

use differential_dataflow::ExchangeData;
use talent_sync_model::amount::Amount;

use crate::groups::{Amounts, State, fold};
use crate::steps::Collection;

pub fn median<K: ExchangeData + Hash>(amounts: Collection<'_, (K, Amount)>) -> Collection<'_, (K, Amount)> {
    fold::<K, Amount, Median>(amounts)
}

#[derive(Default)]
struct Median {
    amounts: Amounts,
    count: isize,
    cursor: Amount,
    /// How many amounts are at or below the cursor.
    reached: isize,
}

impl State<Amount> for Median {
    type Output = Amount;

    fn update<'a>(&mut self, updates: impl Iterator<Item = (&'a Amount, isize)>) {
        for (&amount, diff) in updates {
            self.amounts.add(amount, diff);
            self.count += diff;
            self.reached += if amount <= self.cursor { diff } else { 0 };
        }
        let (rank, Amounts(counts)) = ((self.count + 1) / 2, &self.amounts);
        if self.reached < rank {
            for (&amount, count) in counts.range((Excluded(self.cursor), Unbounded)) {
                (self.cursor, self.reached) = (amount, self.reached + count);
                if self.reached >= rank {
                    break;
                }
            }
        } else {
            for (&amount, count) in counts.range(..=self.cursor).rev() {
                self.cursor = amount;
                if self.reached - count < rank {
                    break;
                }
                self.reached -= count;
            }
        }
    }

    fn output(&self) -> Option<Amount> {
        (self.count > 0).then_some(self.cursor)
    }
}
