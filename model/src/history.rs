//! What has happened to an object's price and sale, as `price_history` and `sales` tell it.

use chrono::Datelike;
use serde::{Deserialize, Serialize};

use crate::aggregate::{CurrencyId, Group};
use crate::amount::{Amount, Balance, Price};
use crate::column::{ColumnVisitor, Use};
use crate::entities::Body;
use crate::event::Snapshot;
use crate::id::{Id, Version};
use crate::input::Position;
use crate::labels::{Source, Status};
use crate::row::Lineage;
use crate::time::Timestamp;
use crate::trade::Trade;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fact {
    pub occurred_at: Timestamp,
    pub source: Source,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum What {
    Price { old: Option<Price>, new: Option<Price>, version: Version },
    Sale { units: i16, price: Option<Price>, area: Option<Amount>, place: Place },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Place {
    Project(Id, CurrencyId),
    /// The building had not come. It holds the sale's position, until the end of its step.
    Unknown(Option<Position>),
}

impl From<Lineage> for Place {
    fn from(lineage: Lineage) -> Self {
        Self::Project(lineage.project_id.expect("a building is in a project"), lineage.currency_id)
    }
}

impl Fact {
    /// A row of each relation, to visit for its columns' names and types.
    pub fn blanks() -> [Self; 2] {
        let place = Place::Project(Id::default(), None);
        [
            What::Price { old: None, new: None, version: Version::default() },
            What::Sale { units: 0, price: None, area: None, place },
        ]
        .map(|what| Self { occurred_at: Timestamp::default(), source: Source::TalentSync, what })
    }

    /// The facts of one decision, after which `newest` is the object's highest accepted snapshot.
    /// There is no `old` before the first, so an object that comes Sold has no sale.
    pub fn between(
        old: Option<Trade>,
        new: Trade,
        actor: Source,
        occurred_at: Timestamp,
        newest: &Snapshot,
        place: impl FnOnce() -> Place,
    ) -> [Option<Self>; 2] {
        let old_price = old.and_then(Trade::price);
        let price = (old_price != new.price())
            .then(|| (actor, What::Price { old: old_price, new: new.price(), version: newest.version }));
        let is_sold = |trade: &Trade| trade.status() == Status::Sold;
        let sale = old.filter(|old| is_sold(old) != is_sold(&new)).map(|old| {
            let (units, sold) = if is_sold(&new) { (1, new) } else { (-1, old) };
            let area = if let Body::PropertyObject(object) = &newest.body { object.total_area } else { None };
            (sold.status_source(), What::Sale { units, price: new.last_price(), area, place: place() })
        });
        [price, sale].map(|fact| fact.map(|(source, what)| Self { occurred_at, source, what }))
    }

    pub fn place_mut(&mut self) -> Option<&mut Place> {
        if let What::Sale { place, .. } = &mut self.what { Some(place) } else { None }
    }

    /// What a sale adds to its month.
    pub fn takings(&self) -> Option<(Group, Takings)> {
        let What::Sale { units, price, area, place: Place::Project(project_id, currency_id) } = self.what else {
            return None;
        };
        let month = self.occurred_at.to_utc().date_naive().with_day(1).expect("every month has a first day");
        let signed = |amount: Option<Amount>| Balance(i128::from(units) * i128::from(amount.unwrap_or_default().0));
        let takings = Takings {
            objects_sold: units.into(),
            area_sold: signed(area),
            revenue: signed(price.map(Price::amount)),
            cancellations: (units < 0).into(),
        };
        Some((Group::Month(project_id, currency_id, month), takings))
    }

    pub fn table(&self) -> &'static str {
        match self.what {
            What::Price { .. } => "analytics.price_history",
            What::Sale { .. } => "analytics.sales",
        }
    }

    /// Visits the columns beside the object's id.
    pub fn visit(&self, visitor: &mut impl ColumnVisitor) {
        visitor.visit("occurred_at", Use::Stored, &self.occurred_at);
        visitor.visit("source", Use::Stored, &self.source);
        match &self.what {
            What::Price { old, new, version } => {
                visitor.visit("price", Use::Stored, new);
                visitor.visit("old_price", Use::Stored, old);
                visitor.visit("replica_version", Use::Stored, version);
            }
            What::Sale { units, price, area, place } => {
                let Place::Project(project_id, currency_id) = place else { unreachable!("a row has a project") };
                visitor.visit("project_id", Use::Stored, project_id);
                visitor.visit("currency_id", Use::Stored, currency_id);
                visitor.visit("units", Use::Stored, units);
                visitor.visit("price", Use::Stored, price);
                visitor.visit("area", Use::Stored, area);
            }
        }
    }
}

/// Sales, net of their cancellations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Takings {
    pub objects_sold: i64,
    pub area_sold: Balance,
    pub revenue: Balance,
    pub cancellations: i64,
}

impl Takings {
    pub fn add(&mut self, other: &Self, times: i64) {
        self.objects_sold += other.objects_sold * times;
        self.area_sold.0 += other.area_sold.0 * i128::from(times);
        self.revenue.0 += other.revenue.0 * i128::from(times);
        self.cancellations += other.cancellations * times;
    }

    pub fn visit(&self, visitor: &mut impl ColumnVisitor) {
        visitor.visit("objects_sold", Use::Stored, &self.objects_sold);
        visitor.visit("area_sold", Use::Stored, &self.area_sold);
        visitor.visit("revenue", Use::Stored, &self.revenue);
        visitor.visit("cancellations", Use::Stored, &self.cancellations);
    }
}
