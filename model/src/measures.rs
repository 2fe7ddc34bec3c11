//! The measures of a group of objects.

use serde::{Deserialize, Serialize};

use crate::amount::{Amount, Price, Ratio};
use crate::column::{ColumnVisitor, Use};
use crate::entities::Body;
use crate::labels::Status;
use crate::row::Row;

/// All that the measures need to know of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stock {
    pub status: Status,
    /// Price and area are kept for Free objects only, as no measure reads any other's.
    pub price: Option<Price>,
    pub area: Option<Amount>,
}

impl Stock {
    pub fn of(row: &Row) -> Option<Self> {
        let (Body::PropertyObject(object), Some(trade)) = (&row.snapshot.body, row.trade()) else { return None };
        let is_free = trade.status() == Status::Free;
        Some(Self {
            status: trade.status(),
            price: trade.price().filter(|_| is_free),
            area: object.total_area.filter(|_| is_free),
        })
    }

    /// Its price and area, if it counts towards the average and the median.
    fn priced_area(self) -> Option<(i128, i128)> {
        Some((self.price?.amount().0.into(), self.area.filter(|area| area.0 > 0)?.0.into()))
    }

    pub fn price_per_m2(self) -> Option<Amount> {
        self.priced_area().and_then(|(price, area)| Amount::quotient(price, area))
    }
}

/// The measures that add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Totals {
    /// Objects, indexed by [`Status`].
    pub objects: [i64; 5],
    /// Both sums are over the objects that have a price and an area above 0.
    pub price_sum: i128,
    pub area_sum: i128,
}

impl Totals {
    pub fn add(&mut self, other: &Self, times: i64) {
        for (objects, more) in self.objects.iter_mut().zip(other.objects) {
            *objects += more * times;
        }
        self.price_sum += other.price_sum * i128::from(times);
        self.area_sum += other.area_sum * i128::from(times);
    }
}

/// The lowest and the highest of some amounts.
pub type Range = (Amount, Amount);

/// All that the measures need to know of a group, and that a larger group needs to know of its part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Summary {
    pub totals: Totals,
    pub price: Option<Range>,
    pub area: Option<Range>,
}

impl From<Stock> for Summary {
    fn from(stock: Stock) -> Self {
        let (price_sum, area_sum) = stock.priced_area().unwrap_or_default();
        let mut totals = Totals { objects: [0; 5], price_sum, area_sum };
        totals.objects[stock.status as usize] = 1;
        let point = |amount| (amount, amount);
        Self { totals, price: stock.price.map(Price::amount).map(point), area: stock.area.map(point) }
    }
}

impl Summary {
    pub fn measures(&self) -> Measures {
        let Self { totals: Totals { objects, price_sum, area_sum }, price, area } = *self;
        Measures { objects, price, area, avg_price_per_m2: Amount::quotient(price_sum, area_sum) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Measures {
    /// Objects, indexed by [`Status`].
    pub objects: [i64; 5],
    pub price: Option<Range>,
    pub area: Option<Range>,
    pub avg_price_per_m2: Option<Amount>,
}

impl Measures {
    pub fn visit(&self, visitor: &mut impl ColumnVisitor) {
        let total: i64 = self.objects.iter().sum();
        let count = |status: Status| self.objects[status as usize];
        visitor.visit("objects_total", Use::Both, &total);
        visitor.visit("objects_free", Use::Both, &count(Status::Free));
        visitor.visit("objects_reserved", Use::Both, &count(Status::Reserved));
        visitor.visit("objects_booked", Use::Both, &count(Status::Booked));
        visitor.visit("objects_sold", Use::Both, &count(Status::Sold));
        visitor.visit("objects_hidden", Use::Both, &count(Status::Hidden));
        visitor.visit("min_price", Use::Both, &self.price.map(|range| range.0));
        visitor.visit("max_price", Use::Both, &self.price.map(|range| range.1));
        visitor.visit("min_area", Use::Both, &self.area.map(|range| range.0));
        visitor.visit("max_area", Use::Both, &self.area.map(|range| range.1));
        visitor.visit("avg_price_per_m2", Use::Both, &self.avg_price_per_m2);
        let sell_through = Ratio::quotient(count(Status::Sold).into(), (total - count(Status::Hidden)).into());
        visitor.visit("sell_through", Use::Both, &sell_through);
    }
}
