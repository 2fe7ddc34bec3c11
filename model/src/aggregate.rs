//! The rows of the aggregate relations: a group, and its figures.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::amount::Amount;
use crate::column::{ColumnVisitor, Use};
use crate::entities::Body;
use crate::history::Takings;
use crate::id::Id;
use crate::measures::Measures;
use crate::row::Row;

/// Money in different currencies is never added up. No currency is a group of its own.
pub type CurrencyId = Option<i16>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Group {
    Project(Id),
    Rooms(Id, Option<i32>),
    Building(Id),
    Developer(Id, CurrencyId),
    CityDeveloper(i64, Id, CurrencyId),
    City(i64, CurrencyId),
    Region(i64, CurrencyId),
    /// A project's sales in the month that begins on this day.
    Month(Id, CurrencyId, NaiveDate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figures {
    Stock(Measures),
    Project { measures: Measures, median_price_per_m2: Option<Amount> },
    Sales(Takings),
}

/// A group's new figures, or `None` if it has no row any more.
pub type AggregateChange = (Group, Option<Figures>);

/// The smallest group of objects, of which all others are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub project_id: Id,
    pub building_id: Id,
    pub rooms: Option<i32>,
}

impl Cell {
    pub fn of(row: &Row) -> Option<Self> {
        let Body::PropertyObject(object) = &row.snapshot.body else { return None };
        let rooms = object.rooms.map(|rooms| rooms.0);
        Some(Self { project_id: row.lineage().project_id?, building_id: object.building_id, rooms })
    }

    pub fn groups(self) -> [Group; 2] {
        [Group::Rooms(self.project_id, self.rooms), Group::Building(self.building_id)]
    }
}

impl Group {
    /// A row of each relation, to visit for its columns' names and types.
    pub fn blanks() -> [(Self, Figures); 8] {
        let (id, measures) = (Id::default(), Measures::default());
        let stock = Figures::Stock(measures);
        [
            (Self::Project(id), Figures::Project { measures, median_price_per_m2: None }),
            (Self::Rooms(id, None), stock),
            (Self::Building(id), stock),
            (Self::Developer(id, None), stock),
            (Self::CityDeveloper(0, id, None), stock),
            (Self::City(0, None), stock),
            (Self::Region(0, None), stock),
            (Self::Month(id, None, NaiveDate::default()), Figures::Sales(Takings::default())),
        ]
    }

    pub fn table(self) -> &'static str {
        match self {
            Self::Project(..) => "analytics.project_aggregates",
            Self::Rooms(..) => "analytics.project_room_aggregates",
            Self::Building(..) => "analytics.building_aggregates",
            Self::Developer(..) => "analytics.developer_aggregates",
            Self::CityDeveloper(..) => "analytics.city_developer_aggregates",
            Self::City(..) => "analytics.city_aggregates",
            Self::Region(..) => "analytics.region_aggregates",
            Self::Month(..) => "analytics.project_sales_monthly",
        }
    }

    /// Visits the key columns. The first is never null.
    pub fn visit(&self, visitor: &mut impl ColumnVisitor) {
        if let Self::Project(id) | Self::Rooms(id, _) | Self::Month(id, ..) = self {
            visitor.visit("project_id", Use::Stored, id);
        }
        if let Self::City(id, _) | Self::CityDeveloper(id, ..) = self {
            visitor.visit("city_id", Use::Stored, id);
        }
        match self {
            Self::Project(_) | Self::City(..) => {}
            Self::Rooms(_, rooms) => visitor.visit("rooms", Use::Stored, rooms),
            Self::Building(id) => visitor.visit("building_id", Use::Stored, id),
            Self::Developer(id, _) | Self::CityDeveloper(_, id, _) => visitor.visit("developer_id", Use::Stored, id),
            Self::Region(id, _) => visitor.visit("region_id", Use::Stored, id),
            Self::Month(.., month) => visitor.visit("month", Use::Stored, month),
        }
        if let Self::Developer(_, currency)
        | Self::CityDeveloper(.., currency)
        | Self::City(_, currency)
        | Self::Region(_, currency)
        | Self::Month(_, currency, _) = self
        {
            visitor.visit("currency_id", Use::Stored, currency);
        }
    }
}

impl Figures {
    pub fn visit(&self, visitor: &mut impl ColumnVisitor) {
        match self {
            Self::Stock(measures) => measures.visit(visitor),
            Self::Project { measures, median_price_per_m2 } => {
                measures.visit(visitor);
                visitor.visit("median_price_per_m2", Use::Both, median_price_per_m2);
            }
            Self::Sales(takings) => takings.visit(visitor),
        }
    }
}
