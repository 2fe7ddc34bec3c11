//! What reference data has beyond snapshots and rows: archiving, sync states, and a project's geography.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::column::{ColumnVisitor, Use};
use crate::entities::{Body, City, CityRegion};
use crate::event::{Cause, Snapshot};
use crate::id::{CommandId, Version};
use crate::input::Position;
use crate::labels::ArchiveOutcome;
use crate::text::Text;
use crate::time::Timestamp;

/// An administrator's wish to archive a record, or to restore it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Archiving {
    pub is_archived: bool,
    pub actor: Text,
    pub cause: Cause,
}

/// What came of an [`Archiving`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    pub wish: Arc<Archiving>,
    pub position: Position,
    pub command: Option<CommandId>,
    pub outcome: ArchiveOutcome,
    /// Why it was refused.
    pub detail: Option<String>,
}

/// A record's newest accepted event. A region's has no version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncState {
    pub version: Option<Version>,
    pub event_at: Timestamp,
}

/// A city event that counts for its region.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mention {
    /// The log entry that made it count, then its place among all that the step has applied.
    pub turn: (Position, usize),
    pub city: Arc<Snapshot>,
    pub weight: Weight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Weight {
    Accepted,
    /// The version that shows, sent again.
    Repeated,
    /// A version that waits, sent again. It only shows that Talent still has the region.
    Waiting,
}

/// Of two city events, the one with the higher `occurredAt`, city id and version names their region.
pub type Stamp = (Timestamp, i64, Version);

/// What one city event says of its region.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Naming {
    pub region: CityRegion,
    pub stamp: Stamp,
}

impl Naming {
    pub fn of(city: &Snapshot) -> Option<Self> {
        let Body::City(City { region: Some(region), .. }) = &city.body else { return None };
        Some(Self { region: region.clone(), stamp: (city.cause.occurred_at, city.id.number(), city.version) })
    }
}

/// If a region has its name from a revoked event, it takes that of the latest other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegionRevocation {
    pub revoked: Naming,
    pub replacement: Option<Naming>,
}

/// What a step did to a record, beside its row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecordNews {
    /// Set if Talent has sent the record, even as a stale event.
    pub seen: Option<SyncState>,
    pub audits: Vec<Audit>,
    /// The events that took it out of the archive.
    pub restores: Vec<Cause>,
    #[serde(skip)]
    pub mentions: Vec<Mention>,
}

/// What a project shows of the records that it names. Each part is null until its record comes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Geography {
    pub region_id: Option<i64>,
    pub country_name: Option<Text>,
    pub region_name: Option<Text>,
    pub city_name: Option<Text>,
    pub currency_code: Option<Text>,
}

impl Geography {
    pub(crate) fn visit(&self, visitor: &mut impl ColumnVisitor) {
        visitor.visit("region_id", Use::Both, &self.region_id);
        visitor.visit("country_name", Use::Both, &self.country_name);
        visitor.visit("region_name", Use::Both, &self.region_name);
        visitor.visit("city_name", Use::Both, &self.city_name);
        visitor.visit("currency_code", Use::Both, &self.currency_code);
    }
}
