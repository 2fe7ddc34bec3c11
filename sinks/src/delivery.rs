//! Hands a run of messages to the broker, and learns whether they arrived.
//!
//! The producer is idempotent: when the broker refuses a batch, nothing behind it in its partition
//! is written. So the rest can be sent again, in order, by a new courier.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use talent_sync_clients::kafka::{Kafka, Logger};

/// The longest that a call blocks before it asks whether it is still wanted.
const SLICE: Duration = Duration::from_millis(100);
/// How long the broker may make no progress with a transaction.
const STALL: Duration = Duration::from_secs(30);

pub struct Outgoing<'a> {
    /// With its prefix.
    pub topic: &'a str,
    pub key: &'a str,
    pub value: &'a [u8],
}

/// Why a run of messages did not all arrive. If there is a reason, its courier is spent.
#[derive(Default)]
pub struct Undelivered {
    /// The members of batches that the broker will never take, by their index, with why.
    pub refused: Vec<(usize, String)>,
    /// Topics that take no messages for now, with why.
    pub unwritable: BTreeMap<String, String>,
}

impl Undelivered {
    pub fn is_empty(&self) -> bool {
        self.refused.is_empty() && self.unwritable.is_empty()
    }

    fn of(messages: &[Outgoing], failures: &Failures) -> Self {
        use RDKafkaErrorCode::*;

        let mut undelivered = Self::default();
        for (&index, code) in failures {
            match code {
                MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord | InvalidMessageSize => {
                    undelivered.refused.push((index, code.to_string()));
                }
                UnknownTopic | UnknownTopicOrPartition | UnknownPartition | TopicAuthorizationFailed | InvalidTopic => {
                    undelivered.unwritable.insert(messages[index].topic.to_owned(), code.to_string());
                }
                _ => {}
            }
        }
        undelivered
    }
}

type Failures = BTreeMap<usize, RDKafkaErrorCode>;

/// Asked during each wait, with the time since the last progress. An error ends the wait.
type Patience<'a> = &'a dyn Fn(Duration) -> Result<()>;

pub struct Courier(ThreadedProducer<Reports>);

impl Courier {
    pub fn new(kafka: &Kafka) -> Result<Self> {
        kafka.client(Reports::default()).map(Self)
    }

    /// Blocks until all have arrived or one has failed, however long the broker is away.
    pub fn deliver(&mut self, messages: &[Outgoing]) -> Result<Undelivered> {
        let failures = self.send(messages, &|_| Ok(()))?;
        match (Undelivered::of(messages, &failures), failures.values().next()) {
            (undelivered, Some(code)) if undelivered.is_empty() => Err(anyhow!("Kafka did not take a message: {code}")),
            (undelivered, _) => Ok(undelivered),
        }
    }

    /// Returns the failures. After one, the other messages may not have arrived either.
    fn send(&self, messages: &[Outgoing], patience: Patience) -> Result<Failures> {
        let (reports, mut sent) = (self.0.context(), 0);
        while let Some(&Outgoing { topic, key, value }) = messages.get(sent) {
            match self.0.send(BaseRecord::with_opaque_to(topic, sent).key(key).payload(value)) {
                Ok(()) => sent += 1,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    let one_more = sent.min(reports.lock().reported + 1);
                    drop(reports.wait_for(one_more, patience)?);
                    std::thread::yield_now();
                }
                Err((error, _)) => {
                    reports.lock().failures.insert(sent, code_of(&error));
                    break;
                }
            }
        }
        Ok(std::mem::take(&mut *reports.wait_for(sent, patience)?).failures)
    }
}

/// Delivers each run of messages in a transaction: all of it, or none.
pub struct FencedCourier(Courier);

impl FencedCourier {
    /// With `is_one_by_one`, each message is a batch of its own, so a refusal names the one at fault.
    pub fn new(kafka: &Kafka, transactional_id: &str, is_one_by_one: bool) -> Result<Self> {
        let batching = is_one_by_one.then_some(("batch.num.messages", "1"));
        let options = [("transactional.id", transactional_id)].into_iter().chain(batching);
        Courier::new(&kafka.with_options(options)).map(Self)
    }

