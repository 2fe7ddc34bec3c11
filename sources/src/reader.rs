//! Reads one of Talent's topics into the intake, from the checkpoints in Postgres.
//!
//! Each topic has a consumer of its own. A large topic then cannot crowd out its parents', and
//! "end of partition", which names no topic, is unambiguous.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_bytes::Bytes;
use talent_sync_clients::kafka::{Kafka, Logger, ProblemKind, REQUEST_TIMEOUT, TopicProblem};
use talent_sync_model::checkpoint::{Checkpoint, Checkpoints};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::Kind;
use talent_sync_model::log::{Entry, Origin};
use tokio::sync::watch;

use crate::intake::Intake;
use crate::survey::{Extent, Survey};

const IDLE_POLL: Duration = Duration::from_millis(100);

pub struct Reader {
    kind: Kind,
    topic: String,
    consumer: BaseConsumer<Logger>,
    /// Each partition that has been assigned or halted, as it was then.
    known: BTreeMap<i32, Extent>,
    halted: BTreeSet<i32>,
    next_offsets: BTreeMap<i32, i64>,
    intake: Arc<Intake>,
    halts: watch::Sender<Vec<TopicProblem>>,
}

impl Reader {
    pub fn new(
        kafka: &Kafka,
        kind: Kind,
        checkpoints: &Checkpoints,
        intake: Arc<Intake>,
        halts: watch::Sender<Vec<TopicProblem>>,
    ) -> Result<Self> {
        let topic = kafka.prefixed(&kind.topic());
        let own = checkpoints.iter().filter(|((name, _), _)| *name == topic);
        let next_offsets = own.map(|((_, partition), at)| (*partition, at.next_offset)).collect();
        let consumer = kafka.in_group_of(kind.domain()).client(Logger::default())?;
        Ok(Self { kind, topic, consumer, known: BTreeMap::new(), halted: BTreeSet::new(), next_offsets, intake, halts })
    }

    /// Reads until the intake closes. This blocks its thread, so give it one of its own.
    ///
    /// Drops `starting` once each partition known so far is being read or is halted.
    pub fn run(mut self, mut surveys: watch::Receiver<Arc<Survey>>, starting: impl Sized) -> Result<()> {
        let mut starting = Some(starting);
        while !self.intake.is_closed() {
            if starting.is_some() || surveys.has_changed().unwrap_or(false) {
                let survey = surveys.borrow_and_update().clone();
                self.assign_new(&survey.topics[&self.kind].partitions)?;
                starting = None;
            }
            let (chunk, moved) = self.read()?;
            if !moved.is_empty() {
                let checkpoints = moved.iter().map(|(partition, next)| {
                    ((self.topic.clone(), *partition), Checkpoint { next_offset: *next, topic_id: None })
                });
                self.intake.put(self.kind.domain(), chunk, checkpoints.collect());
                self.next_offsets.extend(moved);
            }
        }
        Ok(())
    }

