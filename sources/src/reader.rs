//! Reads one of Talent's topics into the intake, from the checkpoints in Postgres.
//!
//! Each lane of each topic has a consumer of its own. A large topic then cannot crowd out its parents', and
//! "end of partition", which names no topic, is unambiguous.
//!
//! Each partition is being read, is halted at a [`Gap`], or waits for the next survey to settle which.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_bytes::Bytes;
use talent_sync_clients::consumers::{IdWatch, TopicConsumer};
use talent_sync_clients::kafka::{Kafka, REQUEST_TIMEOUT, TopicProblem};
use talent_sync_clients::outage::Outage;
use talent_sync_model::checkpoint::{Ahead, Checkpoint, Checkpoints, Lane};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{Domain, Kind};
use talent_sync_model::log::{Entry, Origin};
use tokio::sync::watch;
use uuid::Uuid;

use crate::gap::Gap;
use crate::history::{History, PIECE_RECORDS};
use crate::intake::Intake;
use crate::survey::{Survey, Topic};

const IDLE_POLL: Duration = Duration::from_millis(100);
/// A shorter history keeps nothing waiting, and is better read in order, with all its events.
const HISTORY_MIN_RECORDS: i64 = 1_000;

/// Which of the partitions one process of a cluster reads.
#[derive(Clone, Copy)]
pub struct Share {
    pub process: usize,
    pub processes: usize,
}

impl Share {
    /// Topics begin with different processes, so that those of one partition are spread too.
    fn has(self, kind: Kind, partition: i32) -> bool {
        (kind as usize + partition as usize) % self.processes == self.process
    }
}

/// What a reader reads.
enum Course {
    Live(Share),
    History(History),
}

impl Course {
    fn lane(&self) -> Lane {
        if let Self::Live(_) = self { Lane::Live } else { Lane::History }
    }
}

pub type Halts = watch::Sender<Vec<TopicProblem>>;

pub struct Reader {
    kind: Kind,
    course: Course,
    topic: String,
    consumer: BaseConsumer<IdWatch>,
    /// The partitions being read, each with where it ended when that began.
    assigned: BTreeMap<i32, Checkpoint>,
    halted: BTreeMap<i32, Gap>,
    /// As far as they have been read.
    checkpoints: BTreeMap<i32, Checkpoint>,
    doubt: Option<Doubt>,
    intake: Arc<Intake>,
    halts: Halts,
}

/// Why reading has stopped until the broker has been asked afresh.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    OtherTopic,
    /// The client does not say on which partition.
    OffsetRefused,
}

impl Reader {
    /// The reader of the live lane. Make it before that of the history.
    pub fn new(
        kafka: &Kafka,
        kind: Kind,
        share: Share,
        checkpoints: &Checkpoints,
        intake: Arc<Intake>,
        halts: Halts,
    ) -> Result<Self> {
        let topic = kafka.prefixed(&kind.topic());
        let own = checkpoints.iter().filter(|((name, partition), _)| *name == topic && share.has(kind, *partition));
        let checkpoints: BTreeMap<_, _> = own.map(|((_, partition), at)| (*partition, *at)).collect();
        intake.shelve(kind, &topic, checkpoints.clone());
        Self::of_course(kafka, kind, Course::Live(share), checkpoints, intake, halts)
    }

    fn of_course(
        kafka: &Kafka,
        kind: Kind,
        course: Course,
        mut checkpoints: BTreeMap<i32, Checkpoint>,
        intake: Arc<Intake>,
        halts: Halts,
    ) -> Result<Self> {
        checkpoints.values_mut().for_each(|at| *at = at.of(course.lane()));
        let TopicConsumer(consumer) = kafka.in_group_of(kind.domain()).client(IdWatch::default())?;
        let (topic, (assigned, halted)) = (kafka.prefixed(&kind.topic()), Default::default());
        Ok(Self { kind, course, topic, consumer, assigned, halted, checkpoints, doubt: None, intake, halts })
    }

