//! What Talent's topics hold: their ids, their partitions, and each one's first and last offset.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::Utc;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use talent_sync_clients::consumers::UncommittedConsumer;
use talent_sync_clients::kafka::{Kafka, Logger, ProblemKind, REQUEST_TIMEOUT, TopicProblem};
use talent_sync_clients::topic_id::topic_id;
use talent_sync_model::checkpoint::{Checkpoint, Checkpoints, TopicId};
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_model::time::Timestamp;

use crate::gap::Gap;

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
    /// `None` if it is missing, or the broker gives no ids.
    pub id: Option<TopicId>,
    pub partitions: BTreeMap<i32, Extent>,
    pub problem: Option<TopicProblem>,
}

#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub first: i64,
    /// Where an open transaction starts, or else the end of the partition.
    pub end: i64,
    /// How many offsets from `end` on cannot be read until that transaction ends.
    pub held: i64,
}

impl Topic {
    /// Asks the broker. [`Extent::held`] stays 0.
    pub(crate) fn fetch<C: ConsumerContext>(consumer: &BaseConsumer<C>, name: &str) -> KafkaResult<Self> {
        let topic = Self { name: name.into(), id: None, partitions: BTreeMap::new(), problem: None };
        let metadata = consumer.fetch_metadata(Some(name), REQUEST_TIMEOUT)?;
        let found = metadata.topics().first();
        if let Some(error) = found.and_then(|found| found.error()) {
            return Ok(topic.refused(error.into()));
        }
        let partitions = found.map_or(&[][..], |found| found.partitions());
        let Some(leader) = partitions.iter().map(|partition| partition.leader()).find(|leader| *leader >= 0) else {
            return Ok(topic.refused(RDKafkaErrorCode::LeaderNotAvailable));
        };
        let ids: Vec<i32> = partitions.iter().map(|partition| partition.id()).collect();
        let offsets = |edge| offsets(consumer, name, &ids, edge);
        // The id comes first: should the topic be recreated meanwhile, old offsets never get the new id.
        let id = topic_id(consumer.client(), leader, name);
        match id.and_then(|id| Ok((id, offsets(Offset::Beginning)?, offsets(Offset::End)?))) {
            Ok((id, firsts, ends)) => {
                let extent = |(partition, first)| (partition, Extent { first, end: ends[&partition], held: 0 });
                Ok(Self { id, partitions: firsts.into_iter().map(extent).collect(), ..topic })
            }
            // A topic that has just been created has no leaders for a moment.
            Err(error) => {
                Ok(topic.with_problem(ProblemKind::Unavailable, format!("does not tell its offsets: {error}")))
            }
        }
    }

    fn refused(self, code: RDKafkaErrorCode) -> Self {
        match code {
            RDKafkaErrorCode::UnknownTopicOrPartition => {
                self.with_problem(ProblemKind::Missing, "does not exist yet, and counts as empty".into())
            }
            code => self.with_problem(ProblemKind::Unavailable, format!("cannot be read: {code}")),
        }
    }

    fn with_problem(self, kind: ProblemKind, detail: String) -> Self {
        Self { problem: Some(TopicProblem { topic: self.name.clone(), partition: None, kind, detail }), ..self }
    }

    pub fn is_missing(&self) -> bool {
        self.problem.as_ref().is_some_and(|problem| problem.kind == ProblemKind::Missing)
    }

    /// The checkpoints under this topic's name, by partition.
    pub fn own(&self, checkpoints: &Checkpoints) -> impl Iterator<Item = (i32, Checkpoint)> {
        let own = checkpoints.range((self.name.clone(), i32::MIN)..=(self.name.clone(), i32::MAX));
        own.map(|((_, partition), at)| (*partition, *at))
    }

    /// A partition's checkpoint, unless it is that of an earlier topic of this name.
    fn checkpoint(&self, checkpoints: &Checkpoints, partition: i32) -> Option<Checkpoint> {
        checkpoints.get(&(self.name.clone(), partition)).copied().filter(|at| !at.is_of_another_topic(self.id))
    }

