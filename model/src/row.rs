//! A replica row: the snapshot that shows, what it inherits, and what its kind adds.

use std::sync::Arc;

use postgres_types::Type;
use serde::{Deserialize, Serialize};

use crate::column::{ColumnVisitor, Use};
use crate::entities::Body;
use crate::event::{Cause, Snapshot};
use crate::handbook::Geography;
use crate::id::{Id, Version};
use crate::input::Position;
use crate::kind::{Domain, Kind};
use crate::trade::Trade;

/// What passes down the hierarchy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lineage {
    pub tenant_id: Id,
    pub project_id: Option<Id>,
    pub currency_id: Option<i16>,
}

impl Lineage {
    /// The lineage of `snapshot` under an owner that has the lineage `self`.
    pub fn descend(self, snapshot: &Snapshot) -> Self {
        match &snapshot.body {
            Body::Developer(developer) => {
                Self { tenant_id: developer.tenant_id.unwrap_or(snapshot.id), ..Self::default() }
            }
            Body::Project(project) => Self { project_id: Some(snapshot.id), currency_id: project.currency_id, ..self },
            _ => self,
        }
    }
}

/// A lineage and the event that last changed it, which is the cause of its descendants' changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placement {
    pub lineage: Lineage,
    pub cause: Cause,
    /// What it was earlier in the step that made it, oldest first.
    pub earlier: Vec<Stint>,
}

/// A step of the dataflow, and a place in it. With no position, it is the step's beginning.
pub type Moment = (u64, Option<Position>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stint {
    pub until: Moment,
    /// `None` while there was no row.
    pub lineage: Option<Lineage>,
}

impl Placement {
    pub fn before(&self, moment: Moment) -> Option<Lineage> {
        let stint = self.earlier.get(self.earlier.partition_point(|stint| stint.until < moment));
        stint.map_or(Some(self.lineage), |stint| stint.lineage)
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub snapshot: Arc<Snapshot>,
    pub placement: Arc<Placement>,
    pub detail: Detail,
}

/// What only some kinds of row have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Object(Trade),
    Project(Arc<Geography>),
    Record { is_archived: bool },
}

impl Row {
    /// A row to visit for its columns' names and types.
    pub fn blank(kind: Kind) -> Self {
        let (id, version, cause) = (Id::default(), Version::default(), Cause::default());
        Self {
            snapshot: Arc::new(Snapshot { id, version, event_id: id, cause, body: Body::blank(kind) }),
            placement: Arc::default(),
            detail: match kind {
                Kind::PropertyObject => Detail::Object(Trade::default()),
                Kind::Project => Detail::Project(Arc::default()),
                _ if kind.domain() == Domain::Handbook => Detail::Record { is_archived: false },
                _ => Detail::None,
            },
        }
    }

    pub fn lineage(&self) -> Lineage {
        self.placement.lineage
    }

    pub fn trade(&self) -> Option<Trade> {
        if let Detail::Object(trade) = self.detail { Some(trade) } else { None }
    }

    pub fn is_archived(&self) -> bool {
        matches!(self.detail, Detail::Record { is_archived: true })
    }

    /// Visits every column that the sync writes or publishes, `id` first.
    pub fn visit(&self, visitor: &mut impl ColumnVisitor) {
        self.visit_volatile(visitor);
        let (Snapshot { id, body, .. }, lineage) = (&*self.snapshot, self.lineage());
        if body.kind().domain() == Domain::Chessboard {
            visitor.visit("external_talent_id", Use::Constant, id);
            visitor.visit("tenant_id", Use::Both, &lineage.tenant_id);
            visitor.visit("sync_source", Use::Constant, &"TalentChessboard");
            visitor.visit("created_by_user_id", Use::Constant, &"system-talent-sync");
        }
        body.visit(visitor);
        if matches!(body.kind(), Kind::Layout | Kind::PropertyObject) {
            visitor.visit("project_id", Use::Both, &lineage.project_id);
        }
        match &self.detail {
            Detail::Object(_) => visitor.visit("currency_id", Use::Both, &lineage.currency_id),
            Detail::Project(geography) => geography.visit(visitor),
            Detail::Record { .. } | Detail::None => {}
        }
    }

    /// Visits `id` and the columns that most snapshots change: the version, status and price.
    pub fn visit_volatile(&self, visitor: &mut impl ColumnVisitor) {
        let Snapshot { id, version, cause, body, .. } = &*self.snapshot;
        match body.kind().id_type() {
            Type::UUID => visitor.visit("id", Use::Both, id),
            Type::INT2 => visitor.visit("id", Use::Both, &(id.number() as i16)),
            _ => visitor.visit("id", Use::Both, &id.number()),
        }
        if let Body::Region(region) = body {
            visitor.visit("source_city_version", Use::Stored, version);
            visitor.visit("source_city_id", Use::Stored, &region.source_city_id);
        } else {
            visitor.visit("replica_version", Use::Both, version);
        }
        if let Detail::Record { is_archived } = &self.detail {
            visitor.visit("last_event_at", Use::Both, &cause.occurred_at);
            return visitor.visit("is_archived", Use::Both, is_archived);
        }
        visitor.visit("last_synced_at", Use::Both, &cause.occurred_at);
        if let Some(trade) = self.trade() {
            visitor.visit("talent_status", Use::Both, &trade.talent_status);
            visitor.visit("talent_price", Use::Both, &trade.talent_price);
            visitor.visit("refused_status", Use::Stored, &trade.refused_status);
            visitor.visit("uses_local_price", Use::Stored, &trade.uses_local_price);
            visitor.visit("dropped_price", Use::Stored, &trade.dropped_price);
            visitor.visit("status", Use::Published, &trade.status());
            visitor.visit("status_source", Use::Published, &trade.status_source());
            visitor.visit("price", Use::Published, &trade.price());
        }
    }

    pub fn differs_only_in_volatile(&self, other: &Self) -> bool {
        self.lineage() == other.lineage()
            && self.snapshot.body.has_plain_fields_of(&other.snapshot.body)
            && (!matches!(self.detail, Detail::Project(_)) || self.detail == other.detail)
    }

    /// Whether both rows agree in every column apart from status and price.
    pub fn has_fields_of(&self, other: &Self) -> bool {
        let inherited = |row: &Self| {
            let Lineage { tenant_id, project_id, currency_id } = row.lineage();
            // Currency passes through buildings and layouts, but only objects have its column.
            (tenant_id, project_id, row.trade().and(currency_id))
        };
        Arc::ptr_eq(&self.snapshot, &other.snapshot)
            && inherited(self) == inherited(other)
            && (self.trade().is_some() || self.detail == other.detail)
    }

    /// Whether both rows give the same outgoing payload.
    pub fn looks_like(&self, other: &Self) -> bool {
        let published = |trade: Trade| (trade.talent_status, trade.talent_price, trade.pin_status, trade.price());
        self.has_fields_of(other) && self.trade().map(published) == other.trade().map(published)
    }
}