    /// Makes the broker refuse every earlier courier with this id, and abort what it left open.
    pub fn fence(&self, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        self.complete(is_wanted, |producer| producer.init_transactions(SLICE))
    }

    /// After an error the courier is spent, and the messages may or may not have been committed.
    pub fn deliver(&self, messages: &[Outgoing], is_wanted: &dyn Fn() -> bool) -> Result<Undelivered> {
        let Self(courier @ Courier(producer)) = self;
        producer.begin_transaction()?;
        let failures = courier.send(messages, &|waited| self.may_wait(waited, is_wanted))?;
        let Some(&code) = failures.values().next() else {
            // The commit would sleep for 100 ms if the last report were not yet freed.
            while producer.in_flight_count() > 0 {
                std::thread::yield_now();
            }
            self.complete(is_wanted, |producer| producer.commit_transaction(SLICE))?;
            return Ok(Undelivered::default());
        };
        // Purged messages do not tell what ended the transaction, but any further call does.
        let cause = producer.begin_transaction().err().filter(|error| code_of(error) != RDKafkaErrorCode::State);
        // The next courier would do this too, but more slowly.
        _ = producer.abort_transaction(SLICE);

        let mut undelivered = Undelivered::of(messages, &failures);
        if let Some(code @ RDKafkaErrorCode::TopicAuthorizationFailed) = cause.as_ref().map(code_of)
            && messages.iter().all(|message| message.topic == messages[0].topic)
        {
            undelivered.unwritable.insert(messages[0].topic.to_owned(), code.to_string());
        }
        ensure!(!undelivered.is_empty(), cause.map_or(code.to_string(), |cause| cause.to_string()));
        Ok(undelivered)
    }

    /// Repeats a call that carries on where it timed out.
    fn complete(
        &self,
        is_wanted: &dyn Fn() -> bool,
        call: impl Fn(&ThreadedProducer<Reports>) -> KafkaResult<()>,
    ) -> Result<()> {
        let started = Instant::now();
        loop {
            let error = match call(&self.0.0) {
                Err(KafkaError::Transaction(error)) if error.is_retriable() => error.string(),
                Err(error @ KafkaError::Flush(_)) => error.to_string(),
                result => return Ok(result?),
            };
            self.may_wait(started.elapsed(), is_wanted).context(error)?;
        }
    }

    fn may_wait(&self, waited: Duration, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        ensure!(is_wanted(), "the transaction is no longer wanted");
        let last_error = || self.0.0.context().logger.last_error().map(|error| format!(": {error}"));
        ensure!(waited < STALL, "no progress in {STALL:?}{}", last_error().unwrap_or_default());
        Ok(())
    }
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)
}

#[derive(Default)]
struct Reports {
    logger: Logger,
    tally: Mutex<ReportTally>,
    reached: Condvar,
}

#[derive(Default)]
struct ReportTally {
    reported: usize,
    awaited: usize,
    failures: Failures,
}

impl Reports {
    fn lock(&self) -> MutexGuard<'_, ReportTally> {
        self.tally.lock().expect("no panic while counting reports")
    }

    fn wait_for(&self, reports: usize, patience: Patience) -> Result<MutexGuard<'_, ReportTally>> {
        let (mut tally, mut progressed_at) = (self.lock(), Instant::now());
        tally.awaited = reports;
        loop {
            patience(progressed_at.elapsed())?;
            let reported = tally.reported;
            if reported >= reports {
                return Ok(tally);
            }
            tally = self.reached.wait_timeout(tally, SLICE).expect("no panic while counting reports").0;
            if tally.reported > reported {
                progressed_at = Instant::now();
            } else if !tally.failures.is_empty() {
                // Batches that were in flight behind a failure go back to the queue, and get no report.
                return Ok(tally);
            }
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let mut tally = self.lock();
        tally.reported += 1;
        if let Err((error, _)) = result {
            tally.failures.insert(index, code_of(error));
        }
        if tally.reported == tally.awaited {
            self.reached.notify_one();
        }
    }
}
