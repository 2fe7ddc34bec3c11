//! Consumers that differ from the ordinary one. [`crate::kafka::Kafka::client`] makes them.

use std::sync::Mutex;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, ClientContext};
use talent_sync_model::checkpoint::TopicId;

use crate::kafka::Logger;

/// Sees a partition's end beyond an open transaction. It is for offsets only, never for records.
pub struct UncommittedConsumer(pub BaseConsumer<Logger>);

impl FromClientConfigAndContext<Logger> for UncommittedConsumer {
    fn from_config_and_context(config: &ClientConfig, context: Logger) -> KafkaResult<Self> {
        config.clone().set("isolation.level", "read_uncommitted").create_with_context(context).map(Self)
    }
}

/// A consumer of one topic that knows, without asking a broker, which topic id its records are from.
///
/// librdkafka fetches by id, and carries on at the same offset when a name gets a new one. Its only
/// sign of that is a debug line. The line goes into the queue that records come through, before any
/// fetch with the new id, so `poll` has always handled it by the time it gives such a record.
pub struct TopicConsumer(pub BaseConsumer<IdWatch>);

impl FromClientConfigAndContext<IdWatch> for TopicConsumer {
    fn from_config_and_context(config: &ClientConfig, context: IdWatch) -> KafkaResult<Self> {
        let debug = config.get("debug").map_or("metadata".into(), |wanted| format!("metadata,{wanted}"));
        config.clone().set("debug", debug).set_log_level(RDKafkaLogLevel::Debug).create_with_context(context).map(Self)
    }
}

#[derive(Default)]
pub struct IdWatch {
    pub logger: Logger,
    fetched_id: Mutex<Option<TopicId>>,
}

impl IdWatch {
    /// The id of the topic that the last polled record came from.
    pub fn fetched_id(&self) -> Option<TopicId> {
        *self.fetched_id.lock().expect("no panic while noting an id")
    }
}

impl ClientContext for IdWatch {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if let Some(id) = new_id(message) {
            *self.fetched_id.lock().expect("no panic while noting an id") = Some(id).filter(|id| !id.is_nil());
        }
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ConsumerContext for IdWatch {}

/// From "Topic NAME changed id from OLD to NEW".
fn new_id(message: &str) -> Option<TopicId> {
    let (_, new) = message.split_once(" changed id from ")?.1.split_once(" to ")?;
    TopicId::from_slice(&BASE64_STANDARD_NO_PAD.decode(new).ok()?).ok()
}