    fn assign_new(&mut self, partitions: &BTreeMap<i32, Extent>) -> Result<()> {
        let mut assignment = TopicPartitionList::new();
        for (&partition, &extent) in partitions {
            if self.known.contains_key(&partition) {
                continue;
            }
            // The survey may be older than the checkpoint, so it alone proves no gap.
            if self.gap(partition, extent).is_none() || !self.halt_if_gap(partition)? {
                let start = self.next_offsets.get(&partition).map_or(Offset::Beginning, |next| Offset::Offset(*next));
                assignment.add_partition_offset(&self.topic, partition, start)?;
            }
            self.known.insert(partition, extent);
        }
        if assignment.count() > 0 {
            // A consumer that has to look for a leader starts late, and minutes late on an added partition.
            self.consumer.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT).ok();
            self.consumer.incremental_assign(&assignment)?;
        }
        Ok(())
    }

    /// Takes what has been fetched, up to one chunk, with the partitions' new next offsets.
    fn read(&mut self) -> Result<(Chunk, BTreeMap<i32, i64>)> {
        let (mut chunk, mut moved) = (Chunk::default(), BTreeMap::new());
        let (mut timeout, mut has_gap) = (IDLE_POLL, false);
        while !chunk.is_full() && chunk.records() < self.intake.epoch_max_records() {
            match self.consumer.poll(std::mem::take(&mut timeout)) {
                None => break,
                Some(Ok(message)) => {
                    chunk.push(&entry(self.kind, &message));
                    moved.insert(message.partition(), message.offset() + 1);
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    let end = self.end_of(partition)?;
                    if moved.get(&partition).or(self.next_offsets.get(&partition)).is_none_or(|next| *next < end) {
                        moved.insert(partition, end);
                    }
                }
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => has_gap = true,
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    bail!("cannot read {}: {error}", self.topic)
                }
                // The client reconnects by itself, and the survey reports an outage.
                Some(Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::BrokerTransportFailure
                    | RDKafkaErrorCode::AllBrokersDown
                    | RDKafkaErrorCode::Resolve,
                ))) => {}
                Some(Err(error)) => {
                    tracing::warn!(topic = self.topic, %error, "reading from Kafka failed; trying again")
                }
            }
        }
        if has_gap {
            self.next_offsets.extend(&moved);
            self.find_gaps()?;
        }
        Ok((chunk, moved))
    }

    /// Transaction markers and aborted records take up offsets, so a partition can end well after
    /// its last record.
    fn end_of(&self, partition: i32) -> Result<i64> {
        let positions = self.consumer.position()?;
        let position = positions.find_partition(&self.topic, partition).and_then(|found| found.offset().to_raw());
        Ok(position.unwrap_or(0).max(self.known[&partition].end))
    }

    /// The client has stopped a partition, but does not say which.
    fn find_gaps(&mut self) -> Result<()> {
        for partition in self.known.keys().copied().collect::<Vec<_>>() {
            self.halt_if_gap(partition)?;
        }
        if self.halted.is_empty() {
            bail!("cannot go on reading {}: {}", self.topic, self.consumer.context().last_error().unwrap_or_default());
        }
        Ok(())
    }

    fn gap(&self, partition: i32, Extent { first, end }: Extent) -> Option<String> {
        match *self.next_offsets.get(&partition)? {
            next if next < first => Some(format!("offsets {next} to {} were deleted before they were read", first - 1)),
            next if next > end => Some(format!("it ends at {end}, before its checkpoint {next}; was it recreated?")),
            _ => None,
        }
    }

    fn halt_if_gap(&mut self, partition: i32) -> Result<bool> {
        let (first, end) = self.consumer.fetch_watermarks(&self.topic, partition, REQUEST_TIMEOUT)?;
        let Some(gap) = self.gap(partition, Extent { first, end }) else { return Ok(false) };
        if self.halted.insert(partition) {
            let (topic, detail) = (self.topic.clone(), format!("partition {partition} is halted: {gap}"));
            let halt = TopicProblem { topic, partition: Some(partition), kind: ProblemKind::Halted, detail };
            self.halts.send_modify(|halts| halts.push(halt));
        }
        Ok(true)
    }
}

fn entry<'a>(kind: Kind, message: &'a BorrowedMessage<'_>) -> Entry<'a> {
    let headers = message.headers().into_iter().flat_map(|headers| {
        // The library panics on a name that is not UTF-8, and no record may stop the job.
        (0..headers.count()).filter_map(move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
    });
    let origin = Origin::Kafka {
        partition: message.partition(),
        offset: message.offset(),
        timestamp_ms: message.timestamp().to_millis(),
        key: message.key().map(Bytes::new),
        headers: headers.map(|header| (header.key, header.value.map(Bytes::new))).collect(),
    };
    Entry::Record { kind, origin, value: message.payload().map(Bytes::new) }
}
