//! Watches the `-upserted` topics, as a `read_committed` consumer, for the backlog and for live events.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use backon::{ConstantBuilder, Retryable};
use foldhash::HashMap;
use memchr::memmem::Finder;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use talent_sync_clients::kafka::{Logger, REQUEST_TIMEOUT};
use talent_sync_model::id::Id;
use talent_sync_sinks::messages::Topic;
use uuid::Uuid;

use super::live::{Sent, Watch};
use super::scratch::Scratch;
use super::workload::CHILDREN_FIRST;

pub struct Topics {
    consumer: BaseConsumer<Logger>,
    /// The versions that the backlog leads to, and that have not come yet.
    awaited: HashMap<Id, u32>,
    pub awaited_count: Arc<AtomicUsize>,
}

impl Topics {
    /// Reads what comes from now on.
    pub async fn new(scratch: &Scratch, awaited: HashMap<Id, u32>) -> Result<Self> {
        let consumer: BaseConsumer<Logger> = scratch.kafka_with("check.crcs=false")?.client(Logger::default())?;
        let mut ends = TopicPartitionList::new();
        for topic in CHILDREN_FIRST.map(|kind| scratch.kafka.prefixed(&Topic::Upserted(kind).name())) {
            for partition in 0..scratch.settings.topic_partitions {
                // A topic that has just been created has no leaders for a moment.
                let offsets = || async { consumer.fetch_watermarks(&topic, partition, REQUEST_TIMEOUT) };
                let offsets = offsets.retry(ConstantBuilder::new().with_max_times(10)).await;
                let (_, end) = offsets.with_context(|| format!("cannot read {topic}"))?;
                ends.add_partition_offset(&topic, partition, Offset::Offset(end))?;
            }
        }
        consumer.assign(&ends)?;
        Ok(Self { consumer, awaited_count: Arc::new(awaited.len().into()), awaited })
    }

    /// This blocks its thread.
    pub fn watch(mut self, Watch { sent, sightings }: Watch) -> Result<()> {
        let (mut unseen, field) = (HashMap::<Id, Vec<Sent>>::default(), Finder::new(r#""replicaVersion""#));
        loop {
            let polled = self.consumer.poll(Duration::from_millis(100));
            loop {
                match sent.try_recv() {
                    Ok(event) => unseen.entry(event.id).or_default().push(event),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            let message = match polled {
                Some(Ok(message)) => message,
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => bail!("cannot read the output: {error}"),
                _ => continue,
            };
            let Some(value) = message.payload() else { continue };
            let id = Uuid::try_parse_ascii(message.key().unwrap_or_default()).ok();
            let id = Id::from(id.with_context(|| format!("a key on {} is not an id", message.topic()))?);
            let (awaited, live) = (self.awaited.get(&id), unseen.get_mut(&id));
            if awaited.is_none() && live.is_none() {
                continue;
            }
            let version = number_after(&field, value);
            let version = version.with_context(|| format!("a message on {} has no replicaVersion", message.topic()))?;
            if awaited.is_some_and(|awaited| version >= *awaited) {
                self.awaited.remove(&id);
                self.awaited_count.store(self.awaited.len(), Ordering::Relaxed);
            }
            if let Some(live) = live {
                live.extract_if(.., |event| event.version <= version)
                    .for_each(|seen| sightings.note(&seen, Instant::now()));
                if live.is_empty() {
                    unseen.remove(&id);
                }
            }
        }
    }
}

/// Parsing millions of whole messages would take a good part of a core from the contender.
fn number_after(field: &Finder, json: &[u8]) -> Option<u32> {
    let rest = json[field.find(json)? + field.needle().len()..].trim_ascii_start().strip_prefix(b":")?;
    serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()
}