    /// Reads each history that `kind`'s live reader opens, with a consumer that lasts only that long.
    /// Like [`Self::run`], it blocks.
    pub fn run_history(
        kafka: &Kafka,
        kind: Kind,
        intake: Arc<Intake>,
        halts: Halts,
        surveys: watch::Receiver<Arc<Survey>>,
        starting: impl Sized,
    ) -> Result<()> {
        let mut starting = Some(starting);
        while !intake.is_closed() {
            let (checkpoints, starting) = (intake.claim_history(kind, starting.is_none()), starting.take());
            if let Some(course) = History::of(&checkpoints, intake.epoch_max_records()).map(Course::History) {
                let reader = Self::of_course(kafka, kind, course, checkpoints, intake.clone(), halts.clone())?;
                reader.run(surveys.clone(), starting)?;
            }
        }
        Ok(())
    }

    /// Reads until the intake closes. This blocks its thread, so give it one of its own.
    ///
    /// Drops `starting` once each partition known so far is being read or is halted, as far as Kafka tells.
    pub fn run(mut self, mut surveys: watch::Receiver<Arc<Survey>>, starting: impl Sized) -> Result<()> {
        let mut starting = Some(starting);
        while !self.intake.is_closed() && !self.has_finished() {
            let has_news = self.doubt.is_some() || self.has_turn_to_begin() || surveys.has_changed().unwrap_or(false);
            if starting.is_some() || has_news {
                let survey = surveys.borrow_and_update().clone();
                self.follow(&survey.topics[&self.kind])?;
                // Even if Kafka is away: PIN's changes must not wait for it.
                starting = None;
            }
            let (mut chunk, mut moved) = self.read()?;
            self.checkpoints.extend(&moved);
            if let Course::History(history) = &mut self.course {
                self.checkpoints.retain(|partition, _| !history.is_read(*partition));
                history.review(!moved.is_empty(), Instant::now());
                (chunk, moved) = history.give();
                // Live objects wait for their parents, so filling a long window must not slow those.
                if !self.kind.has_children() {
                    self.intake.wait_for_turn(self.kind);
                }
            }
            if !moved.is_empty() {
                self.intake.put(self.kind, self.course.lane(), chunk, moved);
            }
        }
        Ok(())
    }

    /// Only a history has an end. A topic that seems deleted may yet come back.
    fn has_finished(&mut self) -> bool {
        let Course::History(history) = &mut self.course else { return false };
        let is_stopped =
            |partition| self.halted.get(&partition).is_some_and(|gap| !matches!(gap, Gap::TopicDeleted { .. }));
        if !history.unread().all(is_stopped) {
            return false;
        }
        history.close_windows();
        !history.has_records_to_give()
    }

    fn has_turn_to_begin(&self) -> bool {
        matches!(&self.course, Course::History(history) if history.in_turn().any(|partition| self.is_idle(partition)))
    }

    fn is_idle(&self, partition: i32) -> bool {
        !self.assigned.contains_key(&partition) && !self.halted.contains_key(&partition)
    }

    /// Acts on a survey. What needs an answer that the broker does not give now waits for the next.
    fn follow(&mut self, surveyed: &Topic) -> Result<()> {
        let has_news = self.checkpoints.keys().any(|&partition| {
            let gap = self.gap(surveyed, partition);
            match self.halted.get(&partition) {
                Some(Gap::TopicDeleted { .. }) => surveyed.problem.is_none(),
                Some(_) => false,
                // Records may have been fetched before their deletion. If not, the client will say so.
                None if self.assigned.contains_key(&partition) => gap.is_some_and(Gap::voids_checkpoint),
                None => gap.is_some(),
            }
        });
        if !has_news && self.doubt.is_none() {
            return self.assign_new(surveyed);
        }
        // The survey may be older than a checkpoint, so it alone proves no gap.
        self.unassign()?;
        let Ok(topic) = Topic::fetch(&self.consumer, &self.topic) else { return Ok(()) };
        if topic.problem.is_some() && !topic.is_missing() {
            // Surveys report that, and the partitions stay unassigned until one finds them again.
            return Ok(());
        }
        self.halt_at_gaps(&topic);
        let is_unexplained = self.doubt.take() == Some(Doubt::OffsetRefused) && self.halted.is_empty();
        let cause = self.consumer.context().logger.last_error().unwrap_or_default();
        ensure!(!is_unexplained, Outage(format!("cannot go on reading {}: {cause}", self.topic)));
        self.assign_new(&topic)
    }

