//! What an entity keeps while live events have overtaken its history.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::change::{Waiting, newest_accepted};
use crate::event::Snapshot;
use crate::history::Fact;
use crate::id::Version;
use crate::time::Timestamp;
use crate::trade::{PinChange, Trade};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overtaking {
    /// The entity as its history so far leaves it.
    pub behind: Fate,
    /// What has come since the first live snapshot, that one included.
    pub ahead: Vec<Overtaker>,
    /// The prices and sales that came of those, which more history may yet change.
    pub facts: Vec<Fact>,
}

/// All that an entity's inputs decide.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fate {
    pub shown: Option<Arc<Snapshot>>,
    pub waiting: Vec<Waiting>,
    pub trade: Option<Trade>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overtaker {
    Snapshot(Arc<Snapshot>),
    Pin(Arc<PinChange>),
    AcceptStatus(Timestamp),
}

impl Fate {
    pub fn newest(&self) -> Option<&Arc<Snapshot>> {
        newest_accepted(&self.waiting, self.shown.as_ref())
    }
}

impl Overtaking {
    pub fn history_version(&self) -> Option<Version> {
        self.behind.newest().map(|snapshot| snapshot.version)
    }

    /// Every snapshot that may yet come to show.
    pub fn snapshots(&self) -> impl Iterator<Item = &Arc<Snapshot>> {
        let ahead = self
            .ahead
            .iter()
            .filter_map(|step| if let Overtaker::Snapshot(snapshot) = step { Some(snapshot) } else { None });
        self.behind.shown.iter().chain(self.behind.waiting.iter().map(|waiting| &waiting.snapshot)).chain(ahead)
    }
}
