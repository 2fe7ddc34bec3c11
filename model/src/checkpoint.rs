//! How far each of Talent's partitions has been read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// By topic (with its prefix) and partition. A later entry replaces an earlier one whole.
pub type Checkpoints = BTreeMap<(String, i32), Checkpoint>;

/// Kafka's id of a topic. One that is created again under the same name gets another.
pub type TopicId = Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Every offset below this has been read.
    pub next_offset: i64,
    /// Set until `next_offset` reaches it, which is while the partition's history loads.
    pub ahead: Option<Ahead>,
    /// The history's offsets around `next_offset` that are taken key by key. The records of each key
    /// that has one there before `next_offset` have all been read.
    pub window: Option<Span>,
    /// The topic that the offset belongs to. `None` from a broker that gives no ids.
    pub topic_id: Option<TopicId>,
}

/// What a partition held when the job first read it is history, and the rest is live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Live,
    History,
}

/// The offsets that the live lane has read ahead of the history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ahead {
    pub from: i64,
    pub next: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: i64,
    /// The first offset beyond it.
    pub to: i64,
}

impl Checkpoint {
    pub fn at(next_offset: i64, topic_id: Option<TopicId>) -> Self {
        Self { next_offset, ahead: None, window: None, topic_id }
    }

    /// Where `lane` goes on, as if it were the only one.
    pub fn of(self, lane: Lane) -> Self {
        Self::at(self.ahead.filter(|_| lane == Lane::Live).map_or(self.next_offset, |ahead| ahead.next), self.topic_id)
    }

    pub fn advance(&mut self, lane: Lane, to: Self) {
        self.topic_id = to.topic_id;
        match (&mut self.ahead, lane) {
            (Some(ahead), Lane::Live) => ahead.next = to.next_offset,
            (Some(ahead), Lane::History) if to.next_offset >= ahead.from => *self = self.of(Lane::Live),
            _ => (self.next_offset, self.window) = (to.next_offset, to.window),
        }
    }

    pub fn unread_history(self) -> i64 {
        self.ahead.map_or(0, |ahead| ahead.from - self.next_offset)
    }

    /// How many offsets below `end` are unread, in both lanes.
    pub fn unread_below(self, end: i64) -> i64 {
        (end - self.of(Lane::Live).next_offset).max(0) + self.unread_history()
    }

    /// False where either id is unknown.
    pub fn is_of_another_topic(&self, topic_id: Option<TopicId>) -> bool {
        self.topic_id.zip(topic_id).is_some_and(|(own, other)| own != other)
    }
}
