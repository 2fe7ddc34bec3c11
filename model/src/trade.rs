//! An object's status and price: what Talent reports, what PIN decides, and which of them shows.
//!
//! - PIN's status shows if it has one, else Talent's.
//! - Sold is final for the sync, unless PIN has a status of its own. A later Free or Hidden is
//!   remembered as refused, until an operator accepts it or Talent says Sold again.
//! - The price is the later decision. Only a *change* of either side's price is a decision.
//!
//! `migrations/` holds the same choice as the generated columns `status` and `price`.

use serde::{Deserialize, Serialize};

use crate::amount::Price;
use crate::entities::PropertyObject;
use crate::event::Cause;
use crate::id::{Id, Version};
use crate::labels::{Source, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trade {
    pub talent_status: Status,
    /// Talent's newest status, where it would have undone a final sale.
    pub refused_status: Option<Status>,
    pub talent_price: Option<Price>,
    pub pin_status: Option<Status>,
    pub local_price: Option<Price>,
    pub uses_local_price: bool,
    /// While there is no price, the last one that showed.
    pub dropped_price: Option<Price>,
}

/// PIN's columns of one object, after an `UPDATE` that changed either.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinChange {
    pub object_id: Id,
    /// The `replica_version` of the row that the update saw.
    pub seen_version: Version,
    pub pin_status: Option<Status>,
    pub local_price: Option<Price>,
    pub cause: Cause,
}

/// A change of the price or the status that shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TradeEvent {
    pub cause: Cause,
    pub source: Source,
    pub movement: Movement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Movement {
    Price { old: Option<Price>, new: Option<Price> },
    Status { old: Status, new: Status },
}

impl Trade {
    pub fn first(object: &PropertyObject) -> Self {
        Self { talent_status: object.talent_status, talent_price: object.talent_price, ..Self::default() }
    }

    pub fn status(self) -> Status {
        self.pin_status.unwrap_or(self.talent_status)
    }

    pub fn status_source(self) -> Source {
        if self.pin_status.is_some() { Source::Crm } else { Source::TalentSync }
    }

    pub fn price(self) -> Option<Price> {
        if self.uses_local_price { self.local_price } else { self.talent_price }
    }

    pub fn last_price(self) -> Option<Price> {
        self.price().or(self.dropped_price)
    }

    fn following(self, old: Self) -> Self {
        Self { dropped_price: old.last_price().filter(|_| self.price().is_none()), ..self }
    }

    /// Talent has sold what PIN holds for a buyer of its own.
    pub fn has_hold_conflict(self) -> bool {
        self.talent_status == Status::Sold && matches!(self.pin_status, Some(Status::Reserved | Status::Booked))
    }

    pub fn after_snapshot(self, object: &PropertyObject) -> Self {
        self.restated(object, self.talent_status == Status::Sold && self.pin_status.is_none())
    }

    /// After a snapshot, where the caller knows whether an earlier sale stands.
    pub fn restated(self, object: &PropertyObject, is_sold: bool) -> Self {
        let is_refused = is_sold && object.talent_status != Status::Sold;
        Self {
            talent_status: if is_refused { Status::Sold } else { object.talent_status },
            refused_status: is_refused.then_some(object.talent_status),
            talent_price: object.talent_price,
            uses_local_price: self.uses_local_price && object.talent_price == self.talent_price,
            ..self
        }
        .following(self)
    }

    pub fn after_pin(self, change: &PinChange) -> Self {
        let is_decision = change.local_price != self.local_price;
        Self {
            pin_status: change.pin_status,
            local_price: change.local_price,
            uses_local_price: if is_decision { change.local_price.is_some() } else { self.uses_local_price },
            ..self
        }
        .following(self)
    }

    pub fn after_accepting_refused(self) -> Self {
        Self { talent_status: self.refused_status.unwrap_or(self.talent_status), refused_status: None, ..self }
    }

    /// The events of one step from `self` to `next`, which `actor` took.
    pub fn events_to(self, next: Self, actor: Source, cause: &Cause) -> impl Iterator<Item = TradeEvent> {
        let price =
            (self.price() != next.price()).then(|| (actor, Movement::Price { old: self.price(), new: next.price() }));
        let status = (self.status() != next.status())
            .then(|| (next.status_source(), Movement::Status { old: self.status(), new: next.status() }));
        price.into_iter().chain(status).map(|(source, movement)| TradeEvent { cause: cause.clone(), source, movement })
    }
}
