//! What the append-only log holds: everything that can change a row, in the order that it counts.
//!
//! One exception to that order: within a commit, PIN's changes count first. The job reads them
//! with the commit's rows locked, so they reached those rows before the commit did.
//!
//! These types are the stored format. Append variants; change nothing else without a new
//! [`crate::chunk::FORMAT`].

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::checkpoint::TopicId;
use crate::handbook::RegionRevocation;
use crate::id::{Id, Version};
use crate::kind::{EntityRef, Kind};
use crate::trade::PinChange;

/// Raise this in a release that would derive other rows from the same log. The tables are then rebuilt.
pub const PROJECTOR_VERSION: i32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry<'a> {
    /// An event from Talent, byte for byte. No value is a tombstone.
    Record {
        kind: Kind,
        #[serde(borrow)]
        origin: Origin<'a>,
        #[serde(borrow)]
        value: Option<&'a Bytes>,
    },
    /// A line of an imported file that is not an event of any topic.
    BadLine {
        line: u64,
        cause: &'a str,
        #[serde(borrow)]
        raw: &'a Bytes,
    },
    Pin(PinChange),
    /// One of PIN's own developers has taken this Talent id, or has let it go.
    Claim {
        developer_id: Id,
        is_held: bool,
    },
    /// The wait for this parent is past its deadline.
    Expire(EntityRef),
    Decision(Decision),
    /// An administrator archives a handbook record, or restores it.
    Archive {
        entity: EntityRef,
        is_archived: bool,
        actor: &'a str,
    },
    /// An operator revokes an event. See [`crate::revocation::Revocation`].
    Revoke {
        entity: EntityRef,
        event_id: Id,
        version: Version,
        /// As it was logged.
        #[serde(borrow)]
        replacement: Option<&'a Bytes>,
        is_sold: bool,
        /// The last epoch that was searched for the replacement.
        read_through: i64,
    },
    /// The rest of this chunk is history, which counts before any records that have overtaken it.
    History,
    /// In the rest of this chunk, the records of these partitions came while their history was loading.
    Overtaking(Vec<i32>),
    /// No more history will come for this overtaken entity.
    HistoryLoaded(EntityRef),
    RevokeName(RegionRevocation),
}

/// How a record stands to its partition's history.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precedence {
    InOrder,
    History,
    Overtaking,
}

/// The marks so far in one chunk.
#[derive(Default)]
pub struct Marks {
    is_history: bool,
    overtaking: Vec<i32>,
}

impl Marks {
    /// Give it each entry of the chunk in turn.
    pub fn precedence(&mut self, entry: &Entry) -> Precedence {
        match entry {
            Entry::History => self.is_history = true,
            Entry::Overtaking(partitions) => self.overtaking.clone_from(partitions),
            Entry::Record { .. } if self.is_history => return Precedence::History,
            Entry::Record { origin: Origin::Kafka { partition, .. }, .. } if self.overtaking.contains(partition) => {
                return Precedence::Overtaking;
            }
            _ => {}
        }
        Precedence::InOrder
    }
}

impl Entry<'_> {
    /// Where a record came from, and its bytes.
    pub fn raw(&self) -> Option<(String, &[u8])> {
        match self {
            Self::Record { origin, value, .. } => Some((origin.to_string(), (*value)?)),
            Self::BadLine { line, raw, .. } => Some((Origin::File { line: *line }.to_string(), raw)),
            Self::Revoke { replacement, .. } => {
                Some((Origin::Revocation.to_string(), replacement.map_or(&[], |raw| raw)))
            }
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Origin<'a> {
    Kafka {
        partition: i32,
        offset: i64,
        timestamp_ms: Option<i64>,
        #[serde(borrow)]
        key: Option<&'a Bytes>,
        #[serde(borrow)]
        headers: Vec<(&'a str, Option<&'a Bytes>)>,
    },
    File {
        line: u64,
    },
    Replay {
        letter_id: i64,
    },
    Talent,
    /// Logged again, as a version that has since been revoked made it stale.
    Revocation,
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { partition, offset, .. } => write!(f, "partition {partition}, offset {offset}"),
            Self::File { line } => write!(f, "line {line} of an import"),
            Self::Replay { letter_id } => write!(f, "a replay of dead letter {letter_id}"),
            Self::Talent => f.write_str("Talent's API"),
            Self::Revocation => f.write_str("a revocation"),
        }
    }
}

/// What an operator can decide.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Decision {
    Pause,
    Resume,
    Dismiss {
        letter_id: i64,
    },
    /// Undo a final sale, by accepting the status that Talent reported after it.
    AcceptStatus {
        object_id: Id,
    },
    Republish(EntityRef),
    /// Move a partition's checkpoint. `None` is having none.
    SetCheckpoint {
        kind: Kind,
        partition: i32,
        from_offset: Option<i64>,
        to_offset: Option<i64>,
        topic_id: Option<TopicId>,
    },
}
