//! Why a partition cannot be read on from its checkpoint.

use std::fmt;

use talent_sync_clients::kafka::{ProblemKind, TopicProblem};
use talent_sync_model::checkpoint::{Checkpoint, Lane};

use crate::survey::{Extent, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    TopicDeleted { next: i64 },
    TopicRecreated { next: i64 },
    PartitionGone { next: i64 },
    RecordsDeleted { next: i64, first: i64 },
    EndsEarlier { next: i64, end: i64 },
}

impl Gap {
    /// This is proof only if `topic` was surveyed after the checkpoint was reached.
    pub fn find(topic: &Topic, partition: i32, checkpoint: Checkpoint) -> Option<Self> {
        let (next, furthest) = (checkpoint.next_offset, checkpoint.of(Lane::Live).next_offset);
        if topic.is_missing() {
            return Some(Self::TopicDeleted { next });
        }
        if checkpoint.is_of_another_topic(topic.id) {
            return Some(Self::TopicRecreated { next });
        }
        match topic.partitions.get(&partition) {
            None => topic.problem.is_none().then_some(Self::PartitionGone { next }),
            Some(&Extent { first, .. }) if next < first => Some(Self::RecordsDeleted { next, first }),
            Some(&Extent { end, .. }) if furthest > end => Some(Self::EndsEarlier { next: furthest, end }),
            Some(_) => None,
        }
    }

    /// Whether the checkpoint's partition is no more, so that its offset says nothing about today's.
    pub fn voids_checkpoint(self) -> bool {
        matches!(self, Self::TopicDeleted { .. } | Self::TopicRecreated { .. } | Self::PartitionGone { .. })
    }

    pub fn halt(self, topic: &str, partition: i32) -> TopicProblem {
        let detail = format!("partition {partition} is halted: {self}; see `talent-sync checkpoints set`");
        TopicProblem { topic: topic.into(), partition: Some(partition), kind: ProblemKind::Halted, detail }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TopicDeleted { next } => write!(f, "the topic was deleted, with any records from offset {next} on"),
            Self::TopicRecreated { next } => {
                write!(f, "the topic was recreated, and checkpoint {next} is the old one's")
            }
            Self::PartitionGone { next } => {
                write!(f, "it is gone, with its checkpoint {next}; was the topic recreated?")
            }
            Self::RecordsDeleted { next, first } => {
                write!(f, "offsets {next} to {} were deleted before they were read", first - 1)
            }
            Self::EndsEarlier { next, end } => {
                write!(f, "it ends at {end}, before its checkpoint {next}; was it recreated?")
            }
        }
    }
}
