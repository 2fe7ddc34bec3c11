//! Counts an outgoing topic's records. Its offsets would not do, as transaction markers take some.

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};
use talent_sync_clients::kafka::{Logger, REQUEST_TIMEOUT};
use talent_sync_sinks::messages::Topic;

use crate::scratch::Scratch;

pub struct Tail {
    consumer: BaseConsumer<Logger>,
    starts: TopicPartitionList,
}

impl Tail {
    pub fn new(scratch: &Scratch, topic: Topic) -> Result<Self> {
        let consumer: BaseConsumer<Logger> = scratch.kafka.client(Logger::default())?;
        let (name, mut starts) = (scratch.kafka.prefixed(&topic.name()), TopicPartitionList::new());
        for partition in consumer.fetch_metadata(Some(&name), REQUEST_TIMEOUT)?.topics()[0].partitions() {
            starts.add_partition_offset(&name, partition.id(), Offset::Beginning)?;
        }
        Ok(Self { consumer, starts })
    }

    /// Leaves out what the topic has now.
    pub fn skip_to_end(self) -> Result<Self> {
        for mut start in self.starts.elements() {
            let (_, end) = self.consumer.fetch_watermarks(start.topic(), start.partition(), REQUEST_TIMEOUT)?;
            start.set_offset(Offset::Offset(end))?;
        }
        Ok(self)
    }

    pub fn count(self) -> Result<i64> {
        self.consumer.assign(&self.starts)?;
        let (mut records, mut ends) = (0, 0);
        while ends < self.starts.count() {
            match self.consumer.poll(6 * REQUEST_TIMEOUT).context("Kafka does not answer")? {
                Err(KafkaError::PartitionEOF(_)) => ends += 1,
                polled => records += polled.map(|_| 1)?,
            }
        }
        Ok(records)
    }
}