    pub fn gaps(&self, checkpoints: &Checkpoints) -> impl Iterator<Item = (i32, Gap)> {
        self.own(checkpoints).filter_map(|(partition, at)| Some((partition, Gap::find(self, partition, at)?)))
    }

    /// How many offsets each partition has beyond its checkpoint.
    pub fn unread(&self, checkpoints: &Checkpoints) -> impl Iterator<Item = (i32, i64)> {
        self.partitions.iter().map(|(&partition, extent)| {
            (
                partition,
                self.checkpoint(checkpoints, partition)
                    .unwrap_or(Checkpoint::at(extent.first, None))
                    .unread_below(extent.end),
            )
        })
    }

    /// Whether `checkpoints` cover all that the survey saw. A topic that has never existed counts as empty.
    pub fn is_read(&self, checkpoints: &Checkpoints) -> bool {
        (self.problem.is_none() || self.is_missing())
            && self.unread(checkpoints).all(|(_, unread)| unread == 0)
            && !self.gaps(checkpoints).any(|(_, gap)| gap.voids_checkpoint())
    }
}

impl Survey {
    /// Of the latest survey, false means that Kafka is away.
    pub fn is_recent(&self) -> bool {
        Utc::now() - self.taken_at.to_utc() < chrono::TimeDelta::seconds(15)
    }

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
    /// A client commits offsets to one group only. This one also sees past open transactions.
    handbook_consumer: BaseConsumer<Logger>,
}

impl Surveyor {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        let UncommittedConsumer(handbook_consumer) = kafka.in_group_of(Domain::Handbook).client(Logger::default())?;
        Ok(Self {
            kafka: kafka.clone(),
            consumer: kafka.in_group_of(Domain::Chessboard).client(Logger::default())?,
            handbook_consumer,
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
        let mut topic = Topic::fetch(&self.consumer, &self.kafka.prefixed(&kind.topic()))?;
        let (name, ids) = (&topic.name, Vec::from_iter(topic.partitions.keys().copied()));
        // A failure here costs only the figure.
        let highs = offsets(&self.handbook_consumer, name, &ids, Offset::End).unwrap_or_default();
        let ahead = highs.iter().filter(|(id, high)| **high > topic.partitions[*id].end);
        // Those may only have been written to meanwhile. An open transaction still holds the end back.
        let ahead: Vec<_> = ahead.map(|(id, _)| *id).collect();
        for (id, end) in offsets(&self.consumer, name, &ahead, Offset::End).unwrap_or_default() {
            topic
                .partitions
                .entry(id)
                .and_modify(|extent| (extent.end, extent.held) = (end, (highs[&id] - end).max(0)));
        }
        Ok(topic)
    }

    /// Copies checkpoints to the consumer groups, for Kafka's own tools. The job never reads them.
    pub fn mirror(&self, survey: &Survey, checkpoints: &Checkpoints) -> KafkaResult<()> {
        for (domain, consumer) in [(Domain::Chessboard, &self.consumer), (Domain::Handbook, &self.handbook_consumer)] {
            let mut offsets = TopicPartitionList::new();
            for topic in domain.kinds().filter_map(|kind| survey.topics.get(&kind)) {
                for &partition in topic.partitions.keys() {
                    if let Some(at) = topic.checkpoint(checkpoints, partition) {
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

fn offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: &[i32],
    edge: Offset,
) -> KafkaResult<BTreeMap<i32, i64>> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut request = TopicPartitionList::new();
    for &partition in partitions {
        request.add_partition_offset(topic, partition, edge)?;
    }
    let found = consumer.offsets_for_times(request, REQUEST_TIMEOUT)?;
    let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem| {
        element.error().map(|()| (element.partition(), element.offset().to_raw().unwrap_or(0)))
    };
    found.elements().iter().map(offset).collect()
}
