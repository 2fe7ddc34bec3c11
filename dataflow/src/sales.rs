//! Each project's sales by month.
//!
//! The sums ride in differential's difference, so a month is one record however many sales it has.
//! A restart therefore loads the months, and not the sales.

use std::rc::Rc;

use differential_dataflow::difference::{IsZero, Multiply, Semigroup};
use differential_dataflow::operators::CountTotal;
use serde::{Deserialize, Serialize};
use talent_sync_model::aggregate::{Figures, Group};
use talent_sync_model::change::Change;
use talent_sync_model::history::Takings;

use crate::steps::{Collection, Stream, to_collection};

pub fn by_month<'s>(
    objects: Stream<'s, Rc<Change>>,
    stored: Stream<'s, (Group, Takings)>,
) -> Collection<'s, (Group, Figures)> {
    let sales = to_collection(objects, |change| {
        let undone = change.undone_sales.iter().map(|(sale, diff)| (*sale, -diff));
        let facts = change.facts.iter().copied().chain(undone);
        Vec::from_iter(facts.filter_map(|(fact, diff)| Some((fact.takings()?, diff))))
    });
    sales
        .concat(to_collection(stored, |month| [(month, 1)]))
        .explode(|(month, takings)| Some((month, Sum(takings))))
        .count_total()
        .map(|(month, Sum(takings))| (month, Figures::Sales(takings)))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sum(Takings);

impl IsZero for Sum {
    fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl Semigroup for Sum {
    fn plus_equals(&mut self, other: &Self) {
        self.0.add(&other.0, 1);
    }
}

impl Multiply<isize> for Sum {
    type Output = Self;

    fn multiply(self, times: &isize) -> Self {
        let mut product = Self::default();
        product.0.add(&self.0, *times as i64);
        product
    }
}
