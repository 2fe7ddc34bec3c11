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
    pub next_offset: i64,
    /// The topic that the offset belongs to. `None` from a broker that gives no ids.
    pub topic_id: Option<TopicId>,
}

impl Checkpoint {
    /// False where either id is unknown.
    pub fn is_of_another_topic(&self, topic_id: Option<TopicId>) -> bool {
        self.topic_id.zip(topic_id).is_some_and(|(own, other)| own != other)
    }
}
