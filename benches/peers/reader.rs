//! Reads the chessboard's topics from the group's offsets, with the job's own client settings.
//!
//! Each topic joins once the backlog of those before it has been read, so few children wait.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use talent_sync_clients::kafka::{Kafka, Logger, REQUEST_TIMEOUT};
use talent_sync_model::kind::{Domain, Kind};

/// Where a record is.
#[derive(Clone, Copy)]
pub struct Place {
    pub kind: Kind,
    pub partition: i32,
    pub offset: i64,
    pub is_backlog: bool,
}

struct Topic {
    name: String,
    starts: TopicPartitionList,
    /// Each partition's end at the start.
    ends: Vec<i64>,
    backlog: u64,
}

pub struct Reader {
    consumer: BaseConsumer<Logger>,
    /// In the order of [`Kind`].
    topics: Vec<Topic>,
}

impl Reader {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        let consumer: BaseConsumer<Logger> = kafka.client(Logger::default())?;
        let survey = |kind: Kind| {
            let name = kafka.prefixed(&kind.topic());
            let partitions = consumer.fetch_metadata(Some(&name), REQUEST_TIMEOUT)?.topics()[0].partitions().len();
            let mut starts = TopicPartitionList::new();
            starts.add_partition_range(&name, 0, partitions as i32 - 1);
            let starts = consumer.committed_offsets(starts, 6 * REQUEST_TIMEOUT)?;
            let (mut ends, mut backlog) = (Vec::new(), 0);
            for mut start in starts.elements() {
                let (first, end) = consumer.fetch_watermarks(&name, start.partition(), REQUEST_TIMEOUT)?;
                let next = if let Offset::Offset(committed) = start.offset() { committed } else { first };
                start.set_offset(Offset::Offset(next))?;
                ends.push(end);
                backlog += (end - next) as u64;
            }
            Ok(Topic { name, starts, ends, backlog })
        };
        let topics = Domain::Chessboard.kinds().map(survey).collect::<Result<_>>()?;
        Ok(Self { consumer, topics })
    }

    pub fn backlog(&self) -> u64 {
        self.topics.iter().map(|topic| topic.backlog).sum()
    }

    /// Hands over records until `take` returns false. This blocks its thread.
    pub fn read(&self, mut take: impl FnMut(Place, &BorrowedMessage) -> Result<bool>) -> Result<()> {
        let (mut later, mut unread): (VecDeque<_>, _) = (self.topics.iter().collect(), 0);
        loop {
            while unread == 0
                && let Some(topic) = later.pop_front()
            {
                self.consumer.incremental_assign(&topic.starts)?;
                unread = topic.backlog;
            }
            let message = match self.consumer.poll(Duration::from_secs(1)) {
                None | Some(Err(KafkaError::PartitionEOF(_))) => continue,
                Some(message) => message?,
            };
            let (name, partition, offset) = (message.topic(), message.partition(), message.offset());
            let mut topics = Domain::Chessboard.kinds().zip(&self.topics);
            let (kind, topic) = topics.find(|(_, topic)| topic.name == name).context("a record of another topic")?;
            let is_backlog = offset < topic.ends[partition as usize];
            unread -= u64::from(is_backlog);
            if !take(Place { kind, partition, offset, is_backlog }, &message)? {
                return Ok(());
            }
        }
    }

    /// Takes the last finished offset of each partition.
    pub fn commit(&self, finished: &HashMap<(Kind, i32), i64>) -> Result<()> {
        let mut offsets = TopicPartitionList::new();
        for (&(kind, partition), offset) in finished {
            offsets.add_partition_offset(&self.topics[kind as usize].name, partition, Offset::Offset(offset + 1))?;
        }
        Ok(self.consumer.commit(&offsets, CommitMode::Async)?)
    }
}
