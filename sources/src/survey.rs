//! What Talent's topics hold: their partitions, and each one's first and last offset.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::Utc;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART};
use rdkafka::{Offset, TopicPartitionList};
use talent_sync_clients::kafka::{Kafka, Logger, ProblemKind, REQUEST_TIMEOUT, TopicProblem};
use talent_sync_model::checkpoint::Checkpoints;
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_model::time::Timestamp;

#[derive(Clone, Debug)]
pub struct Survey {
    /// Every record written before this is within the offsets below.
    pub taken_at: Timestamp,
    pub topics: BTreeMap<Kind, Topic>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    /// With its prefix.
    pub name: String,
    pub partitions: BTreeMap<i32, Extent>,
    pub problem: Option<TopicProblem>,
}

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub first: i64,
    /// Where an open transaction starts, or else the end of the partition.
    pub end: i64,
}

impl Topic {
    /// How many offsets each partition has beyond its checkpoint.
    pub fn unread(&self, checkpoints: &Checkpoints) -> impl Iterator<Item = (i32, i64)> {
        self.partitions.iter().map(|(&partition, extent)| {
            let next = checkpoints.get(&(self.name.clone(), partition)).map_or(extent.first, |at| at.next_offset);
            (partition, (extent.end - next).max(0))
        })
    }

    /// Whether `checkpoints` cover all that the survey saw. A missing topic counts as empty.
    pub fn is_read(&self, checkpoints: &Checkpoints) -> bool {
        self.problem.as_ref().is_none_or(|problem| problem.kind == ProblemKind::Missing)
            && self.unread(checkpoints).all(|(_, unread)| unread == 0)
    }
}

impl Survey {
    pub fn unread(&self, checkpoints: &Checkpoints) -> i64 {
        self.unread_of(Domain::Chessboard, checkpoints) + self.unread_of(Domain::Handbook, checkpoints)
    }

    pub fn unread_of(&self, domain: Domain, checkpoints: &Checkpoints) -> i64 {
        let topics = domain.kinds().filter_map(|kind| self.topics.get(&kind));
        topics.flat_map(|topic| topic.unread(checkpoints)).map(|(_, unread)| unread).sum()
    }

    pub fn is_read(&self, checkpoints: &Checkpoints) -> bool {
        self.topics.values().all(|topic| topic.is_read(checkpoints))
    }

    pub fn problems(&self) -> impl Iterator<Item = TopicProblem> {
        self.topics.values().filter_map(|topic| topic.problem.clone())
    }
}

/// Has a connection of its own, where its requests do not queue behind a reader's long fetch.
pub struct Surveyor {
    kafka: Kafka,
    consumer: BaseConsumer<Logger>,
    /// A client commits offsets to one group only.
    handbook_consumer: BaseConsumer<Logger>,
}

impl Surveyor {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        let consumer = |domain| kafka.in_group_of(domain).client(Logger::default());
        Ok(Self {
            kafka: kafka.clone(),
            consumer: consumer(Domain::Chessboard)?,
            handbook_consumer: consumer(Domain::Handbook)?,
        })
    }

    pub fn survey(&self) -> Result<Survey> {
        let taken_at = Utc::now().into();
        let topics: KafkaResult<_> = Kind::with_topics().map(|kind| Ok((kind, self.topic(kind)?))).collect();
        // Polling is what hands the client's errors to its logger.
        while self.consumer.poll(std::time::Duration::from_millis(1)).is_some() {}
        while self.handbook_consumer.poll(std::time::Duration::ZERO).is_some() {}
        let explain =
            |error: rdkafka::error::KafkaError| self.consumer.context().last_error().unwrap_or(error.to_string());
        Ok(Survey { taken_at, topics: topics.map_err(|error| self.kafka.unreachable(explain(error)))? })
    }

    fn topic(&self, kind: Kind) -> KafkaResult<Topic> {
        let name = self.kafka.prefixed(&kind.topic());
        let metadata = self.consumer.fetch_metadata(Some(&name), REQUEST_TIMEOUT)?;
        let found = metadata.topics().first();
        let problem = match found.and_then(|found| found.error()) {
            None => None,
            Some(RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART | RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE) => {
                Some((ProblemKind::Missing, "does not exist yet, and counts as empty".to_owned()))
            }
            Some(error) => {
                Some((ProblemKind::Unavailable, format!("cannot be read: {}", RDKafkaErrorCode::from(error))))
            }
        };
        let ids: Vec<i32> = found.iter().flat_map(|found| found.partitions()).map(|partition| partition.id()).collect();
        let offsets = |edge| self.offsets(&name, &ids, edge);
        let (partitions, problem) =
            match offsets(Offset::Beginning).and_then(|firsts| Ok((firsts, offsets(Offset::End)?))) {
                Ok((firsts, ends)) => {
                    (firsts.into_iter().map(|(id, first)| (id, Extent { first, end: ends[&id] })).collect(), problem)
                }
                // A topic that has just been created has no leaders for a moment.
                Err(error) => {
                    (BTreeMap::new(), Some((ProblemKind::Unavailable, format!("does not tell its offsets: {error}"))))
                }
            };
        let problem = problem.map(|(kind, detail)| TopicProblem { topic: name.clone(), partition: None, kind, detail });
        Ok(Topic { name, partitions, problem })
    }

    fn offsets(&self, topic: &str, partitions: &[i32], edge: Offset) -> KafkaResult<BTreeMap<i32, i64>> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut request = TopicPartitionList::new();
        for &partition in partitions {
            request.add_partition_offset(topic, partition, edge)?;
        }
        let found = self.consumer.offsets_for_times(request, REQUEST_TIMEOUT)?;
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem| {
            element.error().map(|()| (element.partition(), element.offset().to_raw().unwrap_or(0)))
        };
        found.elements().iter().map(offset).collect()
    }

    /// Copies checkpoints to the consumer groups, for Kafka's own tools. The job never reads them.
    pub fn mirror(&self, survey: &Survey, checkpoints: &Checkpoints) -> KafkaResult<()> {
        for (domain, consumer) in [(Domain::Chessboard, &self.consumer), (Domain::Handbook, &self.handbook_consumer)] {
            let mut offsets = TopicPartitionList::new();
            for topic in domain.kinds().filter_map(|kind| survey.topics.get(&kind)) {
                for &partition in topic.partitions.keys() {
                    if let Some(at) = checkpoints.get(&(topic.name.clone(), partition)) {
                        offsets.add_partition_offset(&topic.name, partition, Offset::Offset(at.next_offset))?;
                    }
                }
            }
            if offsets.count() > 0 {
                consumer.commit(&offsets, CommitMode::Sync)?;
            }
        }
        Ok(())
    }
}
