//! What enters the dataflow.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::aggregate::Group;
use crate::change::Backlog;
use crate::event::{Cause, Snapshot};
use crate::handbook::{Archiving, RegionRevocation};
use crate::history::Takings;
use crate::id::{CommandId, Version};
use crate::kind::EntityRef;
use crate::revocation::Revocation;
use crate::trade::{PinChange, Trade};

/// An entry's place in its epoch's log. It orders one id's inputs, whichever worker decoded them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub chunk: u32,
    pub entry: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub entity: EntityRef,
    pub position: Position,
    pub command: Option<CommandId>,
    pub action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    Snapshot(Arc<Snapshot>),
    /// A snapshot that some of its entity's history may yet have to precede.
    Overtaking(Arc<Snapshot>),
    /// A snapshot from the history. Past the version guard, only one that has been overtaken.
    History(Arc<Snapshot>),
    HistoryLoaded,
    /// A handbook snapshot that the version guard turned away. It shows that Talent still has the record.
    Stale(Arc<Snapshot>),
    /// An event of this entity became a dead letter, which that version or a later one closes.
    /// Any closes it if the version could not be read.
    Rejected(Option<Version>),
    Pin(Arc<PinChange>),
    /// Whether one of PIN's own developers holds this id.
    Claim(bool),
    Expire,
    AcceptStatus(Arc<Cause>),
    Republish(Arc<Cause>),
    Archive(Arc<Archiving>),
    Revoke(Arc<Revocation>),
    RevokeName(Arc<RegionRevocation>, Arc<Cause>),

    /// At a restart: a snapshot that shows or waits, whose status and price have been applied.
    StoredSnapshot(Arc<Snapshot>),
    /// At a restart: a status and price that differ from those of the stored snapshot.
    StoredTrade(Trade),
    /// At a restart: the handbook snapshot before this is the record's row.
    StoredRecord {
        is_archived: bool,
    },
    /// At a restart, after its snapshots: what no row shows.
    StoredBacklog(Arc<Backlog>),
    /// At a restart: a month of this project's sales.
    StoredSales(Box<(Group, Takings)>),
}

impl Action {
    pub fn is_stored(&self) -> bool {
        matches!(
            self,
            Self::StoredSnapshot(_) | Self::StoredTrade(_) | Self::StoredRecord { .. } | Self::StoredBacklog(_)
        )
    }

    pub fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        match self {
            Self::Snapshot(snapshot) | Self::StoredSnapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }
}
