//! The measures of groups of objects, kept up to date from each object's change alone.
//!
//! Counts and sums ride in differential's difference, so a group's totals are one record however
//! many objects it has. Ranges come from [`crate::extremes`]. A last `reduce` puts the parts
//! together, and so emits a group only when its measures change.

use std::rc::Rc;

use differential_dataflow::ExchangeData;
use differential_dataflow::difference::{IsZero, Multiply, Semigroup};
use differential_dataflow::operators::CountTotal;
use serde::{Deserialize, Serialize};
use talent_sync_model::change::Change;
use talent_sync_model::id::Id;
use talent_sync_model::measures::{Measures, Range, Stock, Totals};
use talent_sync_model::row::Row;

use crate::extremes;
use crate::steps::{Collection, Stream, replace, to_collection};

pub fn by_project<'s>(
    projects: Stream<'s, Rc<Change>>,
    objects: Stream<'s, Rc<Change>>,
) -> Collection<'s, (Id, Measures)> {
    let projects = to_collection(projects, |change| {
        replace(change.old.as_ref().map(|_| change.entity.id), change.new.as_ref().map(|_| change.entity.id))
    });
    let stock = to_collection(objects, |change| {
        let in_project = |row: &Row| Some((row.lineage().project_id?, Stock::of(row)?));
        replace(change.old.as_ref().and_then(in_project), change.new.as_ref().and_then(in_project))
    });
    measures(projects, stock)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Part {
    Group,
    Totals(Totals),
    Price(Range),
    Area(Range),
}

/// The measures of each of `groups`: zeros if it has no stock.
fn measures<'s, K: ExchangeData + std::hash::Hash>(
    groups: Collection<'s, K>,
    stock: Collection<'s, (K, Stock)>,
) -> Collection<'s, (K, Measures)> {
    let totals = stock.clone().explode(|(group, stock)| Some((group, Sum(Totals::of(stock))))).count_total();
    let prices = extremes::range(stock.clone().flat_map(|(group, stock)| Some((group, stock.price?.amount()))));
    let areas = extremes::range(stock.flat_map(|(group, stock)| Some((group, stock.area?))));

    groups
        .map(|group| (group, Part::Group))
        .concat(totals.map(|(group, Sum(totals))| (group, Part::Totals(totals))))
        .concat(prices.map(|(group, range)| (group, Part::Price(range))))
        .concat(areas.map(|(group, range)| (group, Part::Area(range))))
        .reduce(|_, parts, output| {
            let (mut totals, mut price, mut area) = (Totals::default(), None, None);
            for (part, _) in parts {
                match part {
                    Part::Group => {}
                    Part::Totals(found) => totals = *found,
                    Part::Price(range) => price = Some(*range),
                    Part::Area(range) => area = Some(*range),
                }
            }
            output.push((Measures::new(&totals, price, area), 1));
        })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sum(Totals);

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