    fn gap(&self, topic: &Topic, partition: i32) -> Option<Gap> {
        let mut gap = Gap::find(topic, partition, *self.checkpoints.get(&partition)?)?;
        // What has been read of a resumed window cannot be committed without the rest.
        if let (Gap::RecordsDeleted { next, .. }, Course::History(history)) = (&mut gap, &self.course) {
            *next = history.resumed_at(partition).unwrap_or(*next);
        }
        Some(gap)
    }

    fn halt_at_gaps(&mut self, topic: &Topic) {
        let earlier: Vec<_> = self.halted.iter().map(|(partition, gap)| gap.halt(&self.topic, *partition)).collect();
        for (&partition, checkpoint) in &self.checkpoints {
            let was_missing = matches!(self.halted.get(&partition), Some(Gap::TopicDeleted { .. }));
            match self.gap(topic, partition) {
                Some(gap) => _ = self.halted.insert(partition, gap),
                // A broker that is starting may deny a topic. Only the same id shows that it was never gone.
                None if was_missing && checkpoint.topic_id.is_some() => _ = self.halted.remove(&partition),
                None if was_missing => {
                    _ = self.halted.insert(partition, Gap::TopicRecreated { next: checkpoint.next_offset })
                }
                None => {}
            }
        }
        self.halts.send_modify(|halts| {
            halts.retain(|halt| !earlier.contains(halt));
            halts.extend(self.halted.iter().map(|(partition, gap)| gap.halt(&self.topic, *partition)));
        });
    }

    fn assign_new(&mut self, topic: &Topic) -> Result<()> {
        let (mut assignment, mut histories) = (TopicPartitionList::new(), BTreeMap::new());
        for (&partition, extent) in &topic.partitions {
            let (is_own, history_start) = match &self.course {
                Course::Live(share) => (share.has(self.kind, partition), None),
                Course::History(history) => {
                    history.start_of(partition, extent.first).map_or((false, None), |start| (true, Some(start)))
                }
            };
            if !is_own || !self.is_idle(partition) {
                continue;
            }
            // The handbook's conflicts depend on the order of different ids, so nothing overtakes there.
            let is_long = extent.end - extent.first >= HISTORY_MIN_RECORDS;
            if is_long && self.kind.domain() == Domain::Chessboard && !self.checkpoints.contains_key(&partition) {
                let ahead = Some(Ahead { from: extent.end, next: extent.end });
                histories.insert(partition, Checkpoint { ahead, ..Checkpoint::at(extent.first, topic.id) });
                self.checkpoints.insert(partition, Checkpoint::at(extent.end, topic.id));
            }
            let checkpoint = self.checkpoints.get(&partition);
            let start = history_start.or(checkpoint.map(|at| at.next_offset)).map_or(Offset::Beginning, Offset::Offset);
            assignment.add_partition_offset(&self.topic, partition, start)?;
            self.assigned
                .insert(partition, Checkpoint::at(extent.end, topic.id.or(checkpoint.and_then(|at| at.topic_id))));
        }
        if !histories.is_empty() {
            self.intake.open_history(self.kind, histories);
        }
        if assignment.count() > 0 {
            // A consumer that has to look for a leader starts late, and minutes late on an added partition.
            self.consumer.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT).ok();
            self.consumer.incremental_assign(&assignment)?;
        }
        Ok(())
    }

    /// The client drops what it has fetched and not yet given.
    fn unassign(&mut self) -> Result<()> {
        let mut assignment = TopicPartitionList::new();
        for partition in std::mem::take(&mut self.assigned).into_keys() {
            assignment.add_partition(&self.topic, partition);
        }
        if assignment.count() > 0 {
            self.consumer.incremental_unassign(&assignment)?;
        }
        Ok(())
    }

    /// Takes what has been fetched, up to one chunk, with the partitions' new checkpoints. History goes
    /// into its windows, and not into the chunk.
    fn read(&mut self) -> Result<(Chunk, BTreeMap<i32, Checkpoint>)> {
        let (mut chunk, mut moved, mut doubt) = (Chunk::default(), BTreeMap::new(), None);
        let (mut timeout, polls) = match &self.course {
            Course::Live(_) => (IDLE_POLL, usize::MAX),
            Course::History(history) if history.has_records_to_give() => (Duration::ZERO, PIECE_RECORDS),
            Course::History(_) => (IDLE_POLL, PIECE_RECORDS),
        };
        for _ in 0..polls.min(self.intake.epoch_max_records()) {
            let is_full =
                if let Course::History(history) = &self.course { !history.has_room() } else { chunk.is_full() };
            if doubt.is_some() || is_full {
                break;
            }
            let Some(polled) = self.consumer.poll(std::mem::take(&mut timeout)) else { break };
            let (partition, message) = match polled {
                Ok(message) => (message.partition(), Some(message)),
                Err(KafkaError::PartitionEOF(partition)) => (partition, None),
                Err(error) => {
                    doubt = self.weigh(error)?;
                    continue;
                }
            };
            let Some(&assigned) = self.assigned.get(&partition) else { continue };
            if assigned.is_of_another_topic(self.consumer.context().fetched_id()) {
                doubt = Some(Doubt::OtherTopic);
                continue;
            }
            let reached = match &message {
                Some(message) => message.offset() + 1,
                // Transaction markers and aborted records take up offsets, so a partition can end
                // well after its last record.
                None => self.position(partition)?.max(assigned.next_offset),
            };
            let last = moved.get(&partition).or(self.checkpoints.get(&partition)).copied();
            let at = Checkpoint { next_offset: last.map_or(reached, |at| at.next_offset.max(reached)), ..assigned };
            if message.is_some() || last != Some(at) {
                moved.insert(partition, at);
            }
            let Course::History(history) = &mut self.course else {
                message.inspect(|message| chunk.push(&entry(self.kind, message)));
                continue;
            };
            let key = message.as_ref().and_then(|message| Uuid::try_parse_ascii(message.key()?).ok());
            let record = message.as_ref().map(|message| (key.map(Into::into), entry(self.kind, message)));
            history.take(partition, Checkpoint { next_offset: reached, ..at }, record);
            if history.is_read(partition) {
                self.assigned.remove(&partition);
                let mut finished = TopicPartitionList::new();
                finished.add_partition(&self.topic, partition);
                self.consumer.incremental_unassign(&finished)?;
            }
        }
        self.doubt = self.doubt.or(doubt);
        Ok((chunk, moved))
    }

    fn weigh(&self, error: KafkaError) -> Result<Option<Doubt>> {
        use RDKafkaErrorCode::{AllBrokersDown, AutoOffsetReset, BrokerTransportFailure, Resolve};
        match error {
            KafkaError::MessageConsumption(AutoOffsetReset) => return Ok(Some(Doubt::OffsetRefused)),
            KafkaError::MessageConsumptionFatal(_) => bail!("cannot read {}: {error}", self.topic),
            // The client reconnects by itself, and the survey reports an outage.
            KafkaError::MessageConsumption(BrokerTransportFailure | AllBrokersDown | Resolve) => {}
            _ => tracing::warn!(topic = self.topic, %error, "reading from Kafka failed; trying again"),
        }
        Ok(None)
    }

    fn position(&self, partition: i32) -> Result<i64> {
        let positions = self.consumer.position()?;
        let position = positions.find_partition(&self.topic, partition).and_then(|found| found.offset().to_raw());
        Ok(position.unwrap_or(0))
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
